"""Reporting the exceptions that no call will: those of a plugin's own tasks, callbacks and threads."""

import asyncio
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any

from mcphost.protocol.channel import BACKGROUND_ERROR
from mcphost.sdk.context import Notify
from mcphost.sdk.errors import printable

UNCLAIMED_SECONDS = 1  # for the plugin to await a task that has failed
_SENT_CHARACTERS = 70_000  # The host keeps fewer, and marks its cut so that a secret cut there is still hidden.


class BackgroundErrors:
    def __init__(self) -> None:
        """It is made before the plugin is imported, since a module may start a thread."""
        self._early: list[tuple[str, dict[str, Any]]] = []
        self._notify: Notify = lambda method, params: self._early.append((method, params))
        # For each of the plugin's tasks, the runner's task for the request that led to it.
        self._requests: weakref.WeakKeyDictionary[asyncio.Task[Any], asyncio.Task[Any]] = weakref.WeakKeyDictionary()
        threading.excepthook = self._thread_failed

    def watch(self, loop: asyncio.AbstractEventLoop, notify: Notify, is_request: Callable[[Any], bool]) -> None:
        """`is_request` says whether a task is one in which the runner answers the host."""
        self._notify, self._is_request = notify, is_request
        loop.set_task_factory(self._create_task)
        loop.set_exception_handler(self._loop_failed)
        while self._early:
            notify(*self._early.pop(0))

    def _create_task(self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> asyncio.Task[Any]:
        """asyncio reports a failed task only when it is collected, which is never if the plugin keeps it."""
        task: asyncio.Task[Any] = asyncio.Task(work, loop=loop, **options)
        if parent := asyncio.current_task(loop):
            request = parent if self._is_request(parent) else self._requests.get(parent)
            if request and not request.done():
                self._requests[task] = request
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        request = self._requests.pop(task, None)
        if not _has_unclaimed_error(task):
            return
        if request and not request.done():  # The handler that started it may still await it.
            request.add_done_callback(lambda _: self._task_ended(task))
        else:
            task.get_loop().call_later(UNCLAIMED_SECONDS, self._report_if_unclaimed, task)

    def _report_if_unclaimed(self, task: asyncio.Task[Any]) -> None:
        if _has_unclaimed_error(task) and (error := task.exception()):
            self._report("a background task", error)

    def _loop_failed(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            self._report("background work", error)
        else:
            loop.default_exception_handler(context)

    def _thread_failed(self, failure: threading.ExceptHookArgs) -> None:
        if failure.exc_value and not isinstance(failure.exc_value, SystemExit):
            self._report("a background thread", failure.exc_value)

    def _report(self, source: str, error: BaseException) -> None:
        report = traceback.TracebackException.from_exception(error)
        cause = f"{source} raised {type(error).__name__}: {report}"[:_SENT_CHARACTERS]
        trace = "".join(report.format())[-_SENT_CHARACTERS:]
        self._notify(BACKGROUND_ERROR, {"cause": printable(cause), "traceback": printable(trace)})


def _has_unclaimed_error(task: asyncio.Task[Any]) -> bool:
    """This is the flag behind asyncio's "exception was never retrieved". Every public way to look would clear it."""
    return bool(task._log_traceback)
