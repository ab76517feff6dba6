"""A plugin process's end of the channel."""

import asyncio
import inspect
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

import msgspec
import uvloop

from mcphost.protocol import channel
from mcphost.protocol.accounts import UNSTARTED_KEY
from mcphost.protocol.call_stages import CallWithdrawn, StageWriter
from mcphost.protocol.errors import Fault
from mcphost.sdk.context import Notify
from mcphost.sdk.errors import AccountRefused, ArgumentError, DeclarationError, NotFound, ToolError, printable
from mcphost.sdk.runtime.adapter import AcceptedCall, Adapter, HostRequest
from mcphost.sdk.runtime.background_errors import BackgroundErrors
from mcphost.sdk.runtime.bridge import Bridge
from mcphost.tuning import release_free_memory

_FAULTS = {
    ToolError: Fault.DECLINED,
    ArgumentError: Fault.INVALID_ARGUMENTS,
    NotFound: Fault.UNKNOWN_RESOURCE,
    AccountRefused: Fault.UNAUTHORIZED,
    CallWithdrawn: Fault.OVERLOADED,
}


class Runner(channel.LineChannel):
    def __init__(self, load: Callable[[Notify], Adapter | Bridge], *, reports_sources: bool = False) -> None:
        super().__init__()
        self._known_modules = set(sys.modules) if reports_sources else None
        self._background_errors = BackgroundErrors()
        self._adapter: Adapter | None = None
        self._bridge: Bridge | None = None
        try:
            loaded = load(self._notify)  # No loop runs yet, so a plugin's module may call asyncio.run.
            self._adapter, self._bridge = (None, loaded) if isinstance(loaded, Bridge) else (loaded, None)
        except BaseException as error:
            self._load_error = error  # It is the answer to every request.
        self._loop = uvloop.new_event_loop()
        self._loop_thread = threading.get_ident()
        self._closed = asyncio.Event()
        self._host_keeps_up = asyncio.Event()
        self._host_keeps_up.set()
        self._decoder = msgspec.json.Decoder(HostRequest)
        self._tasks: dict[int, asyncio.Task[None]] = {}  # A TaskSet would schedule one more callback for each call.
        self._calls: dict[int, AcceptedCall] = {}

    def serve(self, connection: socket.socket) -> None:
        """Answer the host until it closes the channel, or leave that to the bridge that was loaded."""
        if sources := self._new_sources():
            connection.sendall(msgspec.json.encode(sources) + b"\n")
        if self._bridge:
            self._bridge.serve(connection)
            return
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)  # A large result then goes in one write.
        self._stages = StageWriter(connection)
        self._loop.run_until_complete(self._loop.connect_accepted_socket(lambda: self, connection))
        self._loop.run_until_complete(self._closed.wait())

    def _new_sources(self) -> dict[str, Any] | None:
        """The notification of what the plugin has imported or read since the last one, if the host wants it."""
        if self._known_modules is None:
            return None
        modules = [module for name, module in list(sys.modules.items()) if name not in self._known_modules]
        self._known_modules.update(sys.modules)
        # A lazy module would import itself if it were asked for an attribute in the usual way.
        files = [inspect.getattr_static(module, "__file__", None) for module in modules]
        files += self._adapter.files_read() if self._adapter else ()
        named = [printable(file) for file in files if isinstance(file, str)]
        return {"jsonrpc": "2.0", "method": channel.SOURCES, "params": {"files": named[: channel.MAX_SOURCES]}}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._background_errors.watch(self._loop, self._notify, lambda task: task in self._tasks.values())

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()

    def pause_writing(self) -> None:
        self._host_keeps_up.clear()

    def resume_writing(self) -> None:
        self._host_keeps_up.set()

    def line_received(self, line: bytes) -> None:
        request = self._decoder.decode(line)
        if request.method == "notifications/cancelled":
            if cancelled := self._calls.get(request.params.request_id or 0):
                cancelled.cancel()
            return
        call = None
        if (meta := request.params.meta) and meta.call and self._adapter is not None:
            call = self._calls[request.id] = self._adapter.call(request, meta, meta.call)
        # It bypasses the loop's task factory, which is there to watch the plugin's own tasks.
        self._tasks[request.id] = asyncio.Task(self._answer(request, call), loop=self._loop)

    async def _answer(self, request: HostRequest, call: AcceptedCall | None) -> None:
        try:
            while call and not self._host_keeps_up.is_set():  # Otherwise a burst of large results would pile up here.
                await self._host_keeps_up.wait()
            if call:
                self._stages.start(request.id)
            result = await (call.run(self._stages) if call else self._manage(request))
            self.send({"jsonrpc": "2.0", "id": request.id, "result": result})
        except BaseException as error:  # sys.exit() in a handler fails its call, like any exception.
            self.send({"jsonrpc": "2.0", "id": request.id, "error": _error_member(error)})
        finally:
            del self._tasks[request.id]
            if self._calls.pop(request.id, None):
                self._stages.finish(request.id)

    async def _manage(self, request: HostRequest) -> dict[str, Any]:
        if self._adapter is None:
            raise self._load_error
        if request.method == channel.DESCRIBE:
            return self._adapter.describe()
        if request.method == channel.CONFIGURE:
            self._adapter.configure(request.params.settings or {})
        elif request.method == channel.START:
            await self._adapter.start()
            release_free_memory()  # Compiling and describing a plugin take far more than it keeps.
            if sources := self._new_sources():
                self.send(sources)
        elif request.method == channel.STOP:
            await self._adapter.stop()
        return {}

    def _notify(self, method: str, params: dict[str, Any]) -> None:
        # It is encoded here, so that a value that JSON cannot hold raises in the handler that gave it.
        message = msgspec.Raw(msgspec.json.encode({"jsonrpc": "2.0", "method": method, "params": params}))
        if threading.get_ident() == self._loop_thread:
            self.send(message)
            self.flush()  # The handler may go on to block the loop, or to exit.
        else:
            self._loop.call_soon_threadsafe(self.send, message)


def _error_member(error: BaseException) -> dict[str, Any]:
    fault = next((fault for kind, fault in _FAULTS.items() if isinstance(error, kind)), Fault.FAILED)
    report = traceback.TracebackException.from_exception(error)
    is_for_people = isinstance(error, ToolError | ArgumentError | DeclarationError)
    message = str(report) if is_for_people else f"{type(error).__name__}: {report}"
    data: dict[str, Any] = {channel.FAULT_KEY: fault.label, "traceback": printable("".join(report.format())[-60_000:])}
    if isinstance(error, AccountRefused):
        data[UNSTARTED_KEY] = error.is_unstarted
    return {"code": -32603 if fault is Fault.FAILED else -32602, "message": printable(message), "data": data}
