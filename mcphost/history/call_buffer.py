"""Calls that have just ended. Counting them in batches costs a call less than counting each by itself."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping

from mcphost.hosting.catalog.items import Item
from mcphost.protocol.principal import Principal

CallGroup = tuple[Item, Principal | None, str]  # the last is the outcome
CallBatch = Mapping[CallGroup, list[float]]  # each call's seconds, the shortest first

_GATHER_SECONDS = 0.1


class CallBuffer:
    def __init__(self) -> None:
        self.readers: list[Callable[[CallBatch], None]] = []
        self.durations: defaultdict[CallGroup, list[float]] = defaultdict(self._begin_group)

    def _begin_group(self) -> list[float]:
        if not self.durations:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.flush)
        return []

    def flush(self) -> None:
        """Give the readers every call so far."""
        if batch := dict(self.durations):
            self.durations.clear()
            for seconds in batch.values():
                seconds.sort()
            for read in self.readers:
                read(batch)
