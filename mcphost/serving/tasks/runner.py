"""The tasks that this host runs, from the record that is stored before the acknowledgement to the one end.

Only the host that made a task ever sends its call, and only once. It holds a lease meanwhile. If the lease lapses, the
task has failed: whoever next reads it says so, and a host that cannot renew a lease stops the call.
"""

import asyncio
import copy
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from mcphost.background import TaskSet
from mcphost.budget import Budget
from mcphost.hosting.errors import NoAnswer, TimedOut
from mcphost.hosting.fleet import Fleet
from mcphost.protocol.errors import Fault, Refusal, cancelled, masked, unavailable
from mcphost.protocol.revisions import Dialect
from mcphost.serving.call_audit import actor_in
from mcphost.serving.exchange import Exchange
from mcphost.serving.item_call import ItemCall
from mcphost.serving.outcomes import Outcomes
from mcphost.serving.progress import CallReports
from mcphost.serving.tasks.book import LOST, TaskBook, new_task_id
from mcphost.serving.tasks.records import Ending, StoredTask
from mcphost.serving.tasks.running import RunningTask
from mcphost.serving.tasks.turns import TaskTurns
from mcphost.store import StoreError
from mcphost.store.notices import TaskChanged

T = TypeVar("T")
Work = Callable[[Exchange], Coroutine[Any, Any, Any]]  # It makes the call, and gives the tool's result.

_ARGUMENT_BYTES = 256 * 2**20  # of all running tasks
_RENEWAL_SECONDS = 1  # at most, between looks at the leases. All the progress made meanwhile is one write.
_RETRY_SECONDS = 0.25
_DRAINING_SHARE = 0.8  # The rest of a stopping host's time is for plugins to clean up.
_LAST_WRITES_SECONDS = 2

_HOST_STOPPED = Ending.interrupted("The host that ran this task was stopped")
_ACCESS_ENDED = Ending("cancelled", "Its caller may no longer use the tool")
_PROCESS_ENDED = "The plugin's process ended before the task did. Some of the task may have run"


class TaskRunner:
    def __init__(
        self, book: TaskBook, fleet: Fleet, outcomes: Outcomes, readmit: Callable[[Exchange], Awaitable[None]]
    ) -> None:
        """`readmit` raises Refusal if a request's caller may no longer use its item."""
        self.book = book
        self._fleet = fleet
        self._outcomes = outcomes
        self._readmit = readmit
        self._running: dict[str, RunningTask] = {}
        book.running_here = self._running
        self._turns: defaultdict[str, TaskTurns] = defaultdict(TaskTurns)  # by plugin
        self._arguments = Budget(lambda: _ARGUMENT_BYTES)
        self._runs = TaskSet()
        self._renewing: asyncio.Task[None] | None = None
        self._is_stopping = False

    async def start(self, exchange: Exchange, call: ItemCall, work: Work, message: str | None) -> StoredTask:
        """Store a task for a call that has been admitted, and begin it. Raises Refusal or StoreError."""
        caller, size = exchange.caller.id, min(call.size, _ARGUMENT_BYTES // 4)
        if self._is_stopping:
            raise unavailable()
        if not self._arguments.try_take(caller, size):
            raise Refusal(Fault.OVERLOADED, "The arguments of running tasks hold too much memory", retry_after=5)
        try:
            task = self._task_for(exchange, call, message)
            await self.book.add(task.stored, task.lease, actor_in(exchange))
        except BaseException:
            self._arguments.give_back(caller, size)
            raise
        exchange.item = None  # The call is logged and counted when the task ends, and this request is not a second one.
        self._running[task.id] = task
        self._runs.start(self._run(task, work)).add_done_callback(lambda _: self._arguments.give_back(caller, size))
        if self._renewing is None or self._renewing.done():
            self._renewing = asyncio.create_task(self._keep_leases())
        return task.stored

    def _task_for(self, exchange: Exchange, call: ItemCall, message: str | None) -> RunningTask:
        """The call is turned from its request to the task, which gets a copy of the exchange to end later."""
        tool, caller, now = call.item, exchange.caller, time.time()
        stored = StoredTask(
            key=new_task_id(),
            owner=caller.id,
            expires=self.book.expiry(),
            caller_name=caller.name,
            plugin=tool.plugin,
            tool=tool.key,
            facts=tool.facts,
            request_id=exchange.request_id,
            created=now,
            updated=now,
            progress=message,
        )
        own = copy.copy(exchange)
        task = RunningTask(stored, own, self.book, self._turns[tool.plugin], self._turns_in(tool.plugin))
        own.outlet, own.log_level, own.task_id = task, None, stored.key
        call.task, call.exchange, call.ask, call.is_stateless = task, own, task.ask, False
        call.observer = CallReports(self._fleet.secrets, call.redactor, own, tool.plugin, task.id).pass_on
        call.log_level, call.wants_progress = None, True
        if exchange.trace:
            own.trace = exchange.trace.for_task(task.id)
            own.trace.pass_to(own, call)
        return task

    def _turns_in(self, plugin: str) -> int:
        """With the headroom for other callers' tasks, that is still at most half of the calls that it takes."""
        if (supervisor := self._fleet.supervisors.get(plugin)) is None:
            return 1
        settings = supervisor.spec.config
        return min(self.book.config.running_per_process, max(1, settings.max_pending // 2)) * settings.processes

    def hear(self, notice: TaskChanged) -> None:
        if task := self._running.get(notice.task):
            task.needs_review.set()

    @asynccontextmanager
    async def kept(self, seconds_to_stop: Callable[[], float]) -> AsyncIterator[None]:
        """For the life of a host."""
        searching = asyncio.create_task(self._end_lost_tasks())
        try:
            yield
        finally:
            searching.cancel()
            await self._stop(seconds_to_stop())

    async def _end_lost_tasks(self) -> None:
        """This host may replace one that has died. Its tasks reach the audit trail even if nobody asks after them."""
        await asyncio.sleep(self.book.config.lease_seconds + _RENEWAL_SECONDS)
        with suppress(StoreError):
            await self.book.list()

    async def _stop(self, seconds: float) -> None:
        """Tasks that are at work get most of `seconds` to finish. The others fail, and their callers are told why."""
        self._is_stopping = True
        for task in self._running.values():
            if not task.is_at_work:
                task.stop(_HOST_STOPPED)
        await self._runs.wait(_DRAINING_SHARE * seconds)
        for task in self._running.values():
            task.stop(_HOST_STOPPED)
        await self._runs.wait(_LAST_WRITES_SECONDS)
        self._runs.cancel()
        if self._renewing:
            self._renewing.cancel()

    # One task.

    async def _run(self, task: RunningTask, work: Work) -> None:
        calling = asyncio.create_task(work(task.exchange))
        calling.add_done_callback(lambda _: task.needs_review.set())
        calling.add_done_callback(lambda _: task.end_turn())
        try:
            await self._watch(task, calling)
            if calling.cancel():
                await asyncio.wait([calling])
            ending = await self._ending_of(task, calling)
            await self._persist(lambda: self.book.end(task.id, ending))
        except StoreError:
            pass  # Its lease lapses, which ends it.
        finally:
            calling.cancel()
            task.exchange.outlet = None
            del self._running[task.id]
        with suppress(StoreError):
            await self.book.release(task.id)

    async def _watch(self, task: RunningTask, calling: asyncio.Task[Any]) -> None:
        """Until the call has ended, or must be stopped."""
        while not (calling.done() or task.stopped_by):
            with suppress(TimeoutError):
                async with asyncio.timeout(self.book.config.lease_seconds / 3):
                    await task.needs_review.wait()
            task.needs_review.clear()
            if not (calling.done() or task.stopped_by):
                with suppress(StoreError):  # The lease decides how long an outage may last.
                    await self._review(task)

    async def _review(self, task: RunningTask) -> None:
        may_begin = task.has_turn
        try:
            await self._readmit(task.exchange)
        except Refusal:
            task.stop(_ACCESS_ENDED)
            return
        stored = await self.book.review(task.id, may_begin=may_begin)
        if stored is None or stored.ending:
            task.stop((stored and stored.ending) or LOST)
        else:
            task.go_on(stored)

    async def _ending_of(self, task: RunningTask, calling: asyncio.Task[Any]) -> Ending:
        """The call is logged, counted and masked as any other is."""
        if calling.cancelled():
            ending = task.stopped_by or _HOST_STOPPED
            why = cancelled() if ending.status == "cancelled" else Refusal(Fault.UNAVAILABLE, str(ending.message))
            self._refuse(task, why)
            return ending
        try:
            ending = await self._keep(task, calling.result())
        except Exception as error:
            refusal = self._refuse(task, error)
            has_died = isinstance(error, NoAnswer) and not isinstance(error, TimedOut)
            reply = refusal.render(Dialect.STATELESS, "tools/call")[1]
            if refusal.fault is not Fault.FAILED and "result" in reply:  # The model should read it, as a tool's error.
                with suppress(Refusal):
                    ending = await self._keep(task, reply["result"])
                    # Operators see the message, and no quota counts it, so it never holds a plugin's words.
                    message = refusal.message if refusal.fault is Fault.NOT_APPROVED else None
                    return replace(ending, outcome=refusal.fault.label, message=message)
            return Ending.failed(refusal, _PROCESS_ENDED if has_died else None)
        self._outcomes.succeed(task.exchange)
        return replace(ending, outcome="tool_error") if task.exchange.is_tool_error else ending

    def _refuse(self, task: RunningTask, error: Exception) -> Refusal:
        """A call that is recorded as unavailable never ran. A task may have, so that end is recorded as an incident."""
        stored, outcomes = task.stored, self._outcomes
        recorded = refusal = outcomes.refusal_for(task.exchange, error)
        if refusal.fault is Fault.UNAVAILABLE:
            about = {"plugin": stored.plugin, "item": stored.tool, "caller": stored.owner}
            recorded = masked(outcomes.log.incident(**about, request_id=stored.request_id, exception=refusal.message))
        outcomes.record_refusal(task.exchange, recorded)
        return refusal

    async def _keep(self, task: RunningTask, result: Any) -> Ending:
        text = msgspec.json.encode(result)
        return await self._persist(lambda: self.book.keep_result(task.stored, text))

    async def _persist(self, write: Callable[[], Awaitable[T]]) -> T:
        """An outage that is shorter than a lease loses no result."""
        deadline = time.monotonic() + self.book.config.lease_seconds
        while time.monotonic() < deadline:
            with suppress(StoreError):
                return await write()
            await asyncio.sleep(_RETRY_SECONDS)
        return await write()

    # All leases.

    async def _keep_leases(self) -> None:
        while self._running:
            await asyncio.sleep(min(_RENEWAL_SECONDS, self.book.config.lease_seconds / 8))
            now, seconds = time.time(), self.book.config.lease_seconds
            due = {task: lease for task in self._running.values() if (lease := task.renewed_lease(now, seconds))}
            try:
                await self.book.renew(due.values())
            except StoreError:
                for task in due:
                    if (task.lease.expires or 0) <= time.time():  # Other hosts may be saying that it has failed.
                        task.stop(LOST)
            else:
                for task, lease in due.items():
                    task.lease = lease
