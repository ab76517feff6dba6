"""Rolling rate windows in memory."""

from array import array
from collections.abc import Sequence

from mcphost.store.records import EXACT_ENTRIES, TICK_SECONDS, WINDOW_SECONDS, Window

MOST_KEYS = 100_000


class _Hits:
    """Hits that have left are dropped only when that matters, so `total` may be too high until `expire`."""

    __slots__ = ("entries", "pressure", "tick_ends", "total")

    def __init__(self) -> None:
        self.entries = array("d")  # pairs of (when hits leave, how many); a sixth of a deque's size
        self.total = 0.0
        self.pressure = 0.0  # the share of its limit in use; above 1 if it was last refused
        self.tick_ends = 0.0  # Hits that leave before this join the last entry.

    def expire(self, now: float) -> None:
        entries, end = self.entries, 0
        while end < len(entries) and entries[end] <= now:
            self.total -= entries[end + 1]
            end += 2
        del entries[:end]

    def wait(self, limit: int, now: float) -> float:
        """The seconds until there is room for a hit."""
        self.expire(now)
        if self.total < limit:
            return 0
        self.pressure = 2
        index, left = 0, self.total - self.entries[1]
        while left >= limit:
            index += 2
            left -= self.entries[index + 1]
        return self.entries[index] - now

    def add(self, leaves: float, limit: int) -> None:
        entries = self.entries
        self.total += 1
        if leaves < self.tick_ends:
            entries[-2] = leaves
            entries[-1] += 1
            return
        if entries and entries[0] <= leaves - WINDOW_SECONDS:
            self.expire(leaves - WINDOW_SECONDS)
        if len(entries) >= 2 * EXACT_ENTRIES:
            self.tick_ends = entries[-2] + TICK_SECONDS
        entries.append(leaves)
        entries.append(1)
        self.pressure = self.total / limit


class RateWindows:
    def __init__(self, most_keys: int = MOST_KEYS) -> None:
        self._hits: dict[str, _Hits] = {}
        self._most_keys = most_keys

    def __len__(self) -> int:
        return len(self._hits)

    def admit(self, windows: Sequence[Window], now: float) -> float:
        wait, known = 0.0, self._hits
        for key, limit in windows:
            if key in known and known[key].total >= limit:
                wait = max(wait, known[key].wait(limit, now))
        if not wait:
            leaves = now + WINDOW_SECONDS
            for key, limit in windows:
                (self._hits.get(key) or self._open(key, now)).add(leaves, limit)
        return wait

    def drop_idle(self, now: float) -> None:
        self._hits = {key: hits for key, hits in self._hits.items() if hits.total and hits.entries[-2] > now}

    def _open(self, key: str, now: float) -> _Hits:
        if len(self._hits) >= self._most_keys:
            self._make_room(now)
        hits = self._hits[key] = _Hits()
        return hits

    def _make_room(self, now: float) -> None:
        """Drop the quarter of keys furthest from their limit, newest first, so a flood of keys evicts only its own."""
        self.drop_idle(now)
        ranked = sorted(self._hits, key=lambda key: -self._hits[key].pressure)
        for key in ranked[self._most_keys * 3 // 4 :]:
            del self._hits[key]
