"""Whether an item only restates its pin.

The SDK derives listings from type hints and docstrings, and a newer SDK may word them differently. A pin outlasts that
as long as agents are told nothing new, so that upgrading the host holds back no tool.
"""

import re
from typing import Any

_DROPPED_PROMISES = frozenset({"format", "pattern", "multipleOf", "uniqueItems"})


def restates(pinned: dict[str, Any], offered: dict[str, Any]) -> bool:
    docstring = " ".join(str(pinned.get("description", "")).split())

    def is_same(old: Any, new: Any, name: str, in_output: bool) -> bool:
        if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
            return all(is_same(*pair, name, in_output) for pair in zip(old, new, strict=True))
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return type(old) is type(new) and old == new
        # A keyword's value is no object, which tells it from a property that is called `format`.
        dropped = {key for key in old.keys() - new.keys() if key not in _DROPPED_PROMISES or isinstance(old[key], dict)}
        return (
            not (dropped if in_output else old.keys() - new.keys())
            and all(is_restated(key, new, str(new.get("name", name))) for key in new.keys() - old.keys())
            and all(is_same(old[key], new[key], key, in_output or key == "outputSchema") for key in old.keys() & new)
        )

    def is_restated(key: str, schema: dict[str, Any], name: str) -> bool:
        if key == "items" and isinstance(positions := schema.get("prefixItems"), list):
            choices = schema[key].get("anyOf") if isinstance(schema[key], dict) and len(schema[key]) == 1 else None
            return schema[key] in positions or (isinstance(choices, list) and all(map(positions.__contains__, choices)))
        if key != "description" or not isinstance(text := schema[key], str):
            return False
        # The docstring gives this text for this parameter, after at most a type.
        before, found, _ = docstring.rpartition(" ".join(text.split()) or "\0")
        return bool(found and re.search(rf"\b{re.escape(name)}\b[^:]*:[^:]*$", before[-200:]))

    return is_same(pinned, offered, "", False)
