"""`mcphost access`."""

import contextlib
from pathlib import Path

import click

from mcphost.access.explanation import Explanation
from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, print_table, printable
from mcphost.config import Config
from mcphost.operations.access import ExplainAccess
from mcphost.operations.control import NoService
from mcphost.store import open_store

access = click.Group("access", help="Explain who may use what.")


@access.command()
@click.argument("who")
@click.argument("tool", required=False)
@config_option
@json_option
@asynchronous
async def explain(who: str, tool: str | None, config_file: Path | None, as_json: bool) -> None:
    """Say what WHO may use, or whether they may use TOOL, and by which rule.

    WHO is a credential's id or name, a person's id or address, a role, or group:NAME.
    """
    found = await _ask(read_config(config_file), ExplainAccess(who, tool))
    if as_json:
        print_json(found)
        return
    lines = {
        "principal": found.principal + (f" ({found.name})" if found.name not in found.principal else ""),
        "scopes": " ".join(found.scopes) or "none of its own",
        "roles": ", ".join(f"{name} ({source})" for name, source in found.roles.items()) or "none",
        "requests_per_minute": found.requests_per_minute,
        "tools_per_minute": found.tools_per_minute,
    }
    for name, value in [*lines.items(), *(("note", each) for each in found.notes)]:
        if value is not None:
            click.echo(printable(f"{name}: {value}"))
    rows = [
        [each.kind, each.item, "yes" if each.allowed else "no", "; ".join(each.reasons), " ".join(each.toolsets)]
        for each in found.items
    ]
    click.echo()
    print_table(["kind", "item", "allowed", "why", "tool sets"], rows, "It may use nothing.")


async def _ask(config: Config, operation: ExplainAccess) -> Explanation:
    """A running service answers by the configuration that it has loaded."""
    with contextlib.suppress(NoService):
        return (await operation.ask(config.state_dir, every_host=False))[0]

    from mcphost.manage.offline_fleet import inspecting

    async with await open_store(config, serving=False) as store, inspecting(config) as fleet:
        return await operation.run_on(config, store, fleet)
