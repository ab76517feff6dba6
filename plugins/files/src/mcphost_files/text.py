"""Reading text as people save it, in bounded memory."""

import codecs
import os
from collections.abc import Iterator
from typing import NamedTuple

PIECE_CHARACTERS = 50_000

_MARKS = {  # UTF-32 first: its little-endian mark starts like UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Binary(Exception):
    """The file is not text."""


class Piece(NamedTuple):
    """A line with its newline, or part of a very long one."""

    line: int
    column: int
    text: str


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("mcphost_files.cp1252", _as_windows_1252)


def pieces(descriptor: int) -> Iterator[Piece]:
    """The text, with no byte order mark and with every kind of line end as a newline."""
    head = os.pread(descriptor, 8192, 0)
    wide = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)
    if not wide and b"\0" in head:
        raise Binary
    encoding, errors = (wide, "replace") if wide else ("utf-8-sig", "mcphost_files.cp1252")
    with os.fdopen(descriptor, encoding=encoding, errors=errors, closefd=False) as file:
        line = column = 1
        while text := file.readline(PIECE_CHARACTERS):
            yield Piece(line, column, text)
            line, column = (line + 1, 1) if text.endswith("\n") else (line, column + len(text))
