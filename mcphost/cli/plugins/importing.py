"""`mcphost plugins import`."""

from pathlib import Path

import click

from mcphost.cli.common import asynchronous, config_option, locate_config
from mcphost.cli.plugins.printing import show_progress
from mcphost.config import load_config


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@config_option
@asynchronous
async def import_file(file: Path, config_file: Path | None) -> None:
    """Print a plugin table for each server in FILE, an MCP client's JSON file. Variables stand in for its secrets."""
    from mcphost.manage.importing.tables import import_servers

    imported = import_servers(file, load_config(locate_config(config_file)))
    click.echo(imported.toml.encode(), nl=False)  # TOML is UTF-8 in any locale.
    for note in imported.notes:
        show_progress(note)
