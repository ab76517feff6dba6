"""Units and their journals, through systemctl and journalctl. No shell is involved."""

import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, get_args

from mcphost import ToolError
from mcphost_system.models import Journal, JournalEntry, Priority, Unit

_MAX_OUTPUT_BYTES = 4 * 2**20
_MAX_MESSAGE_CHARACTERS = 2000
_MAX_JOURNAL_CHARACTERS = 50_000
_UNSET = ("", "[not set]", str(2**64 - 1))
_PRIORITIES = {str(number): name for number, name in enumerate(get_args(Priority))}
_UNREADABLE = "The journal is not readable: journald must be running, and mcphost in the group systemd-journal."


class _Output(NamedTuple):
    lines: list[str]
    is_cut: bool


async def _head(stream: asyncio.StreamReader | None) -> bytes:
    assert stream is not None
    try:
        return await stream.readexactly(_MAX_OUTPUT_BYTES)
    except asyncio.IncompleteReadError as ended:
        return ended.partial


async def _run(program: str, *arguments: str, on_failure: str) -> _Output:
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            program, "--no-pager", *arguments, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )
    except FileNotFoundError:
        raise ToolError(f"This machine has no systemd: {program} is not installed.") from None
    complaints = asyncio.create_task(_head(process.stderr))
    try:
        output = await _head(process.stdout)
        is_cut = len(output) == _MAX_OUTPUT_BYTES
        if not is_cut and await process.wait():
            cause = (await complaints).decode(errors="replace").strip()[:500]
            raise ToolError(f"{on_failure} {program} says: {cause}")
    finally:
        complaints.cancel()
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
    return _Output(output.decode(errors="replace").split("\n")[:-1], is_cut)


async def status(unit: str) -> Unit:
    wanted = ",".join(str(field.validation_alias) for field in Unit.model_fields.values() if field.validation_alias)
    failure = "systemd is not running here, or cannot be reached."
    output = await _run("systemctl", "show", f"--property={wanted}", "--", unit, on_failure=failure)
    properties = {key: value for key, _, value in (line.partition("=") for line in output.lines) if value not in _UNSET}
    if "LoadState" not in properties:  # in a chroot, systemctl does nothing and succeeds
        raise ToolError(failure)
    return Unit.model_validate(properties | {"name": unit})


async def journal(unit: str, lines: int, priority: Priority | None, minutes: int | None) -> Journal:
    filters = [f"--unit={unit}", f"--lines={lines}"]
    filters += [f"--priority={priority}"] if priority else []
    filters += [f"--since=-{minutes}min"] if minutes else []
    output = await _newest_first(*filters)
    # journalctl succeeds in silence when it finds no journal, which must not read as a unit with nothing to say.
    if not output.lines and not output.is_cut and not (await _newest_first("--lines=1")).lines:
        raise ToolError(_UNREADABLE)
    entries, room = [], _MAX_JOURNAL_CHARACTERS
    for line in output.lines:
        entry = _entry(json.loads(line))
        if (room := room - len(entry.message)) < 0:
            break
        entries.append(entry)
    return Journal(entries=entries[::-1], truncated=output.is_cut or room < 0)


async def _newest_first(*filters: str) -> _Output:
    shape = ["--system", "--reverse", "--all", "--output=json", "--output-fields=MESSAGE,PRIORITY"]
    return await _run("journalctl", *shape, *filters, on_failure=_UNREADABLE)


def _entry(record: dict[str, Any]) -> JournalEntry:
    message = _text(record.get("MESSAGE"))
    if (excess := len(message) - _MAX_MESSAGE_CHARACTERS) > 0:
        message = f"{message[:_MAX_MESSAGE_CHARACTERS]} [{excess} more characters]"
    time = datetime.fromtimestamp(int(record["__REALTIME_TIMESTAMP"]) / 1e6, UTC)
    return JournalEntry(time=time, priority=_PRIORITIES.get(_text(record.get("PRIORITY"))), message=message)


def _text(field: Any) -> str:
    """The journal gives text, a list of bytes for what is not printable, or a list of those for a repeated field."""
    if not isinstance(field, list):
        return field or ""
    if all(isinstance(member, int) for member in field):
        return bytes(field).decode(errors="replace")
    return "\n".join(map(_text, field))
