"""`mcphost call`."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from mcphost.audit import actor_at_shell
from mcphost.cli.common import asynchronous, config_option, json_option, read_config, require_defined, tool_set_option
from mcphost.cli.dev_hosts import DevCopy, dev_copies
from mcphost.cli.output import print_json, printable
from mcphost.config import Config
from mcphost.operations.calls import RunTool
from mcphost.operations.control import NoService
from mcphost.operations.status import Status


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--dev/--no-dev", default=None, help="Whether to call the copy that `mcphost dev PATH` serves.")
@tool_set_option
@config_option
@json_option
@asynchronous
async def call(
    tool: str, arguments: str, dev: bool | None, tool_set: str | None, config_file: Path | None, as_json: bool
) -> None:
    """Call TOOL with the arguments in JSON (- reads them from standard input), with every scope."""
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if arguments == "-" else arguments
        operation = RunTool({"name": tool, "arguments": msgspec.json.decode(text, type=dict)}, tool_set)
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"the arguments must be a JSON object: {error}") from None
    config = read_config(config_file)
    require_defined("tool set", tool_set, config.toolsets)
    if copy := await _chosen_copy(tool, config, dev):
        click.echo("Calling the copy that `mcphost dev` serves.", err=True)
        [reply] = await operation.ask(copy.state, every_host=False)
    else:
        reply = await _call(config, operation)
    if "error" in reply:
        raise click.ClickException(printable(reply["error"]["message"]))
    result = reply["result"]
    shown = "\n".join(block.get("text", f"[{block['type']}: see --json]") for block in result["content"])
    if as_json:
        print_json(result)
    elif shown and not result.get("isError"):
        click.echo(printable(shown) if sys.stdout.isatty() else shown)
    if result.get("isError"):
        raise click.ClickException(printable(shown))


async def _chosen_copy(tool: str, config: Config, dev: bool | None) -> DevCopy | None:
    """A copy's state is thrown away, and the real state matters, so this never guesses which is meant."""
    copies = [] if dev is False else [each async for each in dev_copies(tool, config.state_dir)]
    if not (copies or dev):
        return None
    if len(copies) != 1:
        count = "more than one" if copies else "no"
        raise click.ClickException(f"{count} running `mcphost dev PATH` has the tool {printable(tool)}")
    if not dev and await _may_be_real(tool, copies[0].plugin, config):
        raise click.ClickException(
            f"`mcphost dev` serves a copy of {printable(tool)} with throw-away state; "
            "pass --dev to call that, or --no-dev for the real one"
        )
    return copies[0]


async def _may_be_real(tool: str, plugin: str, config: Config) -> bool:
    with contextlib.suppress(NoService):
        await Status().ask(config.state_dir, every_host=False)
        return True

    from mcphost.manage.offline_fleet import inspecting

    async with inspecting(config) as fleet:
        return any(report.name == plugin or tool in report.tools for report in fleet.reports())


async def _call(config: Config, operation: RunTool) -> dict[str, Any]:
    """Through the service if one is running: an exclusive plugin must not be started beside it."""
    with contextlib.suppress(NoService):
        return (await operation.ask(config.state_dir, every_host=False))[0]

    from mcphost.host import Host
    from mcphost.logs import Log

    with contextlib.closing(Log(lambda lines: None)) as log:
        async with Host(config, log, is_private=True) as host:
            return await operation.run_on(host, actor_at_shell())
