"""`mcphost approvals`."""

import contextlib
import textwrap
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click
import msgspec

from mcphost.audit import actor_at_shell, open_trail
from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, printable, timestamp
from mcphost.config import Config
from mcphost.operations.approvals import COMMAND_LINE, DecideApproval, ListApprovals, ShowApproval, WaitingCall
from mcphost.serving.approvals.ledger import Ledger
from mcphost.store import open_store

approvals = click.Group("approvals", help="List the calls that wait for approval, and decide them.")
_id_argument = click.argument("request_id", metavar="ID")


@contextlib.asynccontextmanager
async def _opened(config_file: Path | None) -> AsyncIterator[tuple[Config, Ledger]]:
    config = read_config(config_file)
    async with await open_store(config, serving=False) as store, open_trail(config) as trail:
        yield config, Ledger(store, trail)


@approvals.command("list")
@config_option
@json_option
@asynchronous
async def list_waiting(config_file: Path | None, as_json: bool) -> None:
    """List what is waiting, oldest first, with its exact arguments."""
    async with _opened(config_file) as (config, ledger):
        calls = (await ListApprovals(COMMAND_LINE).run_on(config, ledger)).calls
    if as_json:
        print_json([_for_scripts(call) for call in calls])
    else:
        click.echo("\n\n".join(map(_for_people, calls)) or "Nothing is waiting for approval.")


@approvals.command()
@_id_argument
@config_option
@json_option
@asynchronous
async def show(request_id: str, config_file: Path | None, as_json: bool) -> None:
    """Show the one request ID."""
    async with _opened(config_file) as (config, ledger):
        call = await ShowApproval(COMMAND_LINE, request_id).run_on(config, ledger)
    if as_json:
        print_json([_for_scripts(call)])
    else:
        click.echo(_for_people(call))


@approvals.command()
@_id_argument
@click.option("--reason", default="", help="Why, for the audit trail.")
@config_option
@json_option
@asynchronous
async def approve(request_id: str, reason: str, config_file: Path | None, as_json: bool) -> None:
    """Let the call ID run, once."""
    await _decide(DecideApproval(COMMAND_LINE, request_id, "approve", reason), config_file, as_json)


@approvals.command()
@_id_argument
@click.option("--reason", default="", help="Why, for the caller and the audit trail.")
@config_option
@json_option
@asynchronous
async def deny(request_id: str, reason: str, config_file: Path | None, as_json: bool) -> None:
    """Refuse the call ID, or take back its approval if that is still unused."""
    await _decide(DecideApproval(COMMAND_LINE, request_id, "deny", reason), config_file, as_json)


async def _decide(operation: DecideApproval, config_file: Path | None, as_json: bool) -> None:
    async with _opened(config_file) as (config, ledger):
        made = await operation.run_on(config, ledger, actor_at_shell())
    if as_json:
        print_json([made])
    else:
        click.echo(_on_one_line(f"{made.state.capitalize()} {made.id}: {made.tool} for {made.caller_name}."))


def _for_scripts(call: WaitingCall) -> dict[str, Any]:
    fields = msgspec.structs.asdict(call)
    del fields["may_approve"], fields["is_own"]
    times = {"created": timestamp(call.created), "expires": timestamp(call.expires)}
    return fields | times | {"arguments": msgspec.Raw(call.arguments)}


def _for_people(call: WaitingCall) -> str:
    caller = ", ".join(filter(None, [call.caller, call.caller_email]))
    lines = [
        f"{call.id}  {call.plugin}/{call.tool}",
        f"  Caller:  {call.caller_name} ({caller}) from {call.address}",
        f"  Asked:   {timestamp(call.created)}, under {', '.join(call.rules)}",
        f"  Expires: {timestamp(call.expires)}",
    ]
    if call.approved_by:
        lines.append(f"  So far:  approved by {', '.join(call.approved_by)}; it still needs {', '.join(call.needs)}")
    return "\n".join([*map(_on_one_line, lines), textwrap.indent(printable(call.indented_arguments), "  ")])


def _on_one_line(text: str) -> str:
    """A name with a line feed could otherwise pass for another request."""
    return printable(text).replace("\n", "\\n")
