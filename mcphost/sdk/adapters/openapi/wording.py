"""The names and texts of tools and their arguments, in forms that every client takes."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

MAX_NAME = 64
_DIGEST_LENGTH = 8


def portable(text: str, also: str = "") -> str:
    """Accents go, and each run of other characters becomes one underscore."""
    letters = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return "_".join(re.findall(rf"[A-Za-z0-9_{also}-]+", letters))


def tool_names(operations: Sequence[tuple[str, str, str]], prefix: str = "") -> list[str]:
    """For each method, path and operationId. No name depends on the order of the operations."""
    wanted = [portable(given) or portable(f"{method.lower()} {path}") for method, path, given in operations]
    wanting, having = Counter(wanted), Counter(given for _, _, given in operations)
    names, limit = [], max(MAX_NAME - len(prefix), 2 * _DIGEST_LENGTH)
    for name, (method, path, given) in zip(wanted, operations, strict=True):
        is_its_own = wanting[name] == 1 or (name == given and having[given] == 1)
        names.append(_within(limit, name) if is_its_own else _with_digest(limit, name, f"{method} {path}"))
    return names


def argument_names(inputs: Sequence[tuple[str, str]]) -> list[str]:
    """For each location and name. Of those that share a name, all but the body's have their location added."""
    wanted = [portable(name, also=".") or "value" for _, name in inputs]
    wanting = Counter(wanted)
    placed = [
        name if wanting[name] == 1 or location == "body" else f"{name}__{location}"
        for name, (location, _) in zip(wanted, inputs, strict=True)
    ]
    wanting = Counter(placed)
    return [
        _within(MAX_NAME, name) if wanting[name] == 1 else _with_digest(MAX_NAME, name, " ".join(each))
        for name, each in zip(placed, inputs, strict=True)
    ]


def _within(limit: int, name: str) -> str:
    return name if len(name) <= limit else _with_digest(limit, name, name)


def _with_digest(limit: int, name: str, identity: str) -> str:
    return f"{name[: limit - _DIGEST_LENGTH - 1]}_{hashlib.sha256(identity.encode()).hexdigest()[:_DIGEST_LENGTH]}"


def brief(value: Any, limit: int) -> str:
    """A long text is cut after a sentence, if one ends in its second half."""
    if len(text := str(value).strip()) <= limit:
        return text
    end = max(text.rfind(mark, limit // 2, limit) for mark in (". ", ".\n"))
    return text[: end + 1] if end > 0 else text[: limit - 3] + "..."
