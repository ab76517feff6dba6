"""The tasks of all hosts, as the store holds them. Any method may raise StoreError."""

import asyncio
import re
import secrets
import time
import weakref
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from mcphost.audit import Actor, AuditTrail
from mcphost.config.tasks import TasksConfig
from mcphost.protocol.errors import Fault, Refusal
from mcphost.serving.tasks.quota import TaskQuota
from mcphost.serving.tasks.records import Ending, ResultPart, StoredTask, TaskLease
from mcphost.store import Store, StoreError
from mcphost.store.notices import TaskChanged

MAX_ROUND_BYTES = 2**20  # of the questions that are open at once, and of their answers
_FREE_BYTES = 1024  # of a result, or of questions or answers. The limit on the number of tasks bounds these.
_PART_BYTES = 256 * 2**10
_TASK_ID = re.compile(r"[0-9a-f]{32}")

LOST = Ending.interrupted("The host that ran this task has died, or has lost its store")


def new_task_id() -> str:
    return secrets.token_hex(16)


class TaskBook:
    def __init__(self, store: Store, config: TasksConfig, audit: AuditTrail | None = None) -> None:
        self.config = config
        self._audit = audit
        self.running_here: Container[str] = ()  # the ids of tasks that are known to be alive, whatever their leases say
        self._store = store
        self._tasks = store.records(StoredTask)
        self._leases = store.records(TaskLease)
        self._parts = store.records(ResultPart)
        self._quota = TaskQuota(store, lambda: self.config)
        self._adding: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()  # by caller

    # For the host that runs a task.

    async def add(self, task: StoredTask, lease: TaskLease, by: Actor) -> None:
        """Raises Refusal if there is no room. A lease is written and then counted, so racing hosts see each other's."""
        async with self._adding.setdefault(task.owner, asyncio.Lock()):
            await self._leases.put(lease)
            try:
                await self._require_room_to_run(task.owner)
                await self._quota.charge(task.owner, tasks=1)
            except Refusal:
                await self.release(task.key)
                raise
        await self._tasks.put(task)
        self._record("task.started", by, task)

    async def _require_room_to_run(self, caller: str) -> None:
        if len(leases := await self._leases.list(caller)) > (most := self.config.max_running_per_caller):
            # A lease outlasts its task for a moment, in which the caller may already start the next.
            tasks = await asyncio.gather(*(self._tasks.get(lease.key) for lease in leases))
            if sum(not (task and task.ending) for task in tasks) > most:
                text = f"This caller has too many tasks running (tasks.max_running_per_caller is {most})"
                raise Refusal(Fault.OVERLOADED, text, retry_after=5)

    async def renew(self, leases: Iterable[TaskLease]) -> None:
        await self._leases.write({lease.key: lease for lease in leases})

    async def release(self, task_id: str) -> None:
        await self._leases.delete(task_id)

    async def review(self, task_id: str, *, may_begin: bool = False) -> StoredTask | None:
        """The task as it is stored. One that still runs is kept from expiring."""

        def reviewed(task: StoredTask) -> StoredTask:
            is_due = (task.expires or 0) < self.expiry() - self.config.keep_seconds / 2
            if is_due or (may_begin and not task.has_begun):
                return replace(task, expires=self.expiry(), has_begun=task.has_begun or may_begin)
            return task

        return await self._change(task_id, reviewed)

    def expiry(self) -> float:
        """For a task that runs now. However short `keep_seconds` is, it outlasts the next review and its lease."""
        return time.time() + self.config.keep_seconds + 2 * self.config.lease_seconds

    async def ask(self, task: StoredTask, questions: dict[str, str]) -> None:
        await self._charge_round(task.owner, questions, "questions")
        await self._change(task.key, lambda now: replace(now, questions=questions, answers={}, updated=time.time()))

    async def keep_result(self, task: StoredTask, result: bytes) -> Ending:
        """What to end the task with. Raises Refusal if there is no room."""
        if len(result) <= _FREE_BYTES:
            return Ending("completed", result=result.decode(), size=len(result))
        try:
            await self._quota.charge(task.owner, size=len(result))
        except Refusal as refusal:
            cause = refusal.message.partition(";")[0]
            raise Refusal(Fault.UNAVAILABLE, f"The task has run, but its result cannot be kept. {cause}") from None
        starts = range(0, len(result), _PART_BYTES)
        expires = self.expiry() + 3 * self.config.lease_seconds  # The task must not outlast them.
        for number, start in enumerate(starts):
            data = result[start : start + _PART_BYTES]
            await self._parts.put(ResultPart(key=f"{task.key}/{number}", owner=task.owner, expires=expires, data=data))
        return Ending("completed", parts=len(starts), size=len(result))

    # For any host.

    async def get(self, task_id: str) -> StoredTask | None:
        """Whoever finds a task without a lease ends it, so that no task hangs, even if no host is left to do so."""
        task = await self._tasks.get(task_id) if _TASK_ID.fullmatch(task_id) else None
        if task is None or task.ending:
            return task
        if (lease := await self._leases.get(task_id)) is None:
            if task_id in self.running_here:
                return task
            owner = Actor(task.owner, task.caller_name, address="")  # This record stands in for that of its call.
            return await self.end(task_id, LOST, partial(self._record, "task.lost", owner, outcome="failed"))
        return replace(task, progress=lease.progress, updated=max(task.updated, lease.reported))

    async def list(self, caller: str | None = None) -> list[StoredTask]:
        tasks = await self._tasks.list(caller)
        running = await asyncio.gather(*(self.get(task.key) for task in tasks if not task.ending))
        return [*(task for task in tasks if task.ending), *filter(None, running)]

    async def result(self, task_id: str, ending: Ending) -> msgspec.Raw | None:
        """None if it has expired."""
        text = bytearray((ending.result or "").encode())
        for number in range(ending.parts):
            if (part := await self._parts.get(f"{task_id}/{number}")) is None:
                return None
            text += part.data
        return msgspec.Raw(text)

    async def answer(self, task: StoredTask, responses: dict[str, Any]) -> None:
        """What answers no open question is ignored."""
        answers = {key: msgspec.json.encode(each).decode() for key, each in responses.items() if key in task.questions}
        if not answers:
            return
        await self._charge_round(task.owner, task.answers | answers, "answers")

        def answered(now: StoredTask) -> StoredTask:
            left = {key: question for key, question in now.questions.items() if key not in answers}
            first = {key: answer for key, answer in answers.items() if key in now.questions}
            return replace(now, questions=left, answers=now.answers | first, updated=time.time())

        await self._change(task.key, answered)
        await self._announce(task.key)

    async def cancel(self, task_id: str, by: Actor, message: str) -> StoredTask | None:
        return await self.end(task_id, Ending("cancelled", message), partial(self._record, "task.cancelled", by))

    async def end(
        self, task_id: str, ending: Ending, if_first: Callable[[StoredTask], None] | None = None
    ) -> StoredTask | None:
        """The first end holds. Returns the task, with whichever ending it has."""
        ours: StoredTask | None = None

        def ended(task: StoredTask) -> StoredTask:
            nonlocal ours
            expires, told = max(task.expires or 0, time.time() + self.config.keep_seconds), ending.told_of(task)
            ours = replace(task, ending=told, questions={}, answers={}, updated=time.time(), expires=expires)
            return ours

        task = await self._change(task_id, ended)
        if if_first and task and task is ours:
            if_first(task)
        await self._announce(task_id)
        return task

    async def _change(self, task_id: str, change: Callable[[StoredTask], StoredTask]) -> StoredTask | None:
        while (task := await self._tasks.get(task_id)) and not task.ending:
            if (changed := change(task)) is task or await self._tasks.swap(task_id, task, changed):
                return changed
        return task

    async def _charge_round(self, caller: str, texts: dict[str, str], noun: str) -> None:
        if (size := sum(len(key.encode()) + len(text.encode()) for key, text in texts.items())) > MAX_ROUND_BYTES:
            raise Refusal(Fault.INVALID_PARAMS, f"A task's {noun} may hold {MAX_ROUND_BYTES} bytes at a time")
        if size > _FREE_BYTES:
            await self._quota.charge(caller, size=size)

    def _record(self, action: str, by: Actor, task: StoredTask, outcome: str = "ok") -> None:
        """The call's own record says how it has ended, if its host lives to write one."""
        if self._audit:
            details = None if by.id == task.owner else {"caller": task.owner}
            self._audit.record(
                action,
                by,
                task.tool,
                outcome,
                details,
                plugin=task.plugin,
                request_id=task.request_id,
                task_id=task.key,
            )

    async def _announce(self, task_id: str) -> None:
        with suppress(StoreError):  # Its host also reads the record every few seconds, since notices can be lost.
            await self._store.publish(TaskChanged(task_id))
