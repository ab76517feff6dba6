"""Turns for the checks of manifests that need a worker.

Many plugins' manifests arrive together. More workers than cores would finish no sooner, and each takes time to start
and about 25 MB.
"""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator

TURN_SECONDS = 1


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class CheckTurns:
    def __init__(self) -> None:
        self._free = asyncio.Semaphore(cores())

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """A check that outlasts its turn goes on beside the next, so a costly one delays others by a turn at most."""
        await self._free.acquire()
        with contextlib.ExitStack() as ending:  # Its callbacks run once, whichever end comes first.
            ending.callback(self._free.release)
            ending.callback(asyncio.get_running_loop().call_later(TURN_SECONDS, ending.close).cancel)
            yield
