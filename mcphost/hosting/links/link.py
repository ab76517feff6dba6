"""The host's end of a plugin's channel: requests in flight, their deadlines, and signs of life.

A PluginLink has three parts. A LineChannel frames the messages, a Pacer limits what reading them may cost, and a
LinkClient knows what to say to one kind of plugin.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from mcphost.hosting.errors import NoAnswer, PluginFailure
from mcphost.hosting.links.pacing import Pacer
from mcphost.hosting.links.replies import PluginError, PluginMessage, reply_id, unchecked_result
from mcphost.protocol.channel import EDGE_BYTES, OPERATOR_LOG, CallMeta, LineChannel
from mcphost.protocol.json_size import is_too_deep
from mcphost.protocol.messages import notification

TICK_SECONDS = 0.1
CANCEL_SECONDS = 1  # for a handler to stop once its time is up
ENDLESS_BYTES = 256 * 2**20  # past max_result_bytes, in one line
_LONG_LINE_BYTES = 4096

# Hears the method and params of notifications, such as the progress and log messages of one call.
Observer = Callable[[str, dict[str, Any]], None]


class LinkClient(Protocol):
    """How one kind of plugin is described, started, called and stopped."""

    answers_cancelled_calls: bool = True
    ends_with_result: bool = False  # whether nothing ever follows a reply's result
    forgives_bad_lines: bool = False  # whether a line that cannot be used fails only the call that it answers
    quiet_seconds: float = 1  # of silence before a heartbeat
    unresponsive_seconds: float = 5

    async def describe(self, timeout: float) -> bytes:
        """The manifest, as JSON."""

    async def configure(self, settings: dict[str, Any], timeout: float) -> None:
        """Hand over the checked settings."""

    async def start(self, timeout: float) -> None:
        """Get ready for calls."""

    async def stop(self, timeout: float) -> None:
        """Let go of what `start` took."""

    def call(
        self, method: str, params: dict[str, Any], meta: CallMeta, timeout: float, observer: Observer | None
    ) -> asyncio.Future[msgspec.Raw]:
        """Send a caller's request. This may change `params` and `meta`."""

    def heartbeat(self) -> dict[str, Any]:
        """The method and params of a request that a live plugin answers at once."""

    def exception_for(self, error: PluginError, method: str) -> Exception:
        """A Refusal if the caller may read `error`, else a PluginFailure."""

    def unprompted(self, method: str, params: dict[str, Any], request_id: int | str | None) -> None:
        """The plugin has sent a notification, or a request of its own."""


class _PendingRequest(msgspec.Struct):
    future: asyncio.Future[msgspec.Raw]
    method: str
    timeout: float
    deadline: float
    observer: Observer | None
    is_overdue: bool = False


class PluginLink(asyncio.Protocol):
    unsent_bytes: Callable[[], int]

    def __init__(
        self,
        make_client: Callable[["PluginLink"], LinkClient],
        max_result_bytes: int,
        *,
        kill: Callable[[str], None],
        on_trouble: Callable[[str | None], None],
        on_notice: Observer,
    ) -> None:
        """`on_trouble` hears why the process should get no more calls, or None when the channel has closed."""
        self._loop = asyncio.get_running_loop()
        self.closed = self._loop.create_future()
        self.max_result_bytes = max_result_bytes
        self.next_id = 1
        self.has_answered = False  # a request, since it started
        self.has_closed_input = False
        self.expects_heartbeats = False
        self.on_notice = on_notice
        self._on_trouble = on_trouble
        self._kill = kill
        self._lines = LineChannel(max_result_bytes, reader=self)
        self._pacer = Pacer()
        self._decoder = msgspec.json.Decoder(PluginMessage)
        self._pending: dict[int | str | None, _PendingRequest] = {}
        self._answers = 0
        self._quiet_ticks = 0  # not the clock, which also runs while the host itself is held up
        self._failure: PluginFailure | None = None
        self._too_long = f"sent more than max_result_bytes ({max_result_bytes}) in one message"
        # Every call asks for this and for `unsent_bytes`, so they are bound to built-ins, which cost no Python frame.
        self.in_flight: Callable[[], int] = self._pending.__len__
        self.client = make_client(self)

    @property
    def is_closing(self) -> bool:
        return self._lines.transport.is_closing()

    def request(
        self, method: str, params: dict[str, Any], timeout: float, observer: Observer | None = None
    ) -> asyncio.Future[msgspec.Raw]:
        if self._failure:
            raise NoAnswer(self._failure.cause, self._failure.traceback)
        identifier, self.next_id = self.next_id, self.next_id + 1
        if not self.has_closed_input:
            self._lines.send({"jsonrpc": "2.0", "id": identifier, "method": method, "params": params})
        future = self._loop.create_future()
        self._pending[identifier] = _PendingRequest(future, method, timeout, time.monotonic() + timeout, observer)
        return future

    def request_unawaited(self, method: str, params: dict[str, Any]) -> int:
        """Returns the request's id. Its reply is ignored."""
        identifier, self.next_id = self.next_id, self.next_id + 1
        self.send({"jsonrpc": "2.0", "id": identifier, "method": method, "params": params})
        return identifier

    def send(self, message: Any) -> None:
        if not self.has_closed_input:
            self._lines.send(message)

    def abandon(self, future: asyncio.Future[msgspec.Raw]) -> None:
        """Tell the plugin that nobody waits for `future` any more."""
        for identifier, pending in self._pending.items():
            if pending.future is future:
                pending.observer = None
                self.send(notification("notifications/cancelled", {"requestId": identifier}))
                if not self.client.answers_cancelled_calls:
                    del self._pending[identifier]
                return

    def tell_caller(self, request_id: int, method: str, params: dict[str, Any]) -> None:
        if (pending := self._pending.get(request_id)) and pending.observer:
            pending.observer(method, params)

    def tell_operator(self, level: Any, message: Any) -> None:
        text = message if isinstance(message, str) else msgspec.json.encode(message).decode()
        self.on_notice(OPERATOR_LOG, {"level": level, "message": text})

    async def drain(self) -> None:
        """Wait for the calls that somebody still waits for. Each has its deadline."""
        if awaited := [pending.future for pending in self._pending.values() if not pending.future.done()]:
            await asyncio.wait(awaited)

    def close_input(self) -> None:
        self.has_closed_input = True
        if not self.is_closing:
            self._lines.flush()
            self._lines.transport.write_eof()

    def abort(self) -> None:
        if hasattr(self._lines, "transport"):  # it may not have connected yet
            self._lines.transport.abort()

    def fail_all(self, failure: PluginFailure) -> None:
        self._failure = failure
        while self._pending:
            if not (future := self._pending.popitem()[1].future).done():
                future.set_exception(NoAnswer(failure.cause, failure.traceback))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._lines.connection_made(transport)
        self.unsent_bytes = self._lines.transport.get_write_buffer_size
        self._loop.call_later(TICK_SECONDS, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
        self._on_trouble(None)

    def data_received(self, data: bytes) -> None:
        began, answers = time.thread_time(), self._answers
        self._lines.data_received(data)
        if self._answers == answers:  # An answer is free, since its caller's limits have already counted it.
            self._pacer.charge(self._lines.transport, time.thread_time() - began)

    def line_received(self, line: bytes) -> None:
        if self._lines.transport.is_closing():
            return
        try:
            # A long result is checked when its caller decodes it; finding its end here would double that cost.
            is_long = len(line) > _LONG_LINE_BYTES and self.client.ends_with_result
            message = (unchecked_result(line) if is_long else None) or self._decoder.decode(line)
        except (ValueError, RecursionError):
            self._garbage_received(line)
            return
        self._quiet_ticks = 0
        if message.method is not None:
            params = message.params if isinstance(message.params, dict) and not is_too_deep(message.params) else {}
            self.client.unprompted(message.method, params, message.id)
        elif message.id is None:
            self._garbage_received(line)
        elif (pending := self._pending.pop(message.id, None)) and not pending.future.done():
            self._answers += 1
            self.has_answered = self.expects_heartbeats
            if message.error is None:
                pending.future.set_result(message.result)
            else:
                pending.future.set_exception(self.client.exception_for(message.error, pending.method))

    def line_too_long(self, start: bytes) -> None:
        if not (self.client.forgives_bad_lines or self._fail_request(start, b"", self._too_long)):
            self._kill(self._too_long)

    def long_line_ended(self, start: bytes, end: bytes) -> None:
        """Another program may put a reply's id last, so its call can be failed only now."""
        if self.client.forgives_bad_lines and not self._fail_request(start, end, self._too_long):
            self.tell_operator("warning", self._too_long)

    def _garbage_received(self, line: bytes) -> None:
        if not self.client.forgives_bad_lines:
            self._kill("wrote garbage to its channel")
            return
        text = line.decode(errors="replace").strip()
        if text and not self._fail_request(line, line[-EDGE_BYTES:], "answered with what is not valid JSON-RPC"):
            self.tell_operator("info", text)

    def _fail_request(self, start: bytes, end: bytes, cause: str) -> bool:
        """Fail the request that an unusable line answers. Returns whether there was one."""
        pending = self._pending.pop(reply_id(start, end), None)
        if pending and not pending.future.done():
            pending.future.set_exception(PluginFailure(cause))
        return pending is not None

    def _tick(self) -> None:
        if self.is_closing:
            return
        self._loop.call_later(TICK_SECONDS, self._tick)
        now, client = time.monotonic(), self.client
        for pending in [pending for pending in self._pending.values() if pending.deadline <= now]:
            self._time_out(pending, now)
        if self._lines.partial_bytes > self.max_result_bytes + ENDLESS_BYTES:
            self._kill("wrote an endless line to its channel")
        self._quiet_ticks = self._quiet_ticks + 1 if self.expects_heartbeats else 0
        overdue_ticks = self._quiet_ticks - round(client.quiet_seconds / TICK_SECONDS)
        if overdue_ticks == 0:
            self.send({"jsonrpc": "2.0", "id": 0, **client.heartbeat()})
        elif overdue_ticks * TICK_SECONDS > client.unresponsive_seconds:
            self._on_trouble(f"blocked its event loop for {client.unresponsive_seconds:g} s")

    def _time_out(self, pending: _PendingRequest, now: float) -> None:
        if pending.is_overdue:
            self._on_trouble("has a handler that outlived its timeout")
            return
        pending.is_overdue, pending.deadline = True, now + CANCEL_SECONDS
        if not pending.future.done():
            pending.future.set_exception(NoAnswer(f"timed out after {pending.timeout:g} s"))
            self.abandon(pending.future)
