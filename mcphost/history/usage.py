"""Usage over time. Each step of each period is one stored record, which every host adds its own calls to."""

import asyncio
import copy
import heapq
import time

from mcphost.history.call_buffer import CallBatch, CallBuffer
from mcphost.history.periods import PERIODS, Busiest, PeriodName, UsageFigures, UsageReport
from mcphost.history.tally import MOST_RANKED, Ranking, Tally
from mcphost.store import Store, StoreError
from mcphost.store.expiring import Record

SAVE_SECONDS = 10
_MOST_UNSAVED_RANKED = 10 * MOST_RANKED
_MOST_SHOWN = 8


class UsageStep(Record, frozen=True):
    """Its owner is its period's name."""

    kind = "usage"

    tally: Tally


class Usage:
    def __init__(self, store: Store) -> None:
        self._records = store.records(UsageStep)
        self._calls = CallBuffer()
        self._minute, self._tally = 0, Tally()
        self._unsaved: dict[tuple[PeriodName, int], Tally] = {}
        self._saving = asyncio.Lock()

    def follow(self, calls: CallBuffer) -> None:
        self._calls = calls
        calls.readers.append(self.count)

    def count(self, batch: CallBatch, moment: float | None = None) -> None:
        """Count calls that ended at `moment`, or else now."""
        if (minute := PERIODS["hour"].start_of_step(moment or time.time())) != self._minute:
            self._set_aside()
            self._minute = minute
        self._tally.count(batch)
        self._tally.trim(_MOST_UNSAVED_RANKED)

    def _set_aside(self) -> None:
        tally, self._tally = self._tally, Tally()
        if tally.endings:
            for name, period in PERIODS.items():
                self._keep_unsaved(name, period.start_of_step(self._minute), tally)

    def _keep_unsaved(self, name: PeriodName, start: int, tally: Tally) -> None:
        kept = self._unsaved.setdefault((name, start), Tally())
        kept.absorb(tally)
        kept.trim(_MOST_UNSAVED_RANKED)
        # However long the store is down, no more waits than could still be shown.
        for old in [step for step in self._unsaved if _end_of(*step) <= time.time()]:
            del self._unsaved[old]

    async def keep_saved(self) -> None:
        while True:
            await asyncio.sleep(SAVE_SECONDS)
            await asyncio.shield(self.save())

    async def save(self) -> None:
        """What the store does not take now waits for the next time."""
        async with self._saving:
            self._calls.flush()
            self._set_aside()
            for step in list(self._unsaved):
                if tally := self._unsaved.pop(step, None):
                    try:
                        await self._add_to_stored(*step, tally)
                    except StoreError:
                        self._keep_unsaved(*step, tally)
                        return

    async def _add_to_stored(self, name: PeriodName, start: int, tally: Tally) -> None:
        key = f"{name}:{start}"
        while True:
            old = await self._records.get(key)
            both = copy.deepcopy(old.tally) if old else Tally()
            both.absorb(tally)
            both.trim()
            new = UsageStep(key=key, owner=name, expires=_end_of(name, start), tally=both)
            if await self._records.swap(key, old, new):
                return

    async def report(self, name: PeriodName) -> UsageReport:
        """Other hosts' calls show once they have saved them."""
        await asyncio.shield(self.save())
        stored = {step.key: step.tally for step in await self._records.list(name)}
        period = PERIODS[name]
        last = period.start_of_step(time.time())
        starts = [last - ago * period.step_seconds for ago in reversed(range(period.steps))]
        tallies = [stored.get(f"{name}:{start}", Tally()) for start in starts]
        total = Tally()
        for tally in tallies:
            total.absorb(tally)
            await asyncio.sleep(0)
        return UsageReport(
            step_seconds=period.step_seconds,
            total=_figures(starts[0], total),
            steps=list(map(_figures, starts, tallies)),
            items=_busiest(total.items),
            callers=_busiest(total.callers),
        )


def _end_of(name: PeriodName, start: int) -> int:
    """When a step is no longer part of its period."""
    return start + PERIODS[name].step_seconds * PERIODS[name].steps


def _figures(start: int, tally: Tally) -> UsageFigures:
    return UsageFigures(
        start=start,
        calls=sum(tally.endings.values()),
        failed=tally.endings.get("failed", 0),
        tool_errors=tally.endings.get("tool_error", 0),
        refused=tally.endings.get("refused", 0),
        median_seconds=tally.seconds_at(0.5),
        p95_seconds=tally.seconds_at(0.95),
    )


def _busiest(ranking: Ranking) -> list[Busiest]:
    top = heapq.nlargest(_MOST_SHOWN, ranking.shares.items(), key=lambda each: each[1].calls)
    return [Busiest(key, share.label, share.calls, share.errors) for key, share in top]
