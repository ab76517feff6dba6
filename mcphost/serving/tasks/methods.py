"""What clients see of their tasks: the acknowledgement, `tasks/get`, `tasks/update` and `tasks/cancel`."""

import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from mcphost.access.limits import POLLING_FACTOR
from mcphost.access.policy import may_use
from mcphost.audit import Actor
from mcphost.budget import Budget
from mcphost.config import Config
from mcphost.hosting.fleet import Fleet
from mcphost.protocol import params as shapes
from mcphost.protocol.errors import Fault, Refusal, unknown_item
from mcphost.protocol.revisions import STATELESS_REVISION
from mcphost.protocol.tasks import require_tasks
from mcphost.protocol.translate import translate_fields
from mcphost.serving.exchange import Exchange
from mcphost.serving.item_call import ItemCall
from mcphost.serving.tasks.records import Ending, StoredTask
from mcphost.serving.tasks.runner import TaskRunner, Work

_QUICKEST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.25, 5  # Between these, it is a tenth of the task's age.
_POLLING_SHARE = 0.8  # of its limit, for a caller that polls as many tasks as it may run
_READING_BYTES, _READING_WAIT_SECONDS = 128 * 2**20, 30  # for the results that are being read from the store


class TaskMethods:
    def __init__(self, runner: TaskRunner, fleet: Fleet, config: Config) -> None:
        self._config = config
        self._runner = runner
        self._book = runner.book
        self._fleet = fleet
        self._reading = Budget(lambda: _READING_BYTES)

    async def create(self, exchange: Exchange, call: ItemCall, work: Work, message: str | None) -> dict[str, Any]:
        task = await self._runner.start(exchange, call, work, message)
        return translate_fields(self._described(task, exchange), STATELESS_REVISION) | {"resultType": "task"}

    async def get(self, exchange: Exchange, params: shapes.AboutTask) -> dict[str, Any]:
        task = await self._own_task(exchange, params.task_id)
        fields = self._described(task, exchange)
        if task.questions:
            fields["inputRequests"] = {key: msgspec.Raw(text) for key, text in task.questions.items()}
        elif task.ending and task.ending.error:
            fields["error"] = task.ending.error
        elif task.ending and task.status == "completed":
            fields["result"] = await self._result(task, task.ending)
        return translate_fields(fields, STATELESS_REVISION)

    async def update(self, exchange: Exchange, params: shapes.UpdateTask) -> dict[str, Any]:
        await self._book.answer(await self._own_task(exchange, params.task_id), params.input_responses)
        return translate_fields({}, STATELESS_REVISION)

    async def cancel(self, exchange: Exchange, params: shapes.AboutTask) -> dict[str, Any]:
        if not (task := await self._own_task(exchange, params.task_id)).ending:
            await self._book.cancel(task.key, Actor.of(exchange.caller, exchange.address), "Cancelled by its caller")
        return translate_fields({}, STATELESS_REVISION)

    async def _own_task(self, exchange: Exchange, task_id: str) -> StoredTask:
        """Another caller's task, or one of a tool that this caller may not use now, is as unknown as any other id."""
        require_tasks(exchange.capabilities)
        if (task := await self._book.get(task_id)) and task.owner == exchange.caller.id:
            tool = self._fleet.catalog.tools.get(task.tool)
            if may_use(exchange.rights, tool.facts if tool and tool.plugin == task.plugin else task.facts):
                return task
        raise unknown_item("task", task_id)

    async def _result(self, task: StoredTask, ending: Ending) -> msgspec.Raw:
        size = min(ending.size, _READING_BYTES // 4)
        if not await self._reading.take(task.owner, size, _READING_WAIT_SECONDS):
            raise Refusal(Fault.OVERLOADED, "Too many large results are being read", retry_after=1)
        try:
            if (result := await self._book.result(task.key, ending)) is None:
                raise unknown_item("task", task.key)
            return result
        finally:
            self._reading.give_back(task.owner, size)

    def _described(self, task: StoredTask, exchange: Exchange) -> dict[str, Any]:
        fields = {
            "taskId": task.key,
            "status": task.status,
            "createdAt": _timestamp(task.created),
            "lastUpdatedAt": _timestamp(task.updated),
            "ttlMs": int(1000 * ((task.expires or 0) - task.created)),
            "pollIntervalMs": int(1000 * self._poll_seconds(task, exchange)),
        }
        return fields | {"statusMessage": task.message} if task.message else fields

    def _poll_seconds(self, task: StoredTask, exchange: Exchange) -> float:
        """A client that keeps to this never meets its rate limit."""
        seconds = min(max((time.time() - task.created) / 10, _QUICKEST_POLL_SECONDS), _SLOWEST_POLL_SECONDS)
        if exchange.identity is None or not self._config.limits.enabled:
            return seconds
        polls = POLLING_FACTOR * (exchange.identity.requests_per_minute or self._config.limits.requests_per_minute)
        return max(seconds, 60 * self._config.tasks.max_running_per_caller / (_POLLING_SHARE * polls))


def _timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
