"""`mcphost call`."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.dev_hosts import state_developing
from mcphost.cli.output import print_json, printable
from mcphost.config import Config
from mcphost.service.control import NoService
from mcphost.service.operations import RunTool


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@config_option
@json_option
@asynchronous
async def call(tool: str, arguments: str, config_file: Path | None, as_json: bool) -> None:
    """Call TOOL with the arguments in JSON (- reads them from standard input), with every scope."""
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if arguments == "-" else arguments
        operation = RunTool({"name": tool, "arguments": msgspec.json.decode(text, type=dict)})
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"the arguments must be a JSON object: {error}") from None
    reply = await _call(read_config(config_file), operation)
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


async def _call(config: Config, operation: RunTool) -> dict[str, Any]:
    """Through the service if one is running: an exclusive plugin must not be started beside it."""
    if developing := await state_developing(operation.params["name"], config.state_dir):
        click.echo("Calling the copy that `mcphost dev` serves.", err=True)
    with contextlib.suppress(NoService):
        return (await operation.ask(developing or config.state_dir, every_host=False))[0]

    from mcphost.host import Host
    from mcphost.logs import Log

    with contextlib.closing(Log(lambda lines: None)) as log:
        async with Host(config, log, is_private=True) as host:
            return await operation.run_on(host)
