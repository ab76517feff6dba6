"""The shape of every secret that mcphost makes, by which it can be hidden without being known."""

import re
import secrets

START = "mcph_"
_PREFIX, _CHARACTER = START + "[a-z]{2}_", "[A-Za-z0-9_-]"
# A person's tokens are longer than the rest, and a refresh token's secret part is its last.
IN_BYTES = re.compile(f"{_PREFIX}{_CHARACTER}{{43,}}".encode())
IN_CUT_TEXT = re.compile(rf"{_PREFIX}(?:{_CHARACTER}{{43,}}|{_CHARACTER}+\Z)")  # also the start of one, at the end


def prefix(letters: str) -> str:
    """Two letters tell the kind of a secret."""
    return f"{START}{letters}_"


def new(letters: str) -> str:
    return prefix(letters) + secrets.token_urlsafe(32)
