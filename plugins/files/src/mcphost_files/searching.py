"""Searching text with RE2, whose time is linear in the text whatever the pattern."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mcphost import ToolError
from mcphost_files.budget import Budget
from mcphost_files.globs import Glob
from mcphost_files.roots import Roots, is_folder, open_child
from mcphost_files.text import PIECE_CHARACTERS, Binary, pieces
from mcphost_files.walking import walk

_EXCERPT_CHARACTERS = 300
_PATTERN_BYTES = 256 * 1024  # this bounds the work for each character too


@dataclass
class Match:
    path: str
    line: int
    column: int
    text: str


class Search:
    def __init__(self, roots: Roots, budget: Budget, pattern: str, *, literal: bool, ignore_case: bool) -> None:
        import re2  # type: ignore[import-untyped]

        options = re2.Options()
        options.literal, options.case_sensitive = literal, not ignore_case
        options.max_mem, options.never_capture, options.log_errors = _PATTERN_BYTES, True, False
        try:
            self._expression = re2.compile(pattern.encode(), options)
        except re2.error as error:
            raise ToolError(
                f"Invalid pattern: {error.args[0].decode(errors='replace')}. The syntax is RE2, which has no "
                "lookaround or backreferences. For plain text, set literal."
            ) from None
        self._roots = roots
        self._budget = budget

    def under(self, start: Path, glob: Glob) -> Iterator[Match]:
        with self._roots.open(start) as descriptor:
            if not is_folder(descriptor):
                yield from self._in_file(descriptor, start)
                return
        for found in walk(self._roots, start, glob, self._budget):
            if not found.is_regular:
                continue
            try:
                with open_child(found.folder, found.path.name) as descriptor:
                    yield from self._in_file(descriptor, found.path)
            except OSError as error:
                self._budget.note(f"Skipped {self._roots.show(found.path)}: {error.strerror}.")

    def _in_file(self, descriptor: int, path: Path) -> Iterator[Match]:
        shown = self._roots.show(path)
        try:
            for line, column, piece in pieces(descriptor):
                self._budget.check_time()
                if column == PIECE_CHARACTERS + 1:
                    self._budget.note(f"{shown}:{line} is searched as lines of {PIECE_CHARACTERS} characters.")
                text = piece.removesuffix("\n")
                if hit := self._expression.search(data := text.encode()):
                    offset = len(data[: hit.start()].decode(errors="ignore"))
                    first = max(0, min(offset - _EXCERPT_CHARACTERS // 3, len(text) - _EXCERPT_CHARACTERS))
                    yield Match(shown, line, column + offset, text[first : first + _EXCERPT_CHARACTERS])
        except Binary:
            return
