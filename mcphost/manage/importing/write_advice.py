"""Which `write` line an imported command may need. It is never granted unasked, since the server may only read."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_DATA_SUFFIXES = (".json", ".jsonl", ".db", ".sqlite", ".sqlite3", ".duckdb", ".csv", ".log", ".md", ".txt")
# Options, variables and files with such names stand for code, settings or credentials.
_ONLY_READ = re.compile(
    r"(?i)config|settings|credential|secret|token|key|cert|requirements|(python|node_)path|_home\b"
    r"|--(directory|project|from|prefix|python)\b"
)


def write_advice(table: Mapping[str, Any], private_paths: Sequence[Path]) -> Iterator[str]:
    """It reads only what is printed for the table, so it shows no secret."""
    words = table["command"]
    named = [*zip(map(_as_option, words), words[1:], strict=False), *table.get("env", {}).items()]
    found = (_folder_for(name, value, table.get("cwd", ".")) for name, value in named if isinstance(value, str))
    folders, private = list(dict.fromkeys(filter(None, found))), list(map(_real, private_paths))
    barred = [
        folder
        for folder in folders
        if any(path.is_relative_to(folder) or folder.is_relative_to(path) for path in private)
    ]
    if grantable := [str(folder) for folder in folders if folder not in barred]:
        line = f"write = {json.dumps(grantable, ensure_ascii=False)}"
        yield f"the sandbox lets it only read the paths that it names; if it changes files there, add {line}"
    for folder in barred:
        yield f"it cannot write in {folder}, which holds files of the host; give it another folder in write"


def _as_option(word: object) -> str:
    return word if isinstance(word, str) and word.startswith("-") and "=" not in word else ""


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _folder_for(name: str, value: str, working_dir: str) -> Path | None:
    """A data file needs its whole folder, since it may not exist yet, and may be replaced or have a journal."""
    if value.startswith("-"):
        name, _, value = value.partition("=")
    if not re.fullmatch(r"/[^:\0]*|\.\.?(/[^:\0]*)?", value) or _ONLY_READ.search(name):
        return None
    path = _real(Path(working_dir, value))
    if os.path.isdir(path):  # noqa: PTH112 (it never raises)
        return path
    return path.parent if path.suffix in _DATA_SUFFIXES and not _ONLY_READ.search(path.name) else None
