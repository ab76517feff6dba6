"""Searching text with RE2, whose time is linear in the text whatever the pattern."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcphost import ToolError
from mcphost_files.budget import Budget
from mcphost_files.globs import Glob
from mcphost_files.roots import Roots, is_folder, open_child
from mcphost_files.text import PIECE_CHARACTERS, NotText, pieces, repaired
from mcphost_files.walking import walk

_EXCERPT_CHARACTERS = 300
_PATTERN_BYTES = 256 * 1024  # This bounds the work for each character too.
# A search of one text cannot be interrupted. So a line is searched whole only up to a length, which is shorter for a
# large pattern, and beyond that in windows that overlap.
_WINDOW_CHARACTERS = 4_000_000
_WINDOW_STEPS = 500_000_000
_OVERLAP_CHARACTERS = 10_000

_SKIPPED = "Skipped as binary (if it is text, pass its encoding)"
_OTHER_ACCENTS = "A line would match but for its accents' Unicode form (write .{1,3} for such a letter) in"
_WINDOWED = f"A match of over {_OVERLAP_CHARACTERS} characters may be missed in a very long line of"


@dataclass
class Match:
    path: str
    line: int
    column: int
    text: str


class Search:
    def __init__(
        self, roots: Roots, budget: Budget, pattern: str, encoding: str, *, literal: bool, ignore_case: bool
    ) -> None:
        import re2  # type: ignore[import-untyped]

        if "\n" in pattern:
            raise ToolError("A pattern is matched against one line at a time, so it cannot hold a newline.")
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
        affordable = _WINDOW_STEPS // self._expression.programsize
        self._window = max(PIECE_CHARACTERS, min(affordable, _WINDOW_CHARACTERS))
        self._form: Literal["NFC", "NFD"] = "NFC" if unicodedata.is_normalized("NFC", pattern) else "NFD"
        self._has_accents = unicodedata.normalize("NFC", pattern) != unicodedata.normalize("NFD", pattern)
        self._roots = roots
        self._budget = budget
        self._encoding = encoding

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
                self._budget.note(f"Skipped ({error.strerror})", self._roots.show(found.path))

    def _in_file(self, descriptor: int, path: Path) -> Iterator[Match]:
        shown, matched_line = self._roots.show(path), 0
        try:
            for line, column, text, is_last in self._windows(descriptor, shown):
                if line == matched_line:
                    continue
                # Where a window cuts its line, the outermost character is only context, so that ^, $ and \b hold.
                data = text.encode()
                start = 0 if column == 1 else len(text[0].encode())
                end = len(data) if is_last else len(data) - len(text[-1].encode())
                if hit := self._expression.search(data, start, end):
                    matched_line, offset = line, len(data[: hit.start()].decode(errors="ignore"))
                    first = max(0, min(offset - _EXCERPT_CHARACTERS // 3, len(text) - _EXCERPT_CHARACTERS))
                    yield Match(shown, line, column + offset, text[first : first + _EXCERPT_CHARACTERS])
                elif not is_last:
                    self._budget.note(_WINDOWED, shown)
                elif self._has_accents and self._would_match_in_the_patterns_form(text):
                    self._budget.note(_OTHER_ACCENTS, shown, line)
        except NotText:
            self._budget.note(_SKIPPED, shown)

    def _would_match_in_the_patterns_form(self, text: str) -> bool:
        converted = unicodedata.normalize(self._form, text)
        return converted != text and bool(self._expression.search(converted.encode()))

    def _windows(self, descriptor: int, shown: str) -> Iterator[tuple[int, int, str, bool]]:
        """Each line without its newline, as its number, first column, text, and whether that reaches its end."""
        line, column, text = 0, 1, ""
        for piece in pieces(descriptor, self._encoding):
            self._budget.check_time()
            if len(text) >= self._window:
                yield line, column, text, False
                kept = text[-_OVERLAP_CHARACTERS - 2 :]
                column, text = piece.column - len(kept), kept
            more, doubts = repaired(piece.text)
            for doubt in doubts:
                self._budget.note(doubt, shown, piece.line)
            line, text = piece.line, text + more
            if text.endswith("\n"):
                yield line, column, text[:-1], True
                column, text = 1, ""
        if text:
            yield line, column, text, True
