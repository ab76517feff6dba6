"""How deep and how large a decoded JSON value is.

`gc.get_referents` gives the members of a whole level of lists and dicts in one C call. For 1,000 small rows that takes
0.04 ms, against 0.4 ms for a walk in Python and 0.24 ms to parse them. It is a CPython debugging aid, so it
is used nowhere else, and tests/protocol/test_json_size.py holds it to a plain walk.
"""

import gc
from typing import Any

MAX_DEPTH = 100


def is_too_deep(value: Any) -> bool:
    level = [value]
    return all(level := gc.get_referents(*level) for _ in range(MAX_DEPTH))


def has_more_members_than(limit: int, value: Any) -> bool:
    level, members = [value], 0
    while level and members <= limit:
        members += len(level := gc.get_referents(*level))
    return members > limit
