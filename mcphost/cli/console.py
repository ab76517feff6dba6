"""`mcphost console`."""

import contextlib
from pathlib import Path

import click

from mcphost.access.console_sessions import LINK_SECONDS
from mcphost.cli.common import asynchronous, config_option, read_config
from mcphost.cli.dev_hosts import dev_states
from mcphost.config import Config
from mcphost.operations.console import EndConsoleLinks, MakeConsoleLink
from mcphost.operations.control import NoService


@click.command()
@config_option
@click.option("--url", help="Where browsers reach the host, with any prefix that it is embedded under.", metavar="URL")
@click.option("--revoke", is_flag=True, help="End every link, and sign out all who came by one.")
@asynchronous
async def console(config_file: Path | None, url: str | None, revoke: bool) -> None:
    """Print a one-time link that opens the console as an operator."""
    config = read_config(config_file)
    if revoke:
        click.echo(f"Ended every link. Browsers signed out: {await EndConsoleLinks().run_as_command(config)}.")
        return
    if url and not url.startswith(("http://", "https://")):
        raise click.BadParameter("must start with http:// or https://", param_hint="--url")
    click.echo(await _link(config, MakeConsoleLink(url)))
    click.echo(f"Open it in a browser within {LINK_SECONDS // 60} minutes. It works once.", err=True)


async def _link(config: Config, operation: MakeConsoleLink) -> str:
    """From the service, or else from `mcphost dev`. An embedded host has no control socket, but shares the store."""
    for state in (config.state_dir, *dev_states(config.state_dir)):
        with contextlib.suppress(NoService):
            return (await operation.ask(state, every_host=False))[0]
    if not (operation.url or config.server.public_url):
        raise NoService(f"no service is running on the state in {config.state_dir}; for an embedded host, give --url")
    return await operation.run_as_command(config)
