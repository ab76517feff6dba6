"""Tables for people, JSON for scripts."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import click
import msgspec

from mcphost.visible_text import visible


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2).decode())


def printable(value: Any) -> str:
    """Plugins choose their own texts, which must not steer a terminal."""
    return visible("" if value is None else str(value))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], when_empty: str) -> None:
    from tabulate import tabulate

    cells = [[printable(cell) for cell in row] for row in rows]
    click.echo(tabulate(cells, headers, disable_numparse=True) if cells else when_empty)


def timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
