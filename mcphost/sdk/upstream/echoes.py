"""Hiding a credential that an upstream repeats in what it sends.

The host searches only errors, and only for secrets that it has seen. This search is cheap enough for every reply.
"""

import base64
import contextlib
import re
from collections.abc import Collection, Iterable, Iterator

from mcphost.redaction import HIDDEN, SHORTEST_SECRET

_SHORTEST_MIXED = 6  # for a secret that is neither a word nor a number
_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|passw|credential|signature|\bsig\b", re.IGNORECASE)
_ORDINARY_NAME = re.compile(r"(?i:[-_]id|version)$|Id$")
_RANDOM_PART = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
_WORD = re.compile("[A-Za-z0-9]+")


class EchoFilter:
    """Replaces whole secrets, also where JSON or a URL has escaped their punctuation."""

    def __init__(self, secrets: Iterable[str]) -> None:
        kept = [each for each in sorted(set(secrets), key=len, reverse=True) if not _could_be_ordinary(each)]
        # No escaping changes a secret's longest word, so most replies are cleared by one search for that.
        self._secrets = [(max(_WORD.findall(each), key=len, default="").encode(), each) for each in kept]

    def hide(self, data: bytes) -> bytes:
        for word, secret in self._secrets:
            if word in data:
                data = re.sub(_pattern_of(secret), HIDDEN.encode(), data)
        return data


def credentials_among(sent: Iterable[tuple[str, str]], key_names: Collection[str] = ()) -> Iterator[str]:
    """Of headers and query parameters. A version or a tenant is left out, since hiding it would spoil good data.

    `key_names`, in lower case, are known to hold keys.
    """
    for name, value in sent:
        if name.lower() == "cookie":
            yield from credentials_among(re.findall(r"([^=;\s]+)=([^;]*)", value), key_names)
        elif name.lower() in key_names or (
            not _ORDINARY_NAME.search(name) and (_CREDENTIAL_NAME.search(name) or _RANDOM_PART.search(value))
        ):
            scheme, _, proof = value.strip().rpartition(" ")
            yield from (proof,) if name.lower().endswith("authorization") else (value, proof)
            yield from re.findall(r'(?<==)"?([^\s",=]+)', proof)  # as in `Token token="..."`
            if scheme.lower() == "basic":
                with contextlib.suppress(ValueError):
                    user, _, password = base64.b64decode(proof).decode().partition(":")
                    yield from (password, user) if _RANDOM_PART.search(user) else (password,)


def _could_be_ordinary(secret: str) -> bool:
    return len(secret) < (SHORTEST_SECRET if secret.isalpha() or secret.isdigit() else _SHORTEST_MIXED)


def _pattern_of(secret: str) -> bytes:
    padding = len(secret) - len(body := secret.rstrip("=") or secret)  # Base64 is whole without it.
    return ("".join(map(_spellings_of, body)) + f"{_spellings_of('=')}{{0,{padding}}}").encode()


def _spellings_of(character: str) -> str:
    if _WORD.match(character):
        return character
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode())
    plain = "[ +]" if character == " " else re.escape(character)
    # JSON within a JSON string has its backslashes doubled.
    return rf"(?:\\{{0,3}}{plain}|(?i:\\{{1,2}}u{ord(character):04x}|{in_url}))"
