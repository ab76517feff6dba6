"""A plugin process's end of the channel."""

import asyncio
import os
import socket
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

import msgspec
import uvloop

from mcphost.protocol import channel
from mcphost.protocol.channel import Launch, LineChannel
from mcphost.protocol.errors import Fault
from mcphost.sdk.context import Context, OperatorLog, Runtime, Setup
from mcphost.sdk.errors import ArgumentError, DeclarationError, NotFound, ToolError, printable
from mcphost.sdk.handlers.invocation import Invocation, Params
from mcphost.sdk.handlers.lifespan import Lifespan
from mcphost.sdk.handlers.results import error_result
from mcphost.sdk.handlers.threads import ThreadPool
from mcphost.sdk.plugin import Plugin
from mcphost.sdk.runtime.loading import convert_settings, describe, load_plugin

_GROUPS = {
    "tools/call": "tools",
    "resources/read": "resources",
    "prompts/get": "prompts",
    "ref/resource": "resources",
    "ref/prompt": "prompts",
}


class _Request(msgspec.Struct):
    method: str
    params: Params
    id: int = 0


class Runner(LineChannel):
    def __init__(self, plugin: Plugin | BaseException, data_dir: Path) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self.closed = asyncio.Event()
        self._host_keeps_up = asyncio.Event()
        self._host_keeps_up.set()
        self._loaded = plugin
        self._runtime = Runtime(Setup(None, data_dir, OperatorLog(self._notify)), self._notify)
        self._lifespan: Lifespan | None = None
        self._threads = ThreadPool()
        self._decoder = msgspec.json.Decoder(_Request)
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._invocations: dict[int, Invocation] = {}

    @property
    def _plugin(self) -> Plugin:
        if isinstance(self._loaded, BaseException):
            raise self._loaded
        return self._loaded

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def pause_writing(self) -> None:
        self._host_keeps_up.clear()

    def resume_writing(self) -> None:
        self._host_keeps_up.set()

    def line_received(self, line: bytes) -> None:
        request = self._decoder.decode(line)
        if request.method == "notifications/cancelled":
            if invocation := self._invocations.get(request.params.request_id or 0):
                invocation.cancel()
            return
        if (meta := request.params.meta) and meta.call:
            context = Context(self._runtime, request.id, meta, meta.call)
            self._invocations[request.id] = Invocation(context, self._threads)
        self._tasks[request.id] = self._loop.create_task(self._answer(request))

    async def _answer(self, request: _Request) -> None:
        try:
            if invocation := self._invocations.get(request.id):
                while not self._host_keeps_up.is_set():  # or a burst of large results would all be held at once
                    await self._host_keeps_up.wait()
                result = await self._invoke(invocation, request.method, request.params)
            else:
                result = await self._manage(request.method, request.params)
            self.send({"jsonrpc": "2.0", "id": request.id, "result": result})
        except BaseException as error:  # sys.exit() in a handler fails its call, like any exception
            self.send({"jsonrpc": "2.0", "id": request.id, "error": _error_member(error)})
        finally:
            del self._tasks[request.id]
            self._invocations.pop(request.id, None)

    async def _invoke(self, invocation: Invocation, method: str, params: Params) -> Any:
        assert params.meta and params.meta.call
        item = self._plugin.items[_GROUPS[params.ref["type"] if params.ref else method]].get(params.meta.call.item)
        if item is None:  # removed since the host last looked
            raise NotFound if method == "resources/read" else ToolError("This is no longer offered.")
        try:
            return await (invocation.complete if params.ref else invocation.call)(item, params)
        except (ToolError, NotFound, ExceptionGroup) as error:
            cause = _sole_cause(error)
            if isinstance(cause, NotFound) and method != "resources/read":
                cause = ToolError("Not found.")
            if isinstance(cause, ToolError) and method == "tools/call":
                return error_result(printable(str(cause)))
            if isinstance(cause, ToolError | NotFound):
                raise cause from None
            raise

    async def _manage(self, method: str, params: Params) -> Any:
        plugin = self._plugin
        if method == channel.DESCRIBE:
            plugin.notify = self._notify
            return describe(plugin)
        if method == channel.CONFIGURE:
            self._runtime.setup.settings = convert_settings(plugin, params.settings or {})
        elif method == channel.START and plugin.lifespan_function:
            self._lifespan = Lifespan(plugin.lifespan_function, self._runtime)
            await self._lifespan.entered()
            self._lifespan.on_collapse(_die_with)
        elif method == channel.STOP and self._lifespan:
            lifespan, self._lifespan = self._lifespan, None
            await lifespan.end()
        return {}

    def _notify(self, method: str, params: dict[str, Any]) -> None:
        # Encoded here, so that a value that JSON cannot hold raises in the handler that gave it.
        message = msgspec.Raw(msgspec.json.encode({"jsonrpc": "2.0", "method": method, "params": params}))
        if threading.get_ident() == self._loop_thread:
            self.send(message)
            self.flush()  # the handler may now block, or exit
        else:
            self._loop.call_soon_threadsafe(self.send, message)


def _sole_cause(error: BaseException) -> BaseException:
    """A task group wraps even one exception."""
    if isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        return _sole_cause(error.exceptions[0])
    return error


def _error_member(error: BaseException) -> dict[str, Any]:
    faults = {ToolError: Fault.DECLINED, ArgumentError: Fault.INVALID_ARGUMENTS, NotFound: Fault.UNKNOWN_RESOURCE}
    fault = next((fault for kind, fault in faults.items() if isinstance(error, kind)), Fault.FAILED)
    report = traceback.TracebackException.from_exception(error)
    is_for_people = isinstance(error, ToolError | ArgumentError | DeclarationError)
    message = str(report) if is_for_people else f"{type(error).__name__}: {report}"
    data = {channel.FAULT_KEY: fault.label, "traceback": printable("".join(report.format())[-60_000:])}
    return {"code": -32603 if fault is Fault.FAILED else -32602, "message": printable(message), "data": data}


def _die_with(task: asyncio.Task[None]) -> None:
    traceback.print_exception(None if task.cancelled() else task.exception())
    os._exit(1)


def run(launch: Launch, connection: socket.socket) -> None:
    """Serve the plugin until the host closes the channel."""
    sys.stdout, sys.stderr = (os.fdopen(fd, "w", 1, "utf-8", "backslashreplace", closefd=False) for fd in (1, 2))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)  # so that a large result goes in one write
    plugin: Plugin | BaseException
    try:
        plugin = load_plugin(launch.name, launch.path)  # with no loop running: a module may call asyncio.run
    except BaseException as error:
        plugin = error

    async def serve() -> None:
        runner = Runner(plugin, Path(launch.data_dir))
        await asyncio.get_running_loop().connect_accepted_socket(lambda: runner, connection)
        await runner.closed.wait()

    uvloop.new_event_loop().run_until_complete(serve())
