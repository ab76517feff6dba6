"""Every caller's tasks. The store is shared, so one host's answer covers them all, and a command needs no host."""

from typing import TYPE_CHECKING

from msgspec import Struct

from mcphost.audit import Actor
from mcphost.operations.base import Operation, OperationContext
from mcphost.operations.control import ControlError
from mcphost.protocol.errors import shorten
from mcphost.protocol.tasks import TaskStatus

if TYPE_CHECKING:
    from mcphost.serving.tasks.book import TaskBook
    from mcphost.serving.tasks.records import StoredTask


class TaskSummary(Struct, frozen=True):
    """It holds no arguments, questions or result. Times are seconds since the epoch."""

    id: str
    status: TaskStatus
    outcome: str  # the status, but for a completed task whose result is an error, such as `not_approved`
    has_ended: bool
    message: str | None  # its latest progress, or why it has failed or was not approved
    caller: str
    caller_name: str
    plugin: str
    tool: str
    request_id: str
    created: float
    updated: float


def _summary(task: "StoredTask") -> TaskSummary:
    return TaskSummary(
        id=task.key,
        status=task.status,
        outcome=(task.ending and task.ending.outcome) or task.status,
        has_ended=task.ending is not None,
        message=task.message,
        caller=task.owner,
        caller_name=task.caller_name,
        plugin=task.plugin,
        tool=task.tool,
        request_id=task.request_id,
        created=task.created,
        updated=task.updated,
    )


class ListTasks(Operation[list[TaskSummary]], tag="tasks"):
    """Those that have not ended come first, and then the newest."""

    answer_type = list[TaskSummary]
    caller: str | None = None  # an id or a name
    status: TaskStatus | None = None
    limit: int | None = None

    async def run(self, context: OperationContext) -> list[TaskSummary]:
        return await self.run_on(context.host.dispatcher.tasks.book)

    async def run_on(self, book: "TaskBook") -> list[TaskSummary]:
        tasks = [
            each
            for each in await book.list()
            if self.caller in (None, each.owner, each.caller_name) and self.status in (None, each.status)
        ]
        tasks.sort(key=lambda each: (each.ending is not None, -each.created))
        return [_summary(each) for each in tasks[: self.limit]]


class CancelTask(Operation[TaskSummary], tag="cancel_task"):
    answer_type = TaskSummary
    id: str

    async def run(self, context: OperationContext) -> TaskSummary:
        return await self.run_on(context.host.dispatcher.tasks.book, context.actor)

    async def run_on(self, book: "TaskBook", actor: Actor) -> TaskSummary:
        if (task := await book.get(self.id)) and not task.ending:
            task = await book.cancel(self.id, actor, "Cancelled by an operator")
        if task is None:
            raise ControlError(f"there is no task {shorten(self.id)}; it may have expired")
        if task.status != "cancelled":
            raise ControlError(f"the task has already {task.status}")
        return _summary(task)
