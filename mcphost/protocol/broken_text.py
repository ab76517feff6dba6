"""JSON whose strings are not Unicode: bytes of another encoding, or half of a surrogate pair."""

import re

_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F][0-9a-fA-F]{2})"
)


def with_valid_utf8(text: bytes) -> bytes:
    return text.decode(errors="replace").encode()


def without_lone_surrogates(text: bytes) -> bytes:
    """JavaScript writes one when a string is cut through an emoji. Each becomes U+FFFD."""
    # Once escaped backslashes are spelt another way, every backslash that is left begins an escape.
    return _LONE_SURROGATE.sub(rb"\\ufffd", text.replace(b"\\\\", b"\\u005c"))
