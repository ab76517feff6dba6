"""What both engines share: the job, its failures, and rows as exact JSON."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

MEMORY_BYTES = 512 * 2**20  # of one query's process
OUT_OF_MEMORY = "The query needs too much memory. Select fewer or shorter values."

_LARGEST_EXACT_IN_JAVASCRIPT = 2**53 - 1


class Failed(Exception):
    """The query failed. The text is for the caller."""


class Unavailable(Exception):
    """The database cannot be used. `private` may name hosts, users and paths, so it is for the operator alone."""

    def __init__(self, private: str, public: str = "The database is unavailable. The server's log says why.") -> None:
        self.private = private
        self.public = public


def too_slow(seconds: float) -> str:
    return f"The query ran past the time limit of {seconds:g} seconds. Filter or simplify it."


class Job(NamedTuple):
    engine: str
    location: str
    query: str
    parameters: list[Any]
    max_rows: int
    max_bytes: int
    max_seconds: float

    def bound_values(self) -> list[Any]:
        return [bytes.fromhex(value["hex"]) if isinstance(value, dict) else value for value in self.parameters]

    def table(self, columns: Iterable[tuple[str, str | None]], rows: Iterable[Sequence[Any]]) -> dict[str, Any]:
        """As many whole rows as the limits allow. No value is ever cut."""
        kept: list[list[Any]] = []
        room, note = self.max_bytes, None
        for row in rows:
            if len(kept) == self.max_rows:
                note = f"There are more than {self.max_rows} rows. Aggregate, or page with ORDER BY and OFFSET."
                break
            exact = list(map(_exact, row))
            room -= len(json.dumps(exact, ensure_ascii=False).encode())
            if room < 0:
                note = f"The next row would pass {self.max_bytes} bytes. Select fewer columns, or use substr()."
                break
            kept.append(exact)
        described = [{"name": name, "type": kind} for name, kind in columns]
        return {"columns": described, "rows": kept, "truncated": note is not None, "note": note}


def _exact(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, int) and abs(value) > _LARGEST_EXACT_IN_JAVASCRIPT:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value
