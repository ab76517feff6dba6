"""`mcphost store export` and `import`."""

import asyncio
import io
from pathlib import Path

import click

from mcphost.atomic_file import replace_file
from mcphost.audit import actor_at_shell, open_trail
from mcphost.cli.common import (
    STANDARD_STREAM,
    asynchronous,
    command_as_owner,
    config_option,
    json_option,
    naming,
    read_config,
)
from mcphost.cli.output import print_json
from mcphost.config import Config
from mcphost.store import open_store
from mcphost.store.backup import encode_backup, read_backup
from mcphost.store.records import Contents


@click.group()
def store() -> None:
    """Export and import stored state: for backup, and to move between SQLite and Redis."""


@store.command()
@click.argument("file")
@config_option
@json_option
@asynchronous
async def export(file: str, config_file: Path | None, as_json: bool) -> None:
    """Write credentials, revocations and sessions to FILE, readable by its owner alone. - is standard output."""
    if file == STANDARD_STREAM:
        async with await open_store(config := read_config(config_file), serving=False) as source:
            click.echo(encode_backup(contents := await source.contents()), nl=False)
        await _record("store.exported", config, contents)
        return
    data = await _exported_by_child(config_file)
    with naming(f"cannot export to {file}"):
        contents = read_backup(io.BytesIO(data))  # what could not be imported must not replace an earlier backup
        replace_file(Path(file), data, private=True)
    _report(contents, f"Exported to {file}", as_json)


@store.command("import")
@click.argument("file")
@config_option
@json_option
@asynchronous
async def import_(file: str, config_file: Path | None, as_json: bool) -> None:
    """Add what FILE holds and the store lacks. A revocation on either side wins. - is standard input."""
    name = "standard input" if file == STANDARD_STREAM else file
    with naming(f"cannot import {name}"), click.open_file(file, "rb") as source:  # before root is given up
        contents = read_backup(source)
    async with await open_store(config := read_config(config_file), serving=False) as target:
        await target.merge(contents)
        await _record("store.imported", config, contents)
        for warning in target.warnings:
            click.echo(f"Warning: {warning}", err=True)
    _report(contents, f"Imported {name}", as_json)


async def _exported_by_child(config_file: Path | None) -> bytes:
    command = command_as_owner(config_file, "store", "export", STANDARD_STREAM)
    child = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    data, _ = await child.communicate()
    if child.returncode:
        raise click.exceptions.Exit(max(child.returncode, 1))
    return data


def _counts(contents: Contents) -> dict[str, int]:
    return {part: len(getattr(contents, part)) for part in ("credentials", "secrets", "revocations", "sessions")}


async def _record(action: str, config: Config, contents: Contents) -> None:
    async with open_trail(config) as trail:
        trail.record(action, actor_at_shell(), details=_counts(contents))


def _report(contents: Contents, outcome: str, as_json: bool) -> None:
    counts = _counts(contents)
    if as_json:
        print_json(counts)
    else:
        click.echo(f"{outcome} ({', '.join(f'{part}: {count}' for part, count in counts.items())}).")
