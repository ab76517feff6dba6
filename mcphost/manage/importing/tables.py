"""One plugin table for each server that a client lists, as TOML."""

import io
import itertools
import re
import shlex
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import dotenv
import msgspec
import tomlkit

from mcphost.config import Config, ConfigError, config_from_mapping
from mcphost.manage.importing.client_file import ListedServer, read_servers, read_text
from mcphost.manage.importing.values import PLACEHOLDER, ServerValues, Value, Variables, unused
from mcphost.manage.importing.write_advice import write_advice

_DOWNLOADERS = ("npx", "uvx", "uv", "bunx", "pnpm", "pipx", "docker")
_DOWNLOAD_SECONDS = 120
_Text = Annotated[str, msgspec.Meta(max_length=16_384)]
_Scalar = _Text | int | float | bool
_Few = msgspec.Meta(max_length=1000)


class _Entry(msgspec.Struct, rename="camel"):
    """What the clients' formats have between them."""

    command: _Text | None = None
    args: Annotated[list[_Scalar], _Few] | None = None
    env: Annotated[dict[str, _Scalar | None], _Few] | None = None
    env_file: str | None = None
    cwd: str | None = None
    url: _Text | None = None
    server_url: _Text | None = None
    http_url: _Text | None = None
    headers: Annotated[dict[str, _Scalar | None], _Few] | None = None
    disabled: bool | None = None
    enabled: bool | None = None
    include_tools: list[str] | None = None
    exclude_tools: list[str] | None = None
    disabled_tools: list[str] | None = None


_UNDERSTOOD = {*_Entry.__struct_encode_fields__, "type", "transport", "transportType"}


@dataclass
class Imported:
    toml: str
    notes: list[str]


def import_servers(file: Path, config: Config) -> Imported:
    """The tables can be added to `config`, since they take none of its names. Raises ConfigError."""
    servers = read_servers(file)
    variables = Variables((repr(each.entry) for each in servers), config.auth.token_env)
    tables: dict[str, dict[str, Any]] = {}
    notes: list[str] = []
    # A name that is valid as it stands is not given away to one that had to be changed.
    taken = {*config.plugins, *(each.name for each in servers)}
    for server in servers:
        is_free = server.name == _valid_name(server.name) and not (
            server.name in tables or server.name in config.plugins
        )
        taken.add(name := server.name if is_free else unused(_valid_name(server.name), taken, "-"))
        builder = _TableBuilder(server, name, server.project or file.absolute().parent, variables)
        try:
            config_from_mapping({"plugins": {name: (table := builder.build())}})
        except (ValueError, ConfigError) as error:
            notes.append(f"{server.name} is left out: {error}")
            continue
        tables[name] = table
        if "command" in table:
            builder.notes.extend(write_advice(table, config.private_paths))
        renamed = [] if is_free else [f"this is {server.name}, whose name is taken or is not a valid plugin name"]
        notes += (f"{name}: {note}" for note in dict.fromkeys([*renamed, *builder.notes]))
    if not tables:
        raise ConfigError(f"{file}: {'; '.join(notes)}")
    toml = "".join(_as_toml(name, table) for name, table in tables.items())
    named = set(re.findall(r'env = "(\w+)"', toml))
    notes += (f"Set {name} to {meaning}." for name, meaning in variables.meanings.items() if name in named)
    return Imported(toml, notes)


def _valid_name(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", plain).lstrip("_.-")[:58].rstrip("-") or "server"


def _as_toml(name: str, table: dict[str, Any]) -> str:
    """It begins with a line break, so that it can follow a file that does not end with one."""
    return "\n" + tomlkit.dumps({"plugins": {name: {key: _inline(value) for key, value in table.items()}}})


def _inline(value: Any) -> Any:
    """Or else each secret would get a section of its own."""
    if isinstance(value, dict):
        (table := tomlkit.inline_table()).update({key: _inline(each) for key, each in value.items()})
        return table
    if isinstance(value, list):
        (array := tomlkit.array()).extend(map(_inline, value))
        return array
    return value


def _text(value: _Scalar) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _texts(values: Mapping[str, _Scalar | None] | None) -> dict[str, str]:
    return {name: _text(value) for name, value in (values or {}).items() if value is not None}


def _program_name(word: str) -> str:
    return re.sub(r"\.(exe|cmd)$", "", PureWindowsPath(word).name.lower())


class _TableBuilder:
    def __init__(self, server: ListedServer, plugin: str, workspace: Path, variables: Variables) -> None:
        self._server = server
        self._workspace = workspace
        self._values = ServerValues(plugin, workspace, variables)
        self.notes = self._values.notes

    def build(self) -> dict[str, Any]:
        """Raises ValueError or ConfigError, which quote no value."""
        entry = msgspec.convert(self._server.entry, _Entry)
        if ignored := [key for key, value in self._server.entry.items() if value and key not in _UNDERSTOOD]:
            self.notes.append(f"not carried over: {', '.join(ignored)}")
        if entry.command:
            table = self._for_command(entry, _portable_command(entry.command, list(map(_text, entry.args or []))))
        elif url := entry.url or entry.server_url or entry.http_url:
            table = self._for_url(url, _texts(entry.headers))
        else:
            raise ValueError("it has no command or url")
        if entry.include_tools is not None:
            table["include"] = entry.include_tools
        if excluded := [*(entry.exclude_tools or []), *(entry.disabled_tools or [])]:
            table["exclude"] = excluded
        if entry.disabled or entry.enabled is False:
            table["enabled"] = False
        return table

    def _printable(self, text: str, name: str, label: str, place: str, *, is_setting: bool = False) -> Value:
        return self._values.printable(text, name, label, f"{place} of {self._server.name}", is_setting=is_setting)

    def _for_url(self, url: str, headers: dict[str, str]) -> dict[str, Any]:
        table: dict[str, Any] = {"url": self._printable(url.strip(), "url", "url", "the URL")}
        if not re.match(r"https?://|\$\{", url.strip()):
            raise ValueError("its URL must begin with http:// or https://")
        if headers:
            table["headers"] = {
                name: self._printable(value, name, name, f"the header {name}", is_setting=True)
                for name, value in headers.items()
            }
        return table

    def _for_command(self, entry: _Entry, words: list[str]) -> dict[str, Any]:
        environment = self._read_env_file(entry.env_file) | _texts(entry.env)
        if bridged := _behind_mcp_remote(words, environment):
            self.notes.append("mcp-remote is not needed, but a sign-in that it did in a browser is not carried over")
            return self._for_url(*bridged)
        table: dict[str, Any] = {"command": [self._argument(words, position) for position in range(len(words))]}
        if folder := self._path(entry.cwd) if entry.cwd else self._server.project:
            table["cwd"] = str(folder)
        if environment:
            table["env"] = {
                name: self._printable(value, name, name, f"the variable {name}", is_setting=True)
                for name, value in environment.items()
            }
        if (program := _program_name(words[0])) in _DOWNLOADERS:
            table["start_seconds"] = _DOWNLOAD_SECONDS
        if program == "docker":
            self.notes.append('docker needs read = ["/run/docker.sock"], which lets it do all that root can')
        if any(re.match(r"[A-Za-z]:[\\/]", word) for word in [*words, entry.cwd or ""]):
            self.notes.append("it names a Windows path, which you must change")
        return table

    def _argument(self, words: list[str], position: int) -> Value:
        word, before = words[position], words[position - 1] if position else ""
        option = before if re.fullmatch(r"--?[A-Za-z][\w-]*", before) and not word.startswith("--") else ""
        label = option if option.startswith("--") else f"argument {position}"
        return self._printable(word, option, label, f"argument {position}")

    def _path(self, text: str) -> Path:
        if PLACEHOLDER.search(text := self._values.filled(text)):
            raise ValueError("its cwd or envFile names a variable; write the path itself there")
        return self._workspace / text

    def _read_env_file(self, path: str | None) -> dict[str, str]:
        if not path:
            return {}
        try:
            text = read_text(self._path(path))
        except ConfigError as error:
            self.notes.append(f"add the variables of its envFile to env yourself: {error}")
            return {}
        return _texts(dotenv.dotenv_values(stream=io.StringIO(text), interpolate=False))


def _portable_command(command: str, arguments: list[str]) -> list[str]:
    """Without what only Windows needs. Cursor also takes a whole line as the command."""
    command = command.strip()
    if _program_name(command) == "cmd" and len(arguments) > 1 and arguments[0].lower() == "/c":
        command, *arguments = arguments[1:]
    is_line = not arguments and re.match(r"[\w.-]+ ", command)
    command, *arguments = shlex.split(command) if is_line else [command, *arguments]
    is_for_windows = command.lower().endswith((".exe", ".cmd")) and _program_name(command) in (*_DOWNLOADERS, "node")
    words = [_program_name(command) if is_for_windows else command, *arguments]
    return _portable_command(command, arguments) if is_line else words


def _behind_mcp_remote(words: list[str], environment: dict[str, str]) -> tuple[str, dict[str, str]] | None:
    """The URL and headers, if the command only bridges to a remote server. mcp-remote fills them from its variables."""
    if not any(re.fullmatch(r"mcp-remote(@.*)?", _program_name(word)) for word in words[:4]):
        return None
    words = [PLACEHOLDER.sub(lambda each: environment.get(each["name"], each[0]), word) for word in words]
    pairs = [word.partition(":") for before, word in itertools.pairwise(words) if before == "--header"]
    url = next((word for word in words if re.match("https?://", word)), None)
    if url is None or not all(colon and re.fullmatch(r"[\w-]+", name) for name, colon, _ in pairs):
        return None
    return url, {name: value.strip() for name, _, value in pairs}
