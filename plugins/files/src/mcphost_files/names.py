"""File names as callers see and type them. A name on disk is any bytes, but JSON must be Unicode."""

import os
import re
import unicodedata

_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f]|5c)")


def printable(name: object) -> str:
    r"""A byte that is not UTF-8 becomes `\xe9`. A backslash that would read as such an escape becomes `\x5c`."""
    return _ESCAPE.sub(rb"\\x5cx\1", os.fsencode(str(name))).decode(errors="backslashreplace")


def unescaped(name: str) -> str:
    """The reverse of `printable`."""
    return os.fsdecode(_ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), name.encode()))


def composed(name: str) -> str:
    """One spelling for names that look the same. macOS saves é as e and an accent, and people type one character."""
    return unicodedata.normalize("NFC", name)
