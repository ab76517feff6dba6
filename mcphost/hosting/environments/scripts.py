"""Which console script of a package is its MCP server."""

from mcphost.hosting.environments.installations import Installation
from mcphost.hosting.errors import PluginFailure


def other_uses(plugin: str) -> str:
    """What to do with a package that does not run as a command."""
    return (
        f'under [plugins.{plugin}], set enabled = false if it is a library for files with plugin = "{plugin}", '
        'or object = "module:attribute" if it holds a server object'
    )


def server_script(installation: Installation, named: str | None, plugin: str) -> str:
    """It goes by their names, since a script that is run to find out may do anything. Raises PluginFailure."""
    scripts, package = installation.scripts or [], installation.distribution
    if not scripts:
        raise PluginFailure(f"{package} has no console script of its own; {other_uses(plugin)}")
    if named in scripts:
        return named
    for_mcp = [name for name in scripts if "mcp" in name.lower()] or scripts
    likely = [name for name in for_mcp if name.lower().replace("_", "-") == package] or for_mcp
    if named is None and len(likely) == 1:
        return likely[0]
    trouble = f"has no script called {named}" if named else "has several scripts"
    raise PluginFailure(f"{package} {trouble}; set script under [plugins.{plugin}] to one of {', '.join(scripts)}")
