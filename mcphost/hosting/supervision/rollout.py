"""Bringing up a new release of every plugin side by side, without committing to any."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from mcphost.background import TaskSet
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.supervision.supervisor import Release, Supervisor
from mcphost.logs import Log

LOADS_AT_ONCE = 8
SLOW_SECONDS = 3


async def bring_up(
    releases: Mapping[str, Release],
    supervisors: Mapping[str, Supervisor],
    departing: TaskSet,
    log: Log,
    *,
    start: bool,
    may_recall: bool,
) -> dict[str, PluginFailure]:
    """Returns the failures. A plugin that is still `departing` after an earlier removal is waited for."""
    failures: dict[str, PluginFailure] = {}
    turns = asyncio.Semaphore(LOADS_AT_ONCE)

    async def prepare(name: str) -> None:
        if earlier := [task for task in departing if task.get_name() == name]:
            await asyncio.wait(earlier)
        async with turns:
            await supervisors[name].prepare(releases[name], start=start, may_recall=may_recall)

    async def hand_over(name: str) -> None:
        await supervisors[name].hand_over(releases[name])

    async def attempt(stage: Callable[[str], Awaitable[None]], name: str) -> None:
        reminder = asyncio.get_running_loop().call_later(SLOW_SECONDS, lambda: log.info("plugin_awaited", plugin=name))
        try:
            await stage(name)
        except PluginFailure as failure:
            failures[name] = failure
        finally:
            reminder.cancel()

    for stage in [prepare, hand_over] if start else [prepare]:
        async with asyncio.TaskGroup() as group:
            for name in releases:
                group.create_task(attempt(stage, name))
    return failures
