"""Running a plugin's lifespan."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from mcphost.sdk.context import Runtime
from mcphost.sdk.errors import DeclarationError


class Lifespan:
    """Set-up and clean-up run in one task, as task groups and cancel scopes require."""

    def __init__(self, function: Callable[..., Any], runtime: Runtime) -> None:
        self._entered = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()
        self._task = asyncio.create_task(self._run(function, runtime))

    async def entered(self) -> None:
        await asyncio.wait([self._entered, self._task], return_when=asyncio.FIRST_COMPLETED)
        if self._task.done():
            self._task.result()

    async def end(self) -> None:
        self._ending.set()
        await self._task

    def on_collapse(self, callback: Callable[[asyncio.Task[None]], None]) -> None:
        """Call back if it ends unasked, as when a task in its task group fails."""
        self._task.add_done_callback(lambda task: None if self._ending.is_set() else callback(task))

    async def _run(self, function: Callable[..., Any], runtime: Runtime) -> None:
        if inspect.isasyncgenfunction(function):
            function = contextlib.asynccontextmanager(function)
        elif inspect.isgeneratorfunction(function):
            function = contextlib.contextmanager(function)
        manager = function(runtime.setup) if inspect.signature(function).parameters else function()
        async with contextlib.AsyncExitStack() as stack:
            if isinstance(manager, contextlib.AbstractAsyncContextManager):
                runtime.lifespan = await stack.enter_async_context(manager)
            elif isinstance(manager, contextlib.AbstractContextManager):
                runtime.lifespan = stack.enter_context(manager)
            else:
                raise DeclarationError("the lifespan must yield once")
            self._entered.set_result(None)
            await self._ending.wait()
