"""`mcphost audit`."""

import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from mcphost.audit import AuditFilter, AuditRecord, AuditTrail
from mcphost.audit.export import Pages, csv_pieces, json_pieces, one_line
from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_table, timestamp
from mcphost.operations.audit import reading_trail
from mcphost.protocol.errors import shorten

_TABLE_ROWS = 50
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_HEADERS = ("TIME", "ACTION", "CALLER", "CLIENT", "ADDRESS", "PLUGIN", "SUBJECT", "OUTCOME", "MS", "DETAILS")


def _moment(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"([0-9]{1,9})([smhdw])", text):
        return time.time() - int(ago[1]) * _UNIT_SECONDS[ago[2]]
    if text in _DAYS_AGO:
        return (time.time() // _UNIT_SECONDS["d"] - _DAYS_AGO[text]) * _UNIT_SECONDS["d"]
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise click.BadParameter("give a time such as 2026-03-01 or 2026-03-01T14:30, an age such as 2h or 7d, or today")


def _not_empty(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    """A script's unset variable must not widen its search."""
    if text == "":
        raise click.BadParameter("it is empty")
    return text


@click.command()
@click.option("--since", callback=_moment, metavar="TIME", help="From this time in UTC, or this long ago, such as 2h.")
@click.option("--until", callback=_moment, metavar="TIME", help="Before this time.")
@click.option("--caller", callback=_not_empty, metavar="WHO", help="By this caller's id or name.")
@click.option("--plugin", callback=_not_empty, metavar="NAME", help="Of this plugin.")
@click.option("--tool", "subject", callback=_not_empty, metavar="NAME", help="About this tool, or other subject.")
@click.option("--outcome", callback=_not_empty, metavar="WORD", help="With this outcome, such as ok or failed.")
@click.option("--action", callback=_not_empty, metavar="WORD", help="Of this kind, such as call, sign_in or token.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help=f"The newest N; a table has {_TABLE_ROWS}.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")
@json_option
@config_option
@asynchronous
async def audit(
    config_file: Path | None,
    as_json: bool,
    as_csv: bool,
    limit: int | None,
    since: float | None,
    until: float | None,
    **texts: str | None,
) -> None:
    """Show who did what on every host, newest first. JSON and CSV have every record that matches."""
    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv")
    if since is not None and until is not None and since >= until:
        raise click.UsageError("--since must be earlier than --until")
    config, wanted = read_config(config_file), AuditFilter(since=since, until=until, **texts)
    if not config.audit.enabled:
        click.echo("Warning: audit.enabled is false, so nothing new is recorded.", err=True)
    async with reading_trail(config) as trail:
        if as_json or as_csv:
            async for piece in (json_pieces if as_json else csv_pieces)(trail.pages(wanted, limit)):
                click.echo(piece.encode(), nl=False)
        else:
            await _print_table(trail.pages(wanted, (rows := limit or _TABLE_ROWS) + 1), rows)
        await _warn_of_absent_words(trail, texts)


async def _warn_of_absent_words(trail: AuditTrail, texts: dict[str, Any]) -> None:
    """A misspelt word must not pass for proof that nobody did it."""
    for name, text in texts.items():
        if text and not (await trail.page(AuditFilter(**{name: text}), 1)).records:
            where = "; docs/audit.md has the words" if name in ("action", "outcome") else ""
            click.echo(f"Warning: no record at all has the {name} {one_line(text)}, so check it{where}.", err=True)


async def _print_table(pages: Pages, rows: int) -> None:
    records = [record async for page in pages for record in page]
    print_table(_HEADERS, map(_row, records[:rows]), "No record matches.")
    if len(records) > rows:
        click.echo(f"These are the newest {rows}. For more, use --limit, --until, --json or --csv.", err=True)


def _row(record: AuditRecord) -> list[str]:
    notes = {
        "count": record.count if record.count > 1 else None,
        "incident": record.incident,
        "task": record.task_id,
        "approval": record.approval_id,
        "arguments": record.arguments,
        **(record.details or {}),
    }
    details = " ".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in notes.items()
        if value not in (None, [])
    )
    name, caller = record.caller_name, record.caller
    cells = (
        timestamp(record.time),
        record.action,
        f"{name} ({caller})" if name and caller and name != caller else name or caller,
        record.client and shorten(record.client, 30),
        record.address,
        record.plugin,
        record.subject,
        record.outcome,
        None if record.duration_ms is None else f"{record.duration_ms:.1f}",
        shorten(details, 120),
    )
    return [one_line(cell or "") for cell in cells]
