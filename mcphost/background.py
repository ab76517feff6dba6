"""Tasks that nobody awaits at once."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class TaskSet(set[asyncio.Task[Any]]):
    """The tasks that are still running. The event loop alone would not keep them from being collected."""

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.add(task := asyncio.get_running_loop().create_task(work))
        task.add_done_callback(self.discard)
        return task

    def cancel(self) -> None:
        for task in self:
            task.cancel()

    async def wait(self, seconds: float | None = None) -> None:
        """Wait for those that are running now. This neither cancels them nor raises their errors."""
        if self:
            await asyncio.wait(self, timeout=seconds)
