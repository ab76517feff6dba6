"""Kinds of record are kept apart, each with its share of the room, so that a flood of one pushes out no other."""

from collections import Counter
from enum import IntEnum
from types import MappingProxyType

from mcphost.audit.records import AuditRecord

_ALIKE_IN_A_WRITE = 20


class Lane(IntEnum):
    """The numbers are stored. When an outage leaves too much waiting, the lowest is given up first."""

    STRANGERS = 0
    REFUSALS = 1
    CALLS = 2
    SIGN_INS = 3
    APPROVALS = 4
    CHANGES = 5


SHARES = MappingProxyType(
    {
        Lane.STRANGERS: 0.02,
        Lane.REFUSALS: 0.05,
        Lane.CALLS: 0.75,
        Lane.SIGN_INS: 0.06,
        Lane.APPROVALS: 0.06,
        Lane.CHANGES: 0.06,
    }
)
_LANES_BY_NOUN = MappingProxyType(
    {
        "call": Lane.CALLS,
        "task": Lane.CALLS,
        "request": Lane.REFUSALS,
        "sign_in": Lane.SIGN_INS,
        "account": Lane.SIGN_INS,
        "approval": Lane.APPROVALS,
    }
)
_REFUSED_CALLS = frozenset({"insufficient_scope", "unknown_item", "unknown_resource", "tool_limited", "overloaded"})


def lane_of(record: AuditRecord) -> Lane:
    if record.caller is None:
        return Lane.STRANGERS
    if record.action == "call" and record.outcome in _REFUSED_CALLS:
        return Lane.REFUSALS
    return _LANES_BY_NOUN.get(record.action.partition(".")[0], Lane.CHANGES)


def fold_floods(records: list[AuditRecord]) -> list[AuditRecord]:
    """Keep the first few of each caller's refusals of one kind, and count the rest in one record."""
    seen: Counter[tuple[str | None, ...]] = Counter()
    folded: dict[tuple[str | None, ...], AuditRecord] = {}
    kept = []
    for each in records:
        seen[kind := (each.caller, each.action, each.outcome)] += 1
        if seen[kind] <= _ALIKE_IN_A_WRITE:
            kept.append(each)
        elif (total := folded.setdefault(kind, each)) is not each:
            total.count += 1
            for name in ("address", "plugin", "subject", "method", "request_id", "trace_id", "arguments", "details"):
                if getattr(total, name) != getattr(each, name):  # It says only what is true of them all.
                    setattr(total, name, None)
    return [*kept, *folded.values()]
