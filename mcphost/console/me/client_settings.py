"""What to give each common client, so that it connects to one URL."""

import json
import shlex
from typing import NamedTuple


class ClientSetting(NamedTuple):
    client: str
    advice: str
    text: str


def client_settings(name: str, url: str, *, needs_token: bool) -> list[ClientSetting]:
    """Without `needs_token`, the client has its user sign in."""
    headers = {"Authorization": "Bearer TOKEN"} if needs_token else {}
    server = {name: {"type": "http", "url": url} | ({"headers": headers} if headers else {})}
    claude = ["claude", "mcp", "add", "--transport", "http", name, url]
    claude += [word for header in headers.items() for word in ("--header", ": ".join(header))]
    codex = ["codex", "mcp", "add", name, "--url", url]
    codex += ["--bearer-token-env-var", "MCP_TOKEN"] if needs_token else []
    return [
        ClientSetting(
            "Cursor and most others", "Add this to the client's mcp.json.", json.dumps({"mcpServers": server}, indent=2)
        ),
        ClientSetting("VS Code", "Add this to .vscode/mcp.json.", json.dumps({"servers": server}, indent=2)),
        ClientSetting("Claude Code", "Run this in a terminal.", shlex.join(claude)),
        ClientSetting("Codex", "Run this in a terminal.", shlex.join(codex)),
    ]
