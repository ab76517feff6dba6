"""Counts of calls that can be added together, and whose size does not grow with the calls, tools or callers."""

from bisect import bisect_right
from itertools import chain, pairwise

from msgspec import Struct, field

from mcphost.history.call_buffer import CallBatch
from mcphost.history.clipping import clip

MOST_RANKED = 50
_MOST_NAME_BYTES = 300
# Stored tallies name these by position. Each is 19% above the last, from 0.1 ms to about three hours.
_LATENCY_BOUNDS = [0.0001 * 2 ** (step / 4) for step in range(108)]
# Every other outcome is a refusal, which no plugin worked on.
_ENDINGS = {
    "ok": "ok",
    "cancelled": "ok",
    "awaiting_approval": "held",
    "tool_error": "tool_error",
    "declined": "tool_error",
    "failed": "failed",
}


class Share(Struct, array_like=True):
    """The calls of one item or one caller."""

    label: str  # an item's noun, or a caller's name
    calls: int = 0
    errors: int = 0
    missed: int = 0  # the most calls that it may have had while it was not ranked


class Ranking(Struct):
    """The busiest, by the Space-Saving method: a latecomer is credited with what it may have missed, so it gets in."""

    shares: dict[str, Share] = {}
    cutoff: int = 0

    def add(self, key: str, label: str, calls: int, errors: int) -> None:
        if (share := self.shares.get(key)) is None:
            new = Share(clip(label, _MOST_NAME_BYTES), missed=self.cutoff)
            share = self.shares.setdefault(clip(key, _MOST_NAME_BYTES), new)
        share.calls += calls
        share.errors += errors

    def absorb(self, other: "Ranking") -> None:
        for key, share in other.shares.items():
            self.add(key, share.label, share.calls, share.errors)

    def trim(self, most: int = MOST_RANKED) -> None:
        if len(self.shares) > most:
            ranked = sorted(self.shares.items(), key=lambda each: -each[1].calls - each[1].missed)
            first_out = ranked[most][1]
            self.shares, self.cutoff = dict(ranked[:most]), first_out.calls + first_out.missed


class Tally(Struct):
    endings: dict[str, int] = {}  # ok, held, tool_error, failed and refused
    latencies: dict[int, int] = {}  # by position in _LATENCY_BOUNDS; refused calls have none
    items: Ranking = field(default_factory=Ranking)  # by PLUGIN/NAME
    callers: Ranking = field(default_factory=Ranking)  # by id

    def count(self, batch: CallBatch) -> None:
        served = []
        for (item, principal, outcome), seconds in batch.items():
            ending, calls = _ENDINGS.get(outcome, "refused"), len(seconds)
            errors = 0 if ending in ("ok", "held") else calls
            self.endings[ending] = self.endings.get(ending, 0) + calls
            self.items.add(f"{item.plugin}/{item.key}", item.kind.noun, calls, errors)
            if principal:
                self.callers.add(principal.id, principal.name, calls, errors)
            if ending not in ("refused", "held"):
                served.append(seconds)
        self._count_latencies(sorted(chain.from_iterable(served)))

    def _count_latencies(self, seconds: list[float]) -> None:
        ends = [0, *(bisect_right(seconds, bound) for bound in _LATENCY_BOUNDS[:-1]), len(seconds)]
        for step, (start, end) in enumerate(pairwise(ends)):
            if end > start:
                self.latencies[step] = self.latencies.get(step, 0) + end - start

    def absorb(self, other: "Tally") -> None:
        for ending, calls in other.endings.items():
            self.endings[ending] = self.endings.get(ending, 0) + calls
        for step, calls in other.latencies.items():
            self.latencies[step] = self.latencies.get(step, 0) + calls
        self.items.absorb(other.items)
        self.callers.absorb(other.callers)

    def trim(self, most: int = MOST_RANKED) -> None:
        self.items.trim(most)
        self.callers.trim(most)

    def seconds_at(self, fraction: float) -> float | None:
        """The time within which that fraction of the served calls ended, to within a tenth."""
        wanted = fraction * sum(self.latencies.values())
        for step, calls in sorted(self.latencies.items()):
            if (wanted := wanted - calls) <= 0:
                return float(_LATENCY_BOUNDS[step] / 2 ** (1 / 8))
        return None
