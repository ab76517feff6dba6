"""The setting that may cure a failure, going by the failure's text."""

import re

from mcphost.config import PluginConfig
from mcphost.hosting.process.sandbox_plan import denial_hint

# As the Python SDK 2.x and FastMCP 4 put it.
_CANNOT_ASK = re.compile("no back-channel for server-initiated|server-initiated requests is unavailable")


def failure_hint(config: PluginConfig, text: str) -> dict[str, str]:
    """A log field, or none."""
    if config.era != "session" and _CANNOT_ASK.search(text):
        return {"hint": 'this server asks questions only in the session era: set era = "session" in its configuration'}
    return denial_hint(config, text)
