"""`mcphost config`."""

from pathlib import Path

import click

from mcphost.cli.common import asynchronous, config_option, ignored_config, json_option, read_config
from mcphost.cli.output import print_json
from mcphost.transport.http.server.sockets import tls_context


@click.group()
def config() -> None:
    """Check the configuration."""


@config.command()
@config_option
@json_option
@asynchronous
async def check(config_file: Path | None, as_json: bool) -> None:
    """Check the configuration file. `plugins list` checks the plugins and their settings."""
    ignored, checked = ignored_config(config_file), read_config(config_file)
    tls_context(checked.server)
    if as_json:
        paths = {"file": checked.file, "ignored_file": ignored, "state_dir": checked.state_dir}
        print_json({"ok": True} | {name: path and str(path) for name, path in paths.items()})
    else:
        click.echo(f"{checked.file} is valid." if checked.file else "No configuration file: the defaults apply.")
        if ignored:
            click.echo(f"Not checked: {ignored} (pass --config)")
        click.echo(f"State folder: {checked.state_dir}")
