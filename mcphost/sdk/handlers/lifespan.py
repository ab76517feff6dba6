"""Running a plugin's lifespan."""

import asyncio
import contextlib
import inspect
import os
import traceback
from collections.abc import Callable
from typing import Any

from mcphost.sdk.context import SharedState
from mcphost.sdk.errors import DeclarationError


class Lifespan:
    """Set-up and clean-up run in one task, as task groups and cancel scopes require."""

    def __init__(self, function: Callable[..., Any], shared: SharedState) -> None:
        self._entered = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()
        self._task = asyncio.create_task(self._run(function, shared))

    async def entered(self) -> None:
        await asyncio.wait([self._entered, self._task], return_when=asyncio.FIRST_COMPLETED)
        if self._task.done():
            self._task.result()
        self._task.add_done_callback(self._exit_unless_ending)

    async def end(self) -> None:
        self._ending.set()
        await self._task

    def _exit_unless_ending(self, task: asyncio.Task[None]) -> None:
        """If the lifespan ends unasked, as when a task in its task group fails, the host must start a new process."""
        if not self._ending.is_set():
            traceback.print_exception(None if task.cancelled() else task.exception())
            os._exit(1)

    async def _run(self, function: Callable[..., Any], shared: SharedState) -> None:
        if inspect.isasyncgenfunction(function):
            function = contextlib.asynccontextmanager(function)
        elif inspect.isgeneratorfunction(function):
            function = contextlib.contextmanager(function)
        manager = function(shared.setup) if inspect.signature(function).parameters else function()
        async with contextlib.AsyncExitStack() as stack:
            if isinstance(manager, contextlib.AbstractAsyncContextManager):
                shared.lifespan = await stack.enter_async_context(manager)
            elif isinstance(manager, contextlib.AbstractContextManager):
                shared.lifespan = stack.enter_context(manager)
            else:
                raise DeclarationError("the lifespan must yield once")
            self._entered.set_result(None)
            await self._ending.wait()
