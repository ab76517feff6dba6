"""The bounded pool that sync handlers run in, shared among callers."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from mcphost.headroom import has_headroom

THREADS_FOR_ONE_CALLER = 40  # As many again are headroom for other callers.

Job = Callable[[], Any]


class ThreadPool:
    """`run_in_executor` wakes the loop for each result and costs more than the rest of a call; this gathers them."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Job, asyncio.Future[Any]]] = SimpleQueue()  # Each has a thread free for it.
        self._finished: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._delivery_is_due = False
        self._threads = 0
        self._running: dict[asyncio.Future[Any], str] = {}  # the caller of each job that has a thread
        self._waiting: dict[str, dict[asyncio.Future[Any], Job]] = {}  # each caller's other jobs, oldest first

    def run_now(self, job: Job, caller: str) -> asyncio.Future[Any] | None:
        """Start the job, unless the pool has no thread for `caller`."""
        if (used := len(self._running)) >= THREADS_FOR_ONE_CALLER and (
            caller in self._waiting
            or not has_headroom(THREADS_FOR_ONE_CALLER, used, list(self._running.values()).count(caller))
        ):
            return None
        if not self._threads:
            self._loop = asyncio.get_running_loop()  # The pool is made before the loop is.
        self._start(job, future := self._loop.create_future(), caller)
        return future

    def run_in_turn(self, job: Job, caller: str) -> asyncio.Future[Any]:
        """Start a job that `run_now` has refused, once the pool has a thread for `caller`."""
        self._waiting.setdefault(caller, {})[future := self._loop.create_future()] = job
        return future

    def cancel_if_waiting(self, future: asyncio.Future[Any], caller: str) -> None:
        if (jobs := self._waiting.get(caller)) and jobs.pop(future, None):
            future.cancel()
            if not jobs:
                del self._waiting[caller]

    def _start(self, job: Job, future: asyncio.Future[Any], caller: str) -> None:
        self._running[future] = caller
        if self._threads < len(self._running):
            self._threads += 1
            threading.Thread(target=self._work, name=f"handler-{self._threads}", daemon=True).start()
        self._jobs.put((job, future))

    def _start_waiting_jobs(self) -> None:
        """A free thread goes to the caller that has the fewest. Callers with as many take turns."""
        held = Counter(self._running.values())
        while self._waiting:
            caller = min(self._waiting, key=held.__getitem__)
            if not has_headroom(THREADS_FOR_ONE_CALLER, len(self._running), held[caller]):
                return
            jobs = self._waiting.pop(caller)
            job = jobs.pop(future := next(iter(jobs)))
            if jobs:
                self._waiting[caller] = jobs
            held[caller] += 1
            self._start(job, future, caller)

    def _work(self) -> None:
        while True:
            self._run_one(*self._jobs.get())

    def _run_one(self, job: Job, future: asyncio.Future[Any]) -> None:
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
            del self._running[future]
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
        if self._waiting:
            self._start_waiting_jobs()
