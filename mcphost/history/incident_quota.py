"""Which incidents go when there are too many: those of whoever has the most, so that a flood pushes out only itself."""

from collections import Counter, deque
from collections.abc import Iterable

from msgspec import Struct


class IncidentEntry(Struct, frozen=True, array_like=True):
    time: float
    id: str
    plugin: str  # empty for the host's own
    caller: str  # empty if no call led to it


class IncidentQuota:
    def __init__(self, most: int, entries: Iterable[IncidentEntry] = ()) -> None:
        self._room = most
        self._queues: dict[str, dict[str, deque[IncidentEntry]]] = {}  # by plugin, then caller
        self._by_plugin: Counter[str] = Counter()
        self._by_caller: Counter[str] = Counter()
        for entry in entries:
            self.add(entry)

    def add(self, entry: IncidentEntry) -> None:
        """Add the oldest first."""
        self._queues.setdefault(entry.plugin, {}).setdefault(entry.caller, deque()).append(entry)
        self._room -= 1
        self._by_plugin[entry.plugin] += 1
        if entry.caller:
            self._by_caller[entry.caller] += 1

    def remove_excess(self) -> list[IncidentEntry]:
        return [self._remove_oldest(*self._greediest()) for _ in range(-self._room)]

    def _greediest(self) -> tuple[str, str]:
        [(plugin, of_plugin)] = self._by_plugin.most_common(1)
        for caller, of_caller in self._by_caller.most_common(1):
            if of_caller > of_plugin:
                queues = [each[caller] for each in self._queues.values() if caller in each]
                return max(queues, key=lambda queue: (len(queue), -queue[0].time))[0].plugin, caller
        return plugin, max(self._queues[plugin].values(), key=len)[0].caller

    def _remove_oldest(self, plugin: str, caller: str) -> IncidentEntry:
        entry = self._queues[plugin][caller].popleft()
        if not self._queues[plugin][caller]:
            del self._queues[plugin][caller]
        self._room += 1
        self._by_plugin[plugin] -= 1
        self._by_caller[caller] -= 1
        if self._by_caller[caller] <= 0:
            del self._by_caller[caller]
        return entry
