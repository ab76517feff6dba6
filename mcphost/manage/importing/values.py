"""What to print for one value of a client's file: its text, or the variable that stands in for it."""

import itertools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from mcphost.manage.importing.secret_guess import may_hold_secret

Value = str | dict[str, str]

# `${NAME}`, `${NAME:-default}`, `${env:NAME}` and `${input:id}`, and whatever else a client may put in braces.
PLACEHOLDER = re.compile(r"\$\{(?:(?P<source>env|input):(?!-))?(?P<name>[^${}]*?)(?::-(?P<default>[^${}]*))?\}")
_USUAL_HOST_TOKEN = "MCP_TOKEN"


def unused(wanted: str, taken: Collection[str], separator: str) -> str:
    numbered = (f"{wanted}{separator}{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([wanted], numbered) if name not in taken)


def _as_variable(text: str) -> str:
    name = "_".join(re.findall("[A-Za-z0-9]+", text)).upper()
    return name if name[:1].isalpha() else f"MCP_{name}"


def _variable_of(placeholder: re.Match[str]) -> str:
    name = placeholder["name"]
    return name if placeholder["source"] != "input" and re.fullmatch(r"(?a)(?!\d)\w+", name) else _as_variable(name)


class Variables:
    """The variables that the printed tables name, and what the operator must set each to."""

    def __init__(self, texts: Iterable[str], reserved: Collection[str]) -> None:
        """A new variable takes no name that is `reserved`, or that a placeholder in `texts` has."""
        self.meanings: dict[str, str] = {}
        self._taken = {_variable_of(each) for text in texts for each in PLACEHOLDER.finditer(text)}
        self._taken |= {*reserved, _USUAL_HOST_TOKEN}

    def for_placeholder(self, placeholder: re.Match[str]) -> str:
        asked = f"what your client asks for as {placeholder['name']}"
        self.meanings[name := _variable_of(placeholder)] = (
            asked if placeholder["source"] == "input" else "the value that your client has for it"
        )
        return name

    def new(self, plugin: str, label: str, meaning: str) -> str:
        start, rest = _as_variable(plugin), _as_variable(label)
        name = unused(rest if rest.startswith(f"{start}_") else f"{start}_{rest}", self._taken, "_")
        self._taken.add(name)
        self.meanings[name] = meaning
        return name


class ServerValues:
    """The values of one server."""

    def __init__(self, plugin: str, workspace: Path, variables: Variables) -> None:
        self.notes: list[str] = []
        self._plugin = plugin
        self._variables = variables
        self._known = {
            **dict.fromkeys(["workspaceFolder", "workspaceRoot", "cwd", "CLAUDE_PROJECT_DIR"], str(workspace)),
            **dict.fromkeys(["userHome", "HOME"], str(Path.home())),
            **dict.fromkeys(["pathSeparator", "/"], "/"),
            "workspaceFolderBasename": workspace.name,
        }

    def filled(self, text: str) -> str:
        """`text` with folders and defaults put in. `~` is among them, since a plugin has a home of its own."""
        return PLACEHOLDER.sub(self._fill, re.sub(r"^~(?=/|$)", "${HOME}", text))

    def _fill(self, placeholder: re.Match[str]) -> str:
        name, default = placeholder["name"], placeholder["default"]
        if name in self._known and placeholder["source"] != "input":
            return self._known[name]
        if default is None or os.environ.get(name) or (default and may_hold_secret(name, default, is_setting=True)):
            return placeholder[0]
        self.notes.append(f"{name} is not set here, so its default is written out")
        return default

    def printable(self, text: str, name: str, label: str, place: str, *, is_setting: bool = False) -> Value:
        """`name` is what the server calls the value. `label` names a new variable, and `place` says where it is."""
        text = self.filled(text)
        placeholders = list(itertools.islice(PLACEHOLDER.finditer(text), 2))
        if not placeholders and not may_hold_secret(name, text, is_setting=is_setting):
            return text
        # The text around a placeholder is printed only if it could not be part of a secret too.
        frame = PLACEHOLDER.sub("{}", text)
        bare = re.sub(r"(?i)(?:\b(?:bearer|basic|token) )?\{\}", "", frame)
        if len(placeholders) == frame.count("{}") == 1 and not may_hold_secret(name, bare, is_setting=is_setting):
            variable = self._variables.for_placeholder(placeholders[0])
            return {"env": variable} if frame == "{}" else {"env": variable, "template": frame}
        meaning = f"the whole of {place}" + (", with its placeholders filled in" if placeholders else "")
        return {"env": self._variables.new(self._plugin, label, meaning)}
