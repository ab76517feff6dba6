"""What the store holds of a task. Times are seconds since the epoch, and each record's owner is the caller's id."""

from typing import Any

from msgspec import Struct, field

from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.tasks import TaskStatus
from mcphost.store.expiring import Record


class Ending(Struct, frozen=True, omit_defaults=True):
    """How a task has ended. The JSON of its result is in `result` if it is short, and else in `parts` ResultParts."""

    status: TaskStatus
    message: str | None = None
    error: dict[str, Any] | None = None
    result: str | None = None
    parts: int = 0
    size: int = 0  # of the result, in bytes
    outcome: str | None = None  # as the log has it, if the task has completed but its result is an error

    @classmethod
    def failed(cls, refusal: Refusal, message: str | None = None) -> "Ending":
        error = {"code": refusal.fault.code, "message": refusal.message}
        return cls("failed", message or refusal.message, error | ({"data": refusal.data} if refusal.data else {}))

    @classmethod
    def interrupted(cls, cause: str) -> "Ending":
        """It gets its error from `told_of`, once it is known how far the task has got."""
        return cls("failed", cause)

    def told_of(self, task: "StoredTask") -> "Ending":
        if self.status != "failed" or self.error:
            return self
        if task.has_begun:
            extent = "Some of the task may have run, and it will not run again"
        else:
            extent = "This call has not run, and may be repeated"
        return Ending.failed(Refusal(Fault.FAILED, f"{self.message}. {extent}"))


class StoredTask(Record, frozen=True, kw_only=True):
    """It is changed only by compare-and-swap, and never once it has an `ending`."""

    kind = "task"

    caller_name: str
    plugin: str
    tool: str
    facts: ItemFacts  # as they were at the start, for when the tool has gone
    request_id: str
    created: float
    updated: float
    has_begun: bool = False  # Its call is sent only once this is stored, so a task that ends without it has never run.
    # Both hold JSON as text, which costs a poll nothing to read. An answer takes the place of its question.
    questions: dict[str, str] = field(default_factory=dict)
    answers: dict[str, str] = field(default_factory=dict)
    ending: Ending | None = None
    progress: str | None = None  # Only the first is stored here: reading takes the latest from the lease.

    @property
    def status(self) -> TaskStatus:
        return self.ending.status if self.ending else "input_required" if self.questions else "working"

    @property
    def message(self) -> str | None:
        return self.ending.message if self.ending else None if self.questions else self.progress


class TaskLease(Record, frozen=True, kw_only=True):
    """A host renews this while it runs the task with the same key. A task with neither lease nor ending is lost."""

    kind = "task_lease"

    progress: str | None = None
    reported: float = 0


class ResultPart(Record, frozen=True, kw_only=True):
    """A piece of a long result, small enough to handle in one turn of the event loop."""

    kind = "task_result"

    data: bytes
