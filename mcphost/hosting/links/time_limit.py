"""How long a call may take."""

from typing import NamedTuple

from mcphost.config import PluginConfig


class TimeLimit(NamedTuple):
    seconds: float
    # If this is set, each report of progress gives the call its `seconds` again, up to this many in all.
    with_progress: float | None = None
    is_for_task: bool = False


def time_limit_of(config: PluginConfig, declared: float | None, *, is_tool: bool, is_task: bool) -> TimeLimit:
    """A limit that somebody has chosen is firm: the author's, and `timeout_seconds` without `task_seconds`."""
    if declared is not None:
        return TimeLimit(declared, is_for_task=is_task)
    if is_task:
        return TimeLimit(config.task_seconds, is_for_task=True)
    is_firm = config.model_fields_set & {"timeout_seconds", "task_seconds"} == {"timeout_seconds"}
    may_go_on = is_tool and not is_firm and config.task_seconds > config.timeout_seconds
    return TimeLimit(config.timeout_seconds, config.task_seconds if may_go_on else None)
