"""Reading text in bounded memory, with lines counted as grep counts them."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

PIECE_CHARACTERS = 50_000
INVALID_BYTES = "Bytes that are invalid in the encoding read as U+FFFD. Pass the right encoding, such as cp1252, for"
NULS = "There are NUL characters, as in UTF-16 (pass the encoding utf-16-le) or a damaged log, in"

_MARKS = {  # UTF-32 comes first, since its little-endian mark starts like UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# Invalid bytes decode to a lone surrogate, which no valid text holds. A U+FFFD could be the file's own.
_MARK_INVALID = "mcphost_files.mark_invalid"
_INVALID = re.compile("[\ud800-\udfff]")
_NOT_TEXT = re.compile("[\x01-\x06\x0e-\x19\ud800-\udfff]")

codecs.register_error(_MARK_INVALID, lambda error: ("\udcff", error.end))


class NotText(Exception):
    """The file is binary, or the encoding cannot read it at all."""


class Piece(NamedTuple):
    """A line with its newline, or part of a very long one."""

    line: int
    column: int
    text: str


def known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not a text encoding, such as utf-8, cp1252, iso-8859-2 or shift_jis") from None
    return name


def pieces(descriptor: int, encoding: str) -> Iterator[Piece]:
    """The text, with CRLF as a newline. A byte order mark overrides `encoding`. Show a piece only once `repaired`."""
    head = os.pread(descriptor, 8192, 0)
    encoding = next((marked for mark, marked in _MARKS.items() if head.startswith(mark)), encoding)
    try:
        start = codecs.getincrementaldecoder(encoding)(_MARK_INVALID).decode(head)
        # NULs alone do not make a file binary: a crash or a rotation leaves them in a log.
        if "\0" in start and _NOT_TEXT.search(start):
            raise NotText
        with os.fdopen(descriptor, encoding=encoding, errors=_MARK_INVALID, newline="\n", closefd=False) as file:
            line, column, held = 1, 1, ""
            while text := held + (read := file.readline(PIECE_CHARACTERS)):
                held = "\r" if read.endswith("\r") else ""  # It may be the first half of a CRLF.
                text = text.removesuffix(held).replace("\r\n", "\n")
                yield Piece(line, column, text)
                line, column = (line + 1, 1) if text.endswith("\n") else (line, column + len(text))
    except UnicodeError:
        raise NotText from None


def repaired(text: str) -> tuple[str, list[str]]:
    """`text` with U+FFFD for its invalid bytes, and the reasons to doubt that it was read in the right encoding."""
    doubts = [NULS] if "\0" in text else []
    if not text.isascii() and _INVALID.search(text):
        return _INVALID.sub("\ufffd", text), [*doubts, INVALID_BYTES]
    return text, doubts
