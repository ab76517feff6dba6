"""The plugin that app.py serves. It runs in a process of its own, like any other."""

from mcphost import Plugin

plugin = Plugin()


@plugin.tool
def greet(name: str) -> str:
    """Greet someone by name."""
    return f"Hello, {name}!"
