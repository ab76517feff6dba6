"""`mcphost serve` and `mcphost stdio`."""

import asyncio
import contextlib
import signal
from pathlib import Path

import click

from mcphost.cli.common import asynchronous, config_option, read_config, require_defined, tool_set_option
from mcphost.config import load_config
from mcphost.host import Host
from mcphost.logs import Log

host_option = click.option("--host", help="The address to listen on.")
port_option = click.option("--port", type=int, help="The port to listen on; 0 picks a free one.")


def address_overrides(host: str | None, port: int | None) -> dict[str, object]:
    return {name: value for name, value in (("host", host), ("port", port)) if value is not None}


@click.command()
@config_option
@host_option
@port_option
@asynchronous
async def serve(config_file: Path | None, host: str | None, port: int | None) -> None:
    """Serve the installed plugins over HTTP. SIGHUP reloads; SIGTERM drains."""
    from mcphost.service.lifecycle import run_service
    from mcphost.service.service import Service

    overrides = {"server": address_overrides(host, port)}
    config = read_config(config_file, overrides)
    with contextlib.closing(Log()) as log:
        await run_service(Service(Host(config, log), lambda: load_config(config.file, overrides)))


@click.command()
@tool_set_option
@config_option
@asynchronous
async def stdio(tool_set: str | None, config_file: Path | None) -> None:
    """Serve one desktop client on standard input and output. No port is opened and no token is needed."""
    from mcphost.transport.stdio import serve_stdio

    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    config = read_config(config_file)
    require_defined("tool set", tool_set, config.toolsets)
    async with Host(config, is_private=True) as running:
        await serve_stdio(running, stop, tool_set)
