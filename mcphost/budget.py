"""A total that callers share, such as memory or open streams."""

import asyncio
import weakref
from collections.abc import Callable

_LONGEST_QUEUE = 64  # for one owner, since a request that waits holds a little too


class _Queue(asyncio.Lock):
    length = 0


class Budget:
    """A caller gets more only while it holds less than is left. So it gets about half, and never locks others out."""

    def __init__(self, total: Callable[[], int]) -> None:
        self._total = total
        self._used = 0
        self._held: dict[str, int] = {}
        self._freed = asyncio.Event()
        self._queues: weakref.WeakValueDictionary[str, _Queue] = weakref.WeakValueDictionary()

    def try_take(self, owner: str, amount: int) -> bool:
        held = self._held.get(owner, 0) + amount
        if held > self._total() - self._used:
            return False
        self._held[owner] = held
        self._used += amount
        return True

    async def take(self, owner: str, amount: int, seconds: float) -> bool:
        """Wait up to `seconds` for room, behind the same owner's earlier requests."""
        queue = self._queues.setdefault(owner, _Queue())
        if not queue.length and self.try_take(owner, amount):
            return True
        if not seconds or queue.length >= _LONGEST_QUEUE:
            return False
        queue.length += 1
        try:
            async with asyncio.timeout(seconds), queue:
                while not self.try_take(owner, amount):
                    await self._freed.wait()
        except TimeoutError:
            return False
        finally:
            queue.length -= 1
        return True

    def give_back(self, owner: str, amount: int) -> None:
        self._used -= amount
        if held := self._held.pop(owner, 0) - amount:
            self._held[owner] = held
        self._freed.set()
        self._freed.clear()
