"""Reading the file in which an MCP client lists its servers."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyjson5

from mcphost.config import ConfigError

MAX_FILE_BYTES = 32 * 2**20  # Claude Code keeps its history in the same file.
MAX_SERVERS = 1000
_MAX_DEPTH = 100
_CLIENT_FOLDERS = (".vscode", ".cursor", ".roo", ".gemini")


@dataclass(frozen=True)
class ListedServer:
    name: str
    entry: Any
    project: Path | None  # the folder in which its client starts it, if it belongs to a project


def read_text(file: Path) -> str:
    """Windows PowerShell saves UTF-16. Raises ConfigError."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{file}: larger than {MAX_FILE_BYTES // 2**20} MiB")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{file}: not UTF-8 text; save it as UTF-8") from None


def read_servers(file: Path) -> list[ListedServer]:
    """Raises ConfigError, which quotes nothing of the file."""
    text = read_text(file)
    try:
        document = pyjson5.decode(text, _MAX_DEPTH)
    except pyjson5.Json5NestingTooDeep:
        raise ConfigError(f"{file}: nested more than {_MAX_DEPTH} deep") from None
    except pyjson5.Json5Exception as error:
        near = re.search(r"near (\d+)", str(error.message))
        line = text.count("\n", 0, int(near[1]) if near else 0) + 1
        raise ConfigError(f"{file}: not valid JSON, near line {line}") from None
    servers = list(_servers_in(_table(document), _project_of(file.absolute())))
    if not servers:
        raise ConfigError(f'{file}: it lists no server under "mcpServers" or "servers"')
    if len(servers) > MAX_SERVERS:
        raise ConfigError(f"{file}: it lists more than {MAX_SERVERS} servers")
    return servers


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _servers_in(document: dict[str, Any], project: Path | None) -> Iterator[ListedServer]:
    settings = _table(document.get("settings")) or document  # A VS Code workspace file holds its settings.
    lists = [document.get("mcpServers"), document.get("servers"), _table(settings.get("mcp")).get("servers")]
    for listed in lists:
        yield from (ListedServer(name, entry, project) for name, entry in _table(listed).items())
    for folder, own in _table(document.get("projects")).items():  # in Claude Code's file
        listed = _table(_table(own).get("mcpServers"))
        yield from (ListedServer(name, entry, Path(folder)) for name, entry in listed.items())


def _project_of(file: Path) -> Path | None:
    if file.parent.name in _CLIENT_FOLDERS and file.parent.parent != Path.home():
        return file.parent.parent
    return file.parent if file.name == ".mcp.json" or file.suffix == ".code-workspace" else None
