"""`mcphost console`."""

from pathlib import Path

import click

from mcphost.access.console_sessions import LINK_SECONDS
from mcphost.cli.common import asynchronous, config_option, read_config
from mcphost.config import Config
from mcphost.operations.base import actor_at_shell
from mcphost.operations.console import EndConsoleLinks, MakeConsoleLink
from mcphost.operations.control import NoService
from mcphost.store import open_store


@click.command()
@config_option
@click.option("--url", help="Where browsers reach the host, with any prefix that it is embedded under.", metavar="URL")
@click.option("--revoke", is_flag=True, help="End every link, and sign out all who came by one.")
@asynchronous
async def console(config_file: Path | None, url: str | None, revoke: bool) -> None:
    """Print a one-time link that opens the console as an operator."""
    config = read_config(config_file)
    if revoke:
        async with await open_store(config, serving=False) as store:
            click.echo(f"Ended every link, and {await EndConsoleLinks().run_on(store, actor_at_shell())} sign-ins.")
        return
    if url and not url.startswith(("http://", "https://")):
        raise click.BadParameter("must start with http:// or https://", param_hint="--url")
    click.echo(await _link(config, MakeConsoleLink(url)))
    click.echo(f"Open it in a browser within {LINK_SECONDS // 60} minutes. It works once.", err=True)


async def _link(config: Config, operation: MakeConsoleLink) -> str:
    try:
        return (await operation.ask(config.state_dir, every_host=False))[0]
    except NoService as error:
        if not (operation.url or config.server.public_url):
            raise NoService(f"{error}; start one, or give an embedded host's address with --url") from None
    async with await open_store(config, serving=False) as store:
        return await operation.run_on(config, store, actor_at_shell())
