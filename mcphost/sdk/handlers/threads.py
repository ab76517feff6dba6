"""The bounded pool that sync handlers run in."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

MAX_THREADS = 40


class ThreadPool:
    """`run_in_executor` wakes the loop for each result and costs more than the rest of a call; this gathers them."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]] = SimpleQueue()
        self._finished: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._delivery_is_due = False
        self._threads = 0
        self._unfinished = 0

    def run(self, job: Callable[[], Any]) -> asyncio.Future[Any]:
        if not self._threads:
            self._loop = asyncio.get_running_loop()  # The pool is made before the loop is.
        future = self._loop.create_future()
        self._unfinished += 1
        if self._threads < min(self._unfinished, MAX_THREADS):
            self._threads += 1
            threading.Thread(target=self._work, name=f"handler-{self._threads}", daemon=True).start()
        self._jobs.put((job, future))
        return future

    def _work(self) -> None:
        while True:
            self._run_one(*self._jobs.get())

    def _run_one(self, job: Callable[[], Any], future: asyncio.Future[Any]) -> None:
        try:
            self._finished.append((future, job(), None))
        except BaseException as error:
            self._finished.append((future, None, error))
        if not self._delivery_is_due:
            self._delivery_is_due = True
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._delivery_is_due = False
        while self._finished:
            future, value, error = self._finished.popleft()
            self._unfinished -= 1
            if future.cancelled():
                continue
            if error is None:
                future.set_result(value)
            elif isinstance(error, StopIteration):  # A future refuses to carry this exception.
                wrapped = RuntimeError("the handler raised StopIteration")
                wrapped.__cause__ = error
                future.set_exception(wrapped)
            else:
                future.set_exception(error)
