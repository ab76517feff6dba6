"""Glob patterns, matched one name at a time: there is no backtracking, and hopeless folders are never entered."""

import fnmatch
import re
from dataclasses import dataclass
from typing import Self

import bracex

from mcphost import ToolError
from mcphost_files.names import composed, unescaped

_MAX_ALTERNATIVES = 32

Segments = tuple[re.Pattern[str] | None, ...]  # None is **


def _segment(text: str) -> re.Pattern[str] | None:
    return None if text == "**" else re.compile(("" if text.startswith(".") else r"(?!\.)") + fnmatch.translate(text))


@dataclass(frozen=True)
class Glob:
    """What is left to match of each alternative."""

    remainders: frozenset[Segments]

    @classmethod
    def parse(cls, pattern: str) -> Self:
        try:
            alternatives = bracex.expand(composed(unescaped(pattern)), limit=_MAX_ALTERNATIVES)
        except (bracex.ExpansionLimitException, RecursionError, ValueError):
            raise ToolError(f"The braces in a glob may give at most {_MAX_ALTERNATIVES} alternatives.") from None
        if any(text.startswith("/") or ".." in text.split("/") for text in alternatives):
            raise ToolError("A glob is relative to path and cannot hold '..'. Give the folder as path.")
        names = [[name for name in text.split("/") if name not in ("", ".")] for text in alternatives]
        return cls(frozenset(tuple(map(_segment, alternative)) for alternative in names))

    def after(self, name: str) -> "Glob":
        name = composed(name)
        left: set[Segments] = set()
        for segments in self.remainders:
            for position, segment in enumerate(segments):
                if segment is not None:
                    if segment.match(name):
                        left.add(segments[position + 1 :])
                    break
                if not name.startswith("."):
                    left.add(segments[position:])
        return Glob(frozenset(left))

    @property
    def matches(self) -> bool:
        return any(not any(segments) for segments in self.remainders)

    @property
    def goes_deeper(self) -> bool:
        return any(self.remainders)
