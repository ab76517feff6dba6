"""The tasks extension: its name, a task's statuses, and how a tool is marked as a task."""

from typing import Any, Literal

from mcphost.protocol.errors import Fault, Refusal

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
TASK_METHODS = ("tasks/get", "tasks/update", "tasks/cancel")

TaskStatus = Literal["working", "input_required", "completed", "failed", "cancelled"]
TaskSupport = Literal["optional", "required"]

# In the `_meta` of a declared tool: its TaskSupport, and whether it has questions to ask before its handler runs.
TASK_KEY, ASKS_FIRST_KEY = "mcphost/task", "mcphost/asksFirst"


def supports_tasks(capabilities: dict[str, Any]) -> bool:
    extensions = capabilities.get("extensions")
    return isinstance(extensions, dict) and isinstance(extensions.get(TASKS_EXTENSION), dict)


def without_tasks(capabilities: dict[str, Any]) -> dict[str, Any]:
    """For a server behind the host, which must give its result and no task of its own."""
    if not supports_tasks(capabilities):
        return capabilities
    others = {name: each for name, each in capabilities["extensions"].items() if name != TASKS_EXTENSION}
    return capabilities | {"extensions": others}


def require_tasks(capabilities: dict[str, Any]) -> None:
    if not supports_tasks(capabilities):
        needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
        raise Refusal(Fault.MISSING_CAPABILITY, f"This needs a client that supports {TASKS_EXTENSION}", needed)
