"""The protocol revisions served, and the three dialects that carry them. Revisions are dates, so they sort as text."""

from enum import IntEnum

from mcphost.version import VERSION

STATELESS_REVISION = "2026-07-28"
SESSION_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
REVISIONS = (STATELESS_REVISION, *SESSION_REVISIONS)
DEFAULT_REVISION = SESSION_REVISIONS[0]

PRIVATE_PREFIX = "mcphost/"  # of what passes only between the host and a plugin process
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"

SERVER_INFO = {"name": "mcphost", "version": VERSION}
SERVER_META = {"io.modelcontextprotocol/serverInfo": SERVER_INFO}  # on every stateless result


class Dialect(IntEnum):
    PLAIN = 0
    SESSION = 1
    STATELESS = 2


def choose_dialect(method: str | None, has_version_meta: bool, version: str | None, has_session: bool) -> Dialect:
    """`version` is the MCP-Protocol-Version header."""
    if has_version_meta or (version is not None and version not in SESSION_REVISIONS and method != "initialize"):
        return Dialect.STATELESS
    return Dialect.SESSION if has_session or version is not None else Dialect.PLAIN
