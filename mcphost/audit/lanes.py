"""Kinds of record are kept apart, each with its share of the room, so that a flood of one pushes out no other."""

from collections import Counter
from enum import IntEnum
from types import MappingProxyType

from mcphost.audit.records import AuditRecord

_ALIKE_IN_A_WRITE = 20
_FOLDED_FIELDS = tuple(set(AuditRecord.__struct_fields__) - {"time", "count"})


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
# By a whole action, or else by its noun. Whatever a caller can repeat at will goes with calls.
_LANES = MappingProxyType(
    {
        "call": Lane.CALLS,
        "task": Lane.CALLS,
        "access_token": Lane.CALLS,
        "approval.requested": Lane.CALLS,
        "approval.withdrawn": Lane.CALLS,
        "approval.expired": Lane.CALLS,
        "approval": Lane.APPROVALS,
        "sign_in": Lane.SIGN_INS,
        "account": Lane.SIGN_INS,
    }
)


def lane_of(event: AuditRecord) -> Lane:
    if event.caller is None:
        return Lane.STRANGERS
    return _LANES.get(event.action) or _LANES.get(event.action.partition(".")[0], Lane.CHANGES)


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
            for name in _FOLDED_FIELDS:
                if getattr(total, name) != getattr(each, name):  # It says only what is true of them all.
                    setattr(total, name, None)
    return [*kept, *folded.values()]
