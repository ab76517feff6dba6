"""The host's end of a plugin's channel: requests in flight, their deadlines, and signs of life."""

import asyncio
import re
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from mcphost.hosting.errors import NoAnswer, PluginFailure
from mcphost.hosting.links.pacing import PacedChannel
from mcphost.protocol.channel import REQUEST_KEY, CallMeta
from mcphost.protocol.json_size import is_too_deep
from mcphost.protocol.messages import notification

TICK_SECONDS = 0.1
CANCEL_SECONDS = 1  # for a handler to stop once its time is up
ENDLESS_BYTES = 256 * 2**20  # past max_result_bytes, in one line
_LONG_LINE_BYTES = 4096
_RESULT = re.compile(rb'\{"jsonrpc":"2.0","id":([0-9]{1,18}),"result":')

# Hears the progress and log messages of one call.
Observer = Callable[[str, dict[str, Any]], None]


class LinkOwner(Protocol):
    def kill(self, cause: str) -> None: ...
    def disconnected(self) -> None: ...
    def troubled(self, cause: str) -> None: ...
    def notified(self, method: str, params: dict[str, Any]) -> None: ...


class PluginError(msgspec.Struct):
    code: int
    message: str
    data: Any = None


class PluginMessage(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: Any = None
    result: msgspec.Raw = msgspec.Raw()
    error: PluginError | None = None


class _Pending(msgspec.Struct):
    future: asyncio.Future[msgspec.Raw]
    method: str
    timeout: float
    deadline: float
    observer: Observer | None
    is_overdue: bool = False


class Link(PacedChannel):
    """Subclasses say how a kind of plugin is described, started and stopped."""

    answers_cancelled_calls = True
    ends_with_result = False  # whether nothing ever follows a reply's result
    quiet_seconds: float = 1  # of silence before a heartbeat
    unresponsive_seconds: float = 5

    def __init__(self, owner: LinkOwner, max_result_bytes: int) -> None:
        super().__init__(max_result_bytes)
        self.closed = self._loop.create_future()
        self.pending: dict[int | str | None, _Pending] = {}
        self.has_answered = False  # a request, since it started
        self.expects_heartbeats = False
        self._owner = owner
        self._decoder = msgspec.json.Decoder(PluginMessage)
        self._last_id = 0
        self._quiet_ticks = 0  # not the clock, which also runs while the host itself is held up
        self._failure: PluginFailure | None = None

    @abstractmethod
    async def describe(self, timeout: float) -> bytes:
        """The manifest, as JSON."""

    async def configure(self, settings: dict[str, Any], timeout: float) -> None:
        """Hand over the checked settings."""

    async def start(self, timeout: float) -> None:
        """Get ready for calls."""

    async def stop(self, timeout: float) -> None:
        """Let go of what `start` took."""

    @abstractmethod
    def heartbeat(self) -> dict[str, Any]:
        """The method and params of a request that a live plugin answers at once."""

    @abstractmethod
    def exception_for(self, error: PluginError, method: str) -> Exception:
        """A Refusal if the caller may read `error`, else a PluginFailure."""

    def call(
        self, method: str, params: dict[str, Any], meta: CallMeta, timeout: float, observer: Observer | None
    ) -> asyncio.Future[msgspec.Raw]:
        if meta.progress_token is not None:
            meta.progress_token = self._last_id + 1
        params["_meta"] = meta
        return self.request(method, params, timeout, observer)

    def request(
        self, method: str, params: dict[str, Any], timeout: float, observer: Observer | None = None
    ) -> asyncio.Future[msgspec.Raw]:
        if self._failure:
            raise NoAnswer(self._failure.cause, self._failure.traceback)
        self._last_id = identifier = self._last_id + 1
        self.send({"jsonrpc": "2.0", "id": identifier, "method": method, "params": params})
        future = self._loop.create_future()
        self.pending[identifier] = _Pending(future, method, timeout, time.monotonic() + timeout, observer)
        return future

    def abandon(self, future: asyncio.Future[msgspec.Raw]) -> None:
        """Tell the plugin that nobody waits for `future` any more."""
        for identifier, pending in self.pending.items():
            if pending.future is future:
                pending.observer = None
                self.send(notification("notifications/cancelled", {"requestId": identifier}))
                if not self.answers_cancelled_calls:
                    del self.pending[identifier]
                return

    async def drain(self) -> None:
        """Wait for the calls that somebody still waits for. Each has its deadline."""
        if awaited := [pending.future for pending in self.pending.values() if not pending.future.done()]:
            await asyncio.wait(awaited)

    def fail_all(self, failure: PluginFailure) -> None:
        self._failure = failure
        while self.pending:
            if not (future := self.pending.popitem()[1].future).done():
                future.set_exception(NoAnswer(failure.cause, failure.traceback))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._loop.call_later(TICK_SECONDS, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
        self._owner.disconnected()

    def line_received(self, line: bytes) -> None:
        if self.transport.is_closing():
            return
        try:
            # A long result is checked when its caller decodes it; finding its end here would double that cost.
            found = len(line) > _LONG_LINE_BYTES and self.ends_with_result and _RESULT.match(line)
            if found and line.endswith(b"}"):
                message = PluginMessage(int(found[1]), result=msgspec.Raw(memoryview(line)[found.end() : -1]))
            else:
                message = self._decoder.decode(line)
        except (ValueError, RecursionError):
            self.garbage_received(line)
            return
        self._quiet_ticks = 0
        if message.method is not None:
            self.unprompted(message)
        elif message.id is None:
            self.garbage_received(line)
        elif (pending := self.pending.pop(message.id, None)) and not pending.future.done():
            self.has_answered, self.was_asked_for = self.expects_heartbeats, True
            if message.error is None:
                pending.future.set_result(message.result)
            else:
                pending.future.set_exception(self.exception_for(message.error, pending.method))

    def unprompted(self, message: PluginMessage) -> None:
        params = message.params if isinstance(message.params, dict) and not is_too_deep(message.params) else {}
        meta = params.get("_meta")
        identifier = params.get("progressToken", meta.get(REQUEST_KEY) if isinstance(meta, dict) else None)
        if type(identifier) is not int:
            self._owner.notified(str(message.method), params)
        elif (pending := self.pending.get(identifier)) and pending.observer:
            pending.observer(str(message.method), params)

    def garbage_received(self, line: bytes) -> None:
        self._owner.kill("wrote garbage to its channel")

    def line_too_long(self, start: bytes) -> None:
        cause = f"sent more than max_result_bytes ({self.max_line_bytes}) in one message"
        found = re.match(rb'\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d{1,18})', start)
        if not found or not (pending := self.pending.pop(int(found[1]), None)):
            self._owner.kill(cause)
        elif not pending.future.done():
            pending.future.set_exception(PluginFailure(cause))

    def _tick(self) -> None:
        if self.transport.is_closing():
            return
        self._loop.call_later(TICK_SECONDS, self._tick)
        now = time.monotonic()
        for pending in [pending for pending in self.pending.values() if pending.deadline <= now]:
            self._time_out(pending, now)
        if self._partial_bytes > self.max_line_bytes + ENDLESS_BYTES:
            self._owner.kill("wrote an endless line to its channel")
        self._quiet_ticks = self._quiet_ticks + 1 if self.expects_heartbeats else 0
        overdue_ticks = self._quiet_ticks - round(self.quiet_seconds / TICK_SECONDS)
        if overdue_ticks == 0:
            self.send({"jsonrpc": "2.0", "id": 0, **self.heartbeat()})
        elif overdue_ticks * TICK_SECONDS > self.unresponsive_seconds:
            self._owner.troubled(f"blocked its event loop for {self.unresponsive_seconds:g} s")

    def _time_out(self, pending: _Pending, now: float) -> None:
        if pending.is_overdue:
            self._owner.troubled("has a handler that outlived its timeout")
            return
        pending.is_overdue, pending.deadline = True, now + CANCEL_SECONDS
        if not pending.future.done():
            pending.future.set_exception(NoAnswer(f"timed out after {pending.timeout:g} s"))
            self.abandon(pending.future)
