"""Which tasks are at work in a plugin. The rest wait in the host, so tasks never take all of its threads or calls."""

import asyncio
from collections import Counter

from mcphost.headroom import has_headroom


class TaskTurns:
    """Those of one plugin."""

    def __init__(self) -> None:
        self._held: Counter[str] = Counter()  # by caller
        self._freed = asyncio.Event()

    async def take(self, caller: str, limit: int) -> None:
        while not has_headroom(limit, self._held.total(), self._held[caller]):
            await self._freed.wait()
        self._held[caller] += 1

    def give_back(self, caller: str) -> None:
        self._held -= Counter([caller])
        self._freed.set()
        self._freed.clear()
