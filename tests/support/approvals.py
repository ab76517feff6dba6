"""A plugin that notes each run, and an approver who needs no command to start."""

import asyncio
import json
import secrets

from mcphost.audit import Actor, AuditFilter, open_trail
from mcphost.config import load_config
from mcphost.operations.approvals import COMMAND_LINE, DecideApproval, ListApprovals
from mcphost.serving.approvals.ledger import Ledger
from mcphost.store import open_store
from tests.support.operating import until
from tests.support.server import reply_of

GUARDED = '''
import json
from typing import Annotated, Any

def note(ctx, table):
    with open(ctx.data_dir / "ran", "a") as file:
        file.write(json.dumps(table) + "\\n")

@plugin.tool
async def drop(ctx: Context, table: str, options: dict[str, Any] | None = None) -> str:
    """Drop a table."""
    note(ctx, table)
    return f"dropped {table}" + (f" {json.dumps(options)}" if options else "")

@plugin.tool
async def patient(ctx: Context, table: str) -> str:
    return await drop(ctx, table)

@plugin.tool
async def brief(ctx: Context, table: str) -> str:
    return await drop(ctx, table)

@plugin.tool
async def asking(ctx: Context, table: str, word: Annotated[str, Elicit("Sure?")]) -> str:
    return f"{await drop(ctx, table)}, {word}"

@plugin.tool
async def free(ctx: Context, table: str) -> str:
    return await drop(ctx, table)
'''
YES = {"action": "accept", "content": {"value": "yes"}}
APPROVER = Actor("os:tester", "tester")


def new_table():
    return f"t{secrets.token_hex(4)}"


def runs(table, *servers, plugin="db"):
    """How often the plugin says that it has run for `table`."""
    files = [server.state / "data" / plugin / "ran" for server in servers]
    return sum(json.loads(line) == table for file in files if file.exists() for line in file.read_text().splitlines())


def with_ledger(server, action):
    """What `action(config, ledger, trail)` comes to."""

    async def run():
        url = server.env.get("REDIS_URL")
        config = load_config(server.config_file, {"store": {"url": url}} if url else None)
        async with await open_store(config, serving=False) as store, open_trail(config) as trail:
            return await action(config, Ledger(store, trail), trail)

    return asyncio.run(run())


def waiting(server, table=None, approver=COMMAND_LINE):
    calls = with_ledger(server, lambda config, ledger, _: ListApprovals(approver).run_on(config, ledger)).calls
    return [call for call in calls if table is None or json.loads(call.arguments).get("table") == table]


def request_for(server, table):
    """The id of the one request for `table`, once it is there."""
    [call] = until(lambda: waiting(server, table))
    return call.id


def decide(server, request_id, verdict="approve", reason="", approver=COMMAND_LINE):
    operation = DecideApproval(approver, request_id, verdict, reason)
    return with_ledger(server, lambda config, ledger, _: operation.run_on(config, ledger, APPROVER))


def trail_of(server, request_id):
    """The audit records that name the request, oldest first."""
    page = with_ledger(server, lambda config, ledger, trail: trail.page(AuditFilter(), 2000))
    return [record for record in reversed(page.records) if record.approval_id == request_id]


def said(client, tool, /, **arguments):
    """The text of a call's result. It is marked as an error unless the tool has run."""
    result = reply_of(client.call(tool, **arguments))["result"]
    text = result["content"][0]["text"]
    assert result.get("isError", False) != text.startswith("dropped"), result
    return text


def is_held(client, tool, /, **arguments):
    return "Repeat the call later" in said(client, tool, **arguments)
