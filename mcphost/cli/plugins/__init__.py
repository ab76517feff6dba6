"""`mcphost plugins`."""

import click

from mcphost.cli.plugins.authoring import check, new
from mcphost.cli.plugins.installing import install, uninstall, upgrade
from mcphost.cli.plugins.listing import list_all, show
from mcphost.cli.plugins.pinning import pin


@click.group(commands=[list_all, show, new, check, install, upgrade, uninstall, pin])
def plugins() -> None:
    """List, write, check, install and pin plugins."""
