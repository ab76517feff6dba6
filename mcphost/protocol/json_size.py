"""How deep and how large a JSON value is.

`gc.get_referents` gives the members of a whole level of lists and dicts in one C call. For 1,000 small rows that takes
0.04 ms, against 0.4 ms for a walk in Python and 0.24 ms to parse them. It is a CPython debugging aid, so it
is used nowhere else, and tests/protocol/test_json_size.py holds it to a plain walk.
"""

import gc
from typing import Any

from msgspec import Raw

MAX_DEPTH = 100
_DIGITS_OF_ONE_VALUE = 32
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b",[{"))


def is_too_deep(value: Any) -> bool:
    level = [value]
    return all(level := gc.get_referents(*level) for _ in range(MAX_DEPTH))


def has_more_members_than(limit: int, value: Any) -> bool:
    level, members = [value], 0
    while level and members <= limit:
        members += len(level := gc.get_referents(*level))
    return members > limit


def count_values(text: bytes | Raw, limit: int) -> int:
    """About how many values JSON `text` holds, without decoding it. Past `limit` the count may stop.

    Decoding costs time and memory for each value, not for each byte. The count is never too low, and commas and
    brackets inside strings are left out of it whenever they would take it past `limit`.
    """
    text = bytes(text)
    if (count := count_marks(text)) <= limit and not may_hold_long_numbers(text):
        return count
    pieces = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * limit)
    outside_strings = b"".join(pieces[::2])
    digits = len(outside_strings) - len(outside_strings.translate(None, b"0123456789"))
    return count_marks(outside_strings) + digits // _DIGITS_OF_ONE_VALUE


def may_hold_long_numbers(text: bytes) -> bool:
    """Converting a number takes quadratic time. One of a few hundred digits shows in a sample of the bytes."""
    return b"0" * 8 in text[::_DIGITS_OF_ONE_VALUE].translate(_DIGITS_TO_ZERO)


def count_marks(text: bytes) -> int:
    """An upper bound on the values in JSON `text`: all but the outermost follow a comma or an opening bracket."""
    return 1 + len(text.translate(None, _ALL_BUT_MARKS))


def has_few_brackets(text: bytes) -> bool:
    """True of most prose and of all base64. It takes a twentieth of the time of counting."""
    for bracket in b"[{":
        position = -1
        if all((position := text.find(bracket, position + 1)) >= 0 for _ in range(200)):
            return False
    return True
