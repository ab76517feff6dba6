"""What the host says to a package or file once it has turned out to export another library's server object."""

from typing import Any

from mcphost.config import PluginConfig
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.links.link import PluginLink
from mcphost.hosting.links.mcp_client import McpClient
from mcphost.hosting.links.server_memory import ServerMemory


class ObjectClient(McpClient):
    quiet_seconds = 1  # The bridge answers a ping itself, so a blocked loop can be noticed early.

    def __init__(self, link: PluginLink, config: PluginConfig, memory: ServerMemory) -> None:
        super().__init__(link, config, memory, is_bridged=True)

    async def configure(self, settings: dict[str, Any], timeout: float) -> None:
        if settings:
            raise PluginFailure("settings: a server object takes none; give it environment variables with `env`")
