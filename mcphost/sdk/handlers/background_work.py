"""Running a plugin's background functions, and restarting one that fails."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable

from mcphost.sdk.context import SharedState

FIRST_SECONDS, MAX_SECONDS = 0.5, 60


async def keep_running(function: Callable[..., Awaitable[object]], shared: SharedState) -> None:
    """Until `function` returns or this is cancelled. Each failure is reported, and doubles the next wait."""
    arguments = (shared.setup, shared.lifespan)[: len(inspect.signature(function).parameters)]
    task, delay = asyncio.current_task(), FIRST_SECONDS
    assert task is not None
    while True:
        began = time.monotonic()
        try:
            await function(*arguments)
            return
        except BaseException as error:  # sys.exit() is a failure too, and so is a cancellation that nobody asked for.
            if not (task.cancelling() and isinstance(error, asyncio.CancelledError)):
                task.get_loop().call_exception_handler({"message": "background work failed", "exception": error})
        if task.cancelling():
            return
        if time.monotonic() - began > MAX_SECONDS:
            delay = FIRST_SECONDS
        await asyncio.sleep(delay)
        delay = min(2 * delay, MAX_SECONDS)
