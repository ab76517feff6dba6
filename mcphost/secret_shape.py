"""The shape of every secret that mcphost makes, by which it can be hidden without being known."""

import re
import secrets

START = "mcph_"
# A person's tokens are longer than the rest, and a refresh token's secret part is its last.
IN_TEXT = re.compile(START + r"[a-z]{2}_[A-Za-z0-9_-]{43,}")
IN_BYTES = re.compile(IN_TEXT.pattern.encode())


def prefix(letters: str) -> str:
    """Two letters tell the kind of a secret."""
    return f"{START}{letters}_"


def new(letters: str) -> str:
    return prefix(letters) + secrets.token_urlsafe(32)
