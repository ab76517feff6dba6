"""The kinds of plugin, and all that differs between them. A new kind is a class here, listed in `_CONFIGURED`."""

import os
from typing import Any

from mcphost.config import ConfigError, PluginConfig
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.links.command_clients import AskingCommandClient, CommandClient
from mcphost.hosting.links.link import LinkClient, PluginLink
from mcphost.hosting.links.mcp_client import McpClient
from mcphost.hosting.links.sdk_client import SdkClient
from mcphost.hosting.links.server_memory import ServerMemory


class PluginKind:
    """The defaults suit any plugin that the SDK runs."""

    key: str  # the key of [plugins.NAME] that selects this kind
    is_packaged = False  # whether a package provides the plugin, rather than its table
    is_foreign = False  # whether it was written with no thought of mcphost, and routes its own requests

    def __init__(self, config: PluginConfig) -> None:
        self.config = config

    def problem(self) -> str | None:
        """Why it cannot be started at all, if that is known without trying."""
        return None

    def scopes_of(self, plugin: str, listing: dict[str, Any]) -> list[str]:
        """For an item that declares none."""
        return [plugin]

    def masks_errors(self) -> bool:
        """Whether the text of a tool's error result is kept from callers, unless `pass_errors` names it."""
        return False

    def program(self) -> dict[str, Any]:
        """The fields of its Launch that say what to run. With none, the entry point of the plugin's name runs."""
        return {}

    def client(self, link: PluginLink, memory: ServerMemory) -> LinkClient:
        return SdkClient(link)


class EntryPointKind(PluginKind):
    is_packaged = True

    def program(self) -> dict[str, Any]:
        return {"entry_point": self.config.plugin, "object": self.config.object}


class FileKind(PluginKind):
    key = "path"

    def problem(self) -> str | None:
        path = str(self.config.path)
        return None if os.path.isfile(path) else f"{path} is not a file"  # noqa: PTH113 (it never raises)

    def program(self) -> dict[str, Any]:
        return {"path": str(self.config.path)}


class CommandKind(PluginKind):
    """An existing stdio MCP server."""

    key = "command"
    is_foreign = True

    def masks_errors(self) -> bool:
        return True

    def program(self) -> dict[str, Any]:
        try:
            return {"command": [word if isinstance(word, str) else word.read() for word in self.config.command or ()]}
        except ConfigError as error:
            raise PluginFailure(f"command: {error}") from None

    def client(self, link: PluginLink, memory: ServerMemory) -> LinkClient:
        return (AskingCommandClient if self.config.era == "session" else CommandClient)(link, self.config, memory)


class ObjectKind(PluginKind):
    """Another library's server object. That a package or file exports one is known only once it has been imported."""

    is_foreign = True


class RemoteKind(PluginKind):
    """An existing MCP server that is reached over HTTP."""

    key = "url"
    is_foreign = True

    def masks_errors(self) -> bool:
        return True

    def client(self, link: PluginLink, memory: ServerMemory) -> LinkClient:
        return McpClient(link, self.config, memory, is_bridged=True)


class OpenApiKind(PluginKind):
    """A REST API, with a tool for each operation."""

    key = "openapi"
    is_foreign = True

    def scopes_of(self, plugin: str, listing: dict[str, Any]) -> list[str]:
        return [f"{plugin}:{'read' if listing.get('annotations', {}).get('readOnlyHint') else 'write'}"]


_CONFIGURED = (FileKind, CommandKind, OpenApiKind, RemoteKind)  # An API may have a `url` too, so it comes first.
NO_KIND_KEYS = dict.fromkeys(kind.key for kind in _CONFIGURED)  # the changes that make a table select no kind


def kind_of(config: PluginConfig) -> PluginKind:
    return next((kind for kind in _CONFIGURED if getattr(config, kind.key)), EntryPointKind)(config)
