"""The requests that are being answered. One sweep looks after all, since a timer for each would slow every call."""

import asyncio
from collections.abc import Awaitable
from typing import Protocol

_SWEEP_SECONDS = 0.5


class OpenRequest(Protocol):
    def keep_alive_and_recheck(self) -> Awaitable[None] | None:
        """Break a long silence, which proxies would cut. An open stream returns the check of its credential."""

    def cancel(self) -> None: ...


class OpenRequests:
    def __init__(self) -> None:
        self._requests: dict[OpenRequest, None] = {}
        self._sweeper: asyncio.Task[None] | None = None
        self._all_ended: asyncio.Event | None = None  # made when somebody waits for it

    def __len__(self) -> int:
        return len(self._requests)

    def add(self, request: OpenRequest) -> None:
        self._requests[request] = None
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = asyncio.create_task(self._sweep())

    def remove(self, request: OpenRequest) -> None:
        del self._requests[request]
        if self._all_ended is not None and not self._requests:
            self._all_ended.set()

    def cancel(self) -> None:
        for request in self._requests:
            request.cancel()

    async def wait(self) -> None:
        if self._requests:
            self._all_ended = asyncio.Event()
            await self._all_ended.wait()

    async def _sweep(self) -> None:
        while self._requests:
            await asyncio.sleep(_SWEEP_SECONDS)
            await asyncio.gather(*filter(None, [request.keep_alive_and_recheck() for request in self._requests]))
