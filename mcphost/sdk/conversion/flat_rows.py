"""Writing a list of flat rows, which msgspec checks against the declared fields.

For 1,000 rows that takes a fraction of the time of the general way, which takes any value that this one passes over.
"""

import operator
import sys
from functools import reduce
from typing import Annotated, Any

import msgspec

_FINITE_FLOAT = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class FlatRows:
    def __init__(self, row_class: type, columns: dict[str, set[type]]) -> None:
        """`columns` has each field's types, in the order of the fields. Raises ValueError for a name with a quote."""
        self._row_class = row_class
        fields = [(f"m{n}", _union(kinds), msgspec.field(name=name)) for n, (name, kinds) in enumerate(columns.items())]
        row = msgspec.defstruct("Row", fields, forbid_unknown_fields=True, gc=False)
        self._declared = list[row]  # type: ignore[valid-type]

    def to_json(self, rows: Any) -> bytes | None:
        """None unless every row has just the declared fields, and each value has a declared type."""
        if type(rows) is not list or (classes := set(map(type, rows))) not in ({dict}, {self._row_class}):
            return None
        try:
            converted = msgspec.convert(rows if classes == {dict} else list(map(vars, rows)), self._declared)
            # Dicts that stand in for models are written as they are, as the general way does.
            return msgspec.json.encode(converted if classes == {self._row_class} else rows)
        except (TypeError, ValueError):  # The general way has the better error.
            return None


def _union(kinds: set[type]) -> Any:
    return reduce(operator.or_, (_FINITE_FLOAT if kind is float else kind for kind in kinds))
