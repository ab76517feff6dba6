"""`mcphost config`."""

from pathlib import Path

import click

from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json


@click.group()
def config() -> None:
    """Check the configuration."""


@config.command()
@config_option
@json_option
@asynchronous
async def check(config_file: Path | None, as_json: bool) -> None:
    """Check the configuration file. `plugins list` checks the plugins and their settings."""
    checked = read_config(config_file)
    if as_json:
        print_json({"ok": True, "file": checked.file and str(checked.file), "state_dir": str(checked.state_dir)})
    else:
        click.echo(f"{checked.file} is valid." if checked.file else "No configuration file: the defaults apply.")
        click.echo(f"State folder: {checked.state_dir}")
