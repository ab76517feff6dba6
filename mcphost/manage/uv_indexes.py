"""Moving the operator's indexes from uv's variables into a file, with each password tied to its own index.

A package can have uv fill in any variable in a URL. And uv sends `UV_INDEX_NAME_PASSWORD` to any index of that name,
even one that a package declares.
"""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from mcphost.hosting.errors import PluginFailure

_DEFAULT_INDEXES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")  # The first one that is set wins.
_OTHER_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL")
_CREDENTIAL = re.compile(r"UV_INDEX_(\w+)_(USERNAME|PASSWORD)")

Settings = dict[str, Any]


def move_secrets_to_file(variables: dict[str, str], file: Path, warn: Callable[[str], None]) -> None:
    """Edits `variables`. `file` is the uv.toml of uv's working folder, which uv reads before any other."""
    credentials = {name: variables.pop(name) for name in list(variables) if _CREDENTIAL.fullmatch(name)}
    urls = " ".join(variables.get(name, "") for name in (*_DEFAULT_INDEXES, *_OTHER_INDEXES, "UV_FIND_LINKS"))
    if not credentials and not re.search("[@?]", urls):
        return
    settings: Settings = {}
    if chosen := variables.get("UV_CONFIG_FILE"):
        settings = _read(Path(chosen))
    if chosen or variables.get("UV_NO_CONFIG", "").lower() in ("1", "y", "yes", "t", "true", "on"):
        variables["UV_CONFIG_FILE"] = str(file)
        declared = settings.get("index", [])
    else:  # These are repeated only to be given their passwords, and all of them so that their order stays.
        declared = [index for each in _usual_files() if credentials for index in _read(each).get("index", [])]
    indexes = [*_take_indexes(variables), *declared]
    settings["index"] = [_signed_in(index, credentials) for index in _first_of_each_name(indexes)]
    links = filter(None, variables.pop("UV_FIND_LINKS", "").split(","))
    settings["find-links"] = [*links, *settings.get("find-links", [])]
    file.write_text("".join(f"{key} = {_as_toml(value)}\n" for key, value in settings.items()), "utf-8")
    known = set(map(_prefix, indexes))
    for name in credentials:
        if name.endswith("_PASSWORD") and name.removesuffix("PASSWORD") not in known:
            warn(f"{name} is not used: give that index's address as UV_INDEX=NAME=URL, or in uv.toml")


def _take_indexes(variables: dict[str, str]) -> Iterator[Settings]:
    defaults = [text for name in _DEFAULT_INDEXES for text in variables.pop(name, "").split()]
    others = [text for name in _OTHER_INDEXES for text in variables.pop(name, "").split()]
    for is_default, texts in ((False, others), (True, defaults[:1])):
        for text in texts:
            named = re.fullmatch(r"(?P<name>[\w.-]+)=(?P<url>.+)", text)
            yield (named.groupdict() if named else {"url": text}) | {"default": is_default}


def _first_of_each_name(indexes: list[Settings]) -> Iterator[Settings]:
    """Across variables and files uv takes the first of a name, and the first default. In one file it refuses two."""
    names, has_default = set(), False
    for index in indexes:
        if index.get("name") not in names and not (has_default and index.get("default")):
            names |= {index.get("name")} - {None}
            has_default |= bool(index.get("default"))
            yield index


def _prefix(index: Settings) -> str:
    return f"UV_INDEX_{re.sub('[^A-Za-z0-9]', '_', index.get('name', '')).upper()}_"


def _signed_in(index: Settings, credentials: dict[str, str]) -> Settings:
    user, password = (quote(credentials.get(_prefix(index) + part, ""), safe="") for part in ("USERNAME", "PASSWORD"))
    url = urlsplit(index.get("url", ""))
    if not (url.netloc and (user or password)):
        return index
    login = f"{user}:{password}" if password else user
    return index | {"url": url._replace(netloc=f"{login}@{url.netloc.rpartition('@')[2]}").geturl()}


def _usual_files() -> list[Path]:
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111 (it never raises)
    system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep), "/etc"]

    def first_in(folders: list[str]) -> list[Path]:
        return [file for folder in folders if os.access(file := Path(folder, "uv/uv.toml"), os.R_OK)][:1]

    return first_in([user]) + first_in(system)


def _read(file: Path) -> Settings:
    """The paths of local indexes are made absolute, since the copy is in another folder."""
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PluginFailure(f"cannot read uv's settings in {file}: {error}") from None

    def absolute(place: str) -> str:
        return place if "://" in place else str(file.parent / place)

    settings["find-links"] = list(map(absolute, settings.get("find-links", [])))
    for index in settings.get("index", []):
        if "url" in index:
            index["url"] = absolute(index["url"])
    return settings


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_as_toml(key)} = {_as_toml(member)}' for key, member in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=lambda moment: moment.isoformat())
