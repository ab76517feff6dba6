"""A total that callers share, such as memory or open streams."""

import asyncio
import weakref
from collections.abc import Callable


class Budget:
    """A caller gets more only while it holds less than is left. So it gets about half, and never locks others out."""

    def __init__(self, total: Callable[[], int]) -> None:
        self._total = total
        self._used = 0
        self._held: dict[str, int] = {}
        self._freed = asyncio.Event()
        self._queues: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def try_take(self, owner: str, amount: int) -> bool:
        held = self._held.get(owner, 0) + amount
        if held > self._total() - self._used:
            return False
        self._held[owner] = held
        self._used += amount
        return True

    async def take(self, owner: str, amount: int) -> None:
        """Wait for room, behind the same owner's earlier requests."""
        queue = self._queues.setdefault(owner, asyncio.Lock())
        async with queue:
            while not self.try_take(owner, amount):
                await self._freed.wait()

    def give_back(self, owner: str, amount: int) -> None:
        self._used -= amount
        if held := self._held.pop(owner, 0) - amount:
            self._held[owner] = held
        self._freed.set()
        self._freed.clear()
