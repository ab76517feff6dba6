"""`mcphost plugins`."""

import click

from mcphost.cli.plugins.authoring import check, new
from mcphost.cli.plugins.importing import import_file
from mcphost.cli.plugins.installing import install, uninstall, upgrade
from mcphost.cli.plugins.listing import list_all, show
from mcphost.cli.plugins.pinning import pin


@click.group(commands=[list_all, show, new, check, install, upgrade, uninstall, pin, import_file])
def plugins() -> None:
    """List, write, check, install, pin and import plugins."""
