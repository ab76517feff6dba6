"""The host's end of a plugin's channel: requests in flight, their deadlines, and signs of life.

A PluginLink has three parts. A LineChannel frames the messages, a Pacer limits what reading them may cost, and a
LinkClient knows what to say to one kind of plugin. With a plugin that the SDK runs it also has a StageReader, which
tells it which calls have started.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from mcphost.headroom import has_headroom
from mcphost.hosting.errors import NeverStarted, NoAnswer, PluginFailure, TimedOut, overloaded
from mcphost.hosting.links.line_rescue import rescue
from mcphost.hosting.links.pacing import TURN_SECONDS, Pacer
from mcphost.hosting.links.replies import (
    MAX_MIB,
    MAX_VALUES,
    PluginError,
    PluginMessage,
    decode_if_small,
    huge_result,
    unchecked_result,
)
from mcphost.hosting.links.time_limit import TimeLimit
from mcphost.protocol.call_stages import AWAITING_THREAD, CELLS, FINISHED, RUNNING, StageReader, request_ids
from mcphost.protocol.channel import EDGE_BYTES, OPERATOR_LOG, CallMeta, LineChannel
from mcphost.protocol.errors import Refusal
from mcphost.protocol.json_size import is_too_deep
from mcphost.protocol.messages import notification
from mcphost.protocol.reply_edges import reply_id

TICK_SECONDS = 0.1
CANCEL_SECONDS = 1  # for a handler to stop once its time is up
UNREAD_SECONDS = 10  # the least that a call waits to be read, which is time enough to replace a blocked process
DELIVERY_SECONDS = 60  # past its timeout, for a finished call's reply to get through what the plugin wrote before it
MAX_UNSENT_BYTES = 32 * 2**20
_MAX_CALLS = CELLS - 100  # The other cells are for the host's own requests.
_WITHDRAWAL_SECONDS = 0.01  # for what each side wrote to the stages to become visible to the other
ENDLESS_BYTES = 256 * 2**20  # past max_result_bytes, in one line
_LONG_LINE_BYTES = 4096
_MOST_LOGGED_BYTES = 2**16  # The log cuts a line much shorter still, once it has hidden the secrets in it.

# Hears the method and params of notifications, such as the progress and log messages of one call.
Observer = Callable[[str, dict[str, Any]], None]


class LinkClient(Protocol):
    """How one kind of plugin is described, started, called and stopped."""

    answers_cancelled_calls: bool = True
    shares_stages: bool = False  # whether the plugin says how far each call has got; see `protocol.call_stages`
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
        self,
        caller: str,
        method: str,
        params: dict[str, Any],
        meta: CallMeta,
        limit: TimeLimit,
        observer: Observer | None,
    ) -> asyncio.Future[msgspec.Raw]:
        """Send a request for the principal with the id `caller`. This may change `params` and `meta`."""

    def heartbeat(self) -> tuple[str, dict[str, Any]]:
        """The method and params of a request that a live plugin answers at once."""

    def exception_for(self, error: PluginError, method: str) -> Exception:
        """A Refusal if the caller may read `error`, else a PluginFailure."""

    def unawaited_answered(self, request_id: int | str) -> None:
        """A reply has come that nobody waits for, such as one to `request_unawaited`."""
        return

    def unprompted(self, method: str, params: dict[str, Any], request_id: int | str | None) -> None:
        """The plugin has sent a notification, or a request of its own."""


class _PendingRequest(msgspec.Struct):
    future: asyncio.Future[msgspec.Raw]
    method: str
    timeout: float
    observer: Observer | None
    caller: str | None  # None for the host's own requests
    first_byte: int  # where it lies in all that the host has sent
    end_byte: int
    sent: float
    deadline: float | None  # None until its handler is known to have started
    limit: TimeLimit | None  # that of a caller's call
    last_deadline: float | None = None  # which no progress moves, once some has been reported
    is_overdue: bool = False
    withdrawn: float = float("inf")  # when the host took it back
    refusal: Refusal | None = None  # what its caller gets if that was in time

    def note_progress(self, now: float) -> None:
        if self.limit and self.limit.with_progress and not self.is_overdue and not self.future.done():
            began = now if self.deadline is None else min(now, self.deadline - self.timeout)
            self.last_deadline = self.last_deadline or began + self.limit.with_progress
            self.deadline = max(self.deadline or 0, min(now + self.timeout, self.last_deadline))

    def cause_of_timeout(self, now: float) -> str:
        if self.last_deadline is None:
            return f"timed out after {self.timeout:g} s"
        if now < self.last_deadline:
            return f"timed out {self.timeout:g} s after its last progress"
        return "timed out at task_seconds"

    def is_job(self, now: float) -> bool:
        is_prolonged = self.last_deadline is not None and now - self.sent > self.timeout
        return self.limit is not None and (self.limit.is_for_task or is_prolonged)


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
        self.has_answered = False  # a request, since it started
        self.has_closed_input = False
        self._expects_heartbeats = False
        self.on_notice = on_notice
        self._on_trouble = on_trouble
        self._kill = kill
        self._lines = LineChannel(max_result_bytes, reader=self)
        self._pacer = Pacer(self.data_received, lambda: [each.caller for each in self._pending.values()])
        self._decoder = msgspec.json.Decoder(PluginMessage)
        self._pending: dict[Any, _PendingRequest] = {}
        self._ids = request_ids(self._pending)
        self.next_id = next(self._ids)
        self._stages: StageReader | None = None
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

    def change_client(self, client: LinkClient) -> None:
        """The process has turned out to be a bridge, which marks no stages. This comes before any call."""
        self.client = client
        if self._stages:
            self._stages.close()
            self._stages = None

    def ask_for_replacement(self, cause: str) -> None:
        self._on_trouble(cause)

    def expect_heartbeats(self, is_wanted: bool) -> None:
        self._expects_heartbeats, self._quiet_ticks = is_wanted, 0

    def has_room_for(self, caller: str, max_pending: int) -> bool:
        """Whether `caller` is within its share of the calls in flight, and of the bytes that wait to be written."""
        calls, unsent = len(self._pending), self.unsent_bytes()
        if calls < max_pending and unsent < MAX_UNSENT_BYTES:
            return calls < _MAX_CALLS
        own, written = [each for each in self._pending.values() if each.caller == caller], self._written_bytes()
        own_unsent = sum(each.end_byte - each.first_byte for each in own if each.end_byte > written)
        return (
            calls < _MAX_CALLS
            and has_headroom(max_pending, calls, len(own))
            and has_headroom(MAX_UNSENT_BYTES, unsent, own_unsent)
        )

    def _written_bytes(self) -> int:
        return self._lines.sent_bytes - self.unsent_bytes()

    def request(
        self,
        method: str,
        params: dict[str, Any],
        timeout: float,
        observer: Observer | None = None,
        caller: str | None = None,
        limit: TimeLimit | None = None,
    ) -> asyncio.Future[msgspec.Raw]:
        if self._failure:
            raise NoAnswer(self._failure.cause, self._failure.traceback)
        identifier, lines, now = self.next_id, self._lines, time.monotonic()
        first_byte = lines.sent_bytes
        if not self.has_closed_input:
            lines.send({"jsonrpc": "2.0", "id": identifier, "method": method, "params": params})
        future = self._loop.create_future()
        deadline = None if self._stages and caller is not None else now + timeout
        self._pending[identifier] = _PendingRequest(
            future, method, timeout, observer, caller, first_byte, lines.sent_bytes, now, deadline, limit
        )
        self.next_id = next(self._ids)
        return future

    def request_unawaited(self, method: str, params: dict[str, Any]) -> int:
        """Returns the request's id. Its reply is ignored."""
        identifier, self.next_id = self.next_id, next(self._ids)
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
                self._forget_if_unanswerable(identifier, pending)
                return

    def _forget_if_unanswerable(self, identifier: int, abandoned: _PendingRequest) -> None:
        """It counts against its caller for as long as the host holds its bytes."""
        if not self.client.answers_cancelled_calls and (self.is_closing or abandoned.end_byte <= self._written_bytes()):
            del self._pending[identifier]

    def calls_in_flight(self) -> list[int]:
        """The ids of the requests that were made for callers."""
        return [identifier for identifier, pending in self._pending.items() if pending.caller is not None]

    def count_jobs(self) -> int:
        """The calls that somebody waits for, and that are of task tools or have gone past their timeout."""
        now, awaited = time.monotonic(), (each for each in self._pending.values() if not each.future.done())
        return sum(each.is_job(now) for each in awaited)

    def make_deadlines_firm(self) -> None:
        """Progress no longer prolongs the calls in flight."""
        for pending in self._pending.values():
            pending.limit = None

    def caller_awaiting(self, request_id: int) -> str | None:
        pending = self._pending.get(request_id)
        return pending.caller if pending and not pending.future.done() else None

    def answer_early(self, request_id: int, result: msgspec.Raw) -> asyncio.Future[msgspec.Raw]:
        """Give the caller `result`, and stop the request's clock. Returns the future of the plugin's own reply."""
        pending = self._pending[request_id]
        pending.future.set_result(result)
        pending.future, pending.deadline = self._loop.create_future(), float("inf")
        return pending.future

    def await_again(self, request_id: int, observer: Observer | None) -> None:
        """A request that was answered early gets its whole timeout again, as each round of any call does."""
        pending = self._pending[request_id]
        pending.deadline, pending.last_deadline, pending.observer = time.monotonic() + pending.timeout, None, observer

    def withdraw_calls(self) -> None:
        """Let no more handlers start. The calls that this stops soon fail with NeverStarted."""
        for identifier, pending in self._pending.items():
            if pending.caller is not None and pending.refusal is None:
                self._withdraw(identifier, pending, NeverStarted())

    def _withdraw(self, identifier: int, pending: _PendingRequest, refusal: Refusal) -> None:
        if self._stages:
            with contextlib.suppress(OSError):  # The call is then treated as one that may have started.
                self._stages.withdraw(identifier)
                pending.withdrawn, pending.refusal = time.monotonic(), refusal

    def tell_caller(self, request_id: int, method: str, params: dict[str, Any]) -> None:
        if pending := self._pending.get(request_id):
            if method == "notifications/progress":
                pending.note_progress(time.monotonic())
            if pending.observer:
                pending.observer(method, params)

    def tell_operator(self, level: Any, message: Any) -> None:
        text = message if isinstance(message, str) else msgspec.json.encode(message).decode()
        self.on_notice(OPERATOR_LOG, {"level": level, "message": text})

    async def drain(self) -> None:
        """Wait for the calls that somebody still waits for. Each has its deadline."""
        while awaited := [pending.future for pending in self._pending.values() if not pending.future.done()]:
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
        """The process has ended."""
        self._failure = failure
        stage_of = self._stages.snapshot() if self._stages else None
        while self._pending:
            identifier, pending = self._pending.popitem()
            if not pending.future.done():
                refusal = pending.refusal if stage_of and stage_of(identifier) < RUNNING else None
                pending.future.set_exception(refusal or NoAnswer(failure.cause, failure.traceback))
        if self._stages:
            self._stages.close()
            self._stages = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._lines.connection_made(transport)
        self.unsent_bytes = self._lines.transport.get_write_buffer_size
        self._loop.call_later(TICK_SECONDS, self._tick)
        if self.client.shares_stages:
            try:
                self._stages = StageReader(transport.get_extra_info("socket").fileno())
            except ConnectionError:
                pass  # The process has already ended, and its keeper will say why.
            except OSError as error:
                self._kill(f"could not be given shared memory: {error.strerror}")

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)
        self.withdraw_calls()
        self._on_trouble(None)

    def data_received(self, data: bytes) -> None:
        began, answers = time.thread_time(), self._answers
        left_over = self._lines.read_until(data, time.monotonic() + TURN_SECONDS)
        is_free = self._answers > answers  # An answer's cost has already been counted by its caller's limits.
        if left_over or not is_free:
            seconds = 0 if is_free else time.thread_time() - began
            self._pacer.charge(self._lines.transport, seconds, left_over, self._lines.partial_bytes)

    def line_received(self, line: bytes) -> None:
        if self._lines.transport.is_closing():
            return
        try:
            # A long result is checked when its caller decodes it; finding its end here would double that cost.
            message = (
                (unchecked_result if self.client.ends_with_result else huge_result)(line)
                if len(line) > _LONG_LINE_BYTES
                else None
            ) or self._decoder.decode(line)
            error = message.error
            details = decode_if_small(error.data if error else message.params) if error or message.params else None
        except (ValueError, RecursionError):
            self._garbage_received(line)
            return
        self._quiet_ticks = 0
        if message.method is not None:
            if details is msgspec.UNSET and message.id is None:
                self.tell_operator(
                    "warning", f"a notification of over {MAX_VALUES} values or {MAX_MIB} MiB was dropped"
                )
                return
            params = details if isinstance(details, dict) and not is_too_deep(details) else {}
            self.client.unprompted(message.method, params, message.id)
        elif message.id is None:
            self._garbage_received(line)
        elif (pending := self._pending.pop(message.id, None)) is None:
            self.client.unawaited_answered(message.id)
        else:
            if pending.refusal and self._stages:
                self._stages.forget_withdrawal(int(message.id))
            if pending.future.done():
                return
            self._answers += 1
            self.has_answered = self._expects_heartbeats
            if error is None:
                pending.future.set_result(message.result)
                return
            data = None if details is msgspec.UNSET else details
            exception = self.client.exception_for(PluginError(error.code, error.message, data), pending.method)
            if pending.refusal and isinstance(exception, NeverStarted):
                exception = pending.refusal
            pending.future.set_exception(exception)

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
        if rescued := rescue(line):
            if rescued[0]:
                self.tell_operator("info", rescued[0])
            self.line_received(rescued[1])
            return
        text = line[:_MOST_LOGGED_BYTES].decode(errors="replace").strip()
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
        # All links tick at the same moments, since waking the host costs more than a tick.
        self._loop.call_later(1.5 * TICK_SECONDS - (time.monotonic() + TICK_SECONDS / 2) % TICK_SECONDS, self._tick)
        client = self.client
        if self._pending:
            self._keep_deadlines()
        if self._lines.partial_bytes > self.max_result_bytes + ENDLESS_BYTES:
            self._kill("wrote an endless line to its channel")
        if not self._lines.transport.is_reading():
            return  # The host is making the plugin wait, so its silence says nothing.
        self._quiet_ticks += 1
        if not self._expects_heartbeats:
            return
        overdue_ticks = self._quiet_ticks - round(client.quiet_seconds / TICK_SECONDS)
        if overdue_ticks == 0:
            self.request_unawaited(*client.heartbeat())
        elif overdue_ticks * TICK_SECONDS > client.unresponsive_seconds:
            self._on_trouble(f"blocked its event loop for {client.unresponsive_seconds:g} s")

    def _keep_deadlines(self) -> None:
        """A handler's timeout runs from the tick that finds it started, so it is never charged for waiting."""
        now = time.monotonic()
        stage_of = self._stages.snapshot() if self._stages else None
        for identifier, pending in list(self._pending.items()):
            stage = stage_of(identifier) if stage_of and pending.caller is not None else RUNNING
            if stage < RUNNING:
                pending.deadline = None
                self._limit_wait(identifier, pending, stage, now)
            elif pending.future.done() and not self.client.answers_cancelled_calls:
                self._forget_if_unanswerable(identifier, pending)
            elif pending.deadline is None:
                pending.deadline = now + pending.timeout
            elif pending.deadline + (DELIVERY_SECONDS if stage == FINISHED and self._is_talking() else 0) <= now:
                self._time_out(pending, now)

    def _is_talking(self) -> bool:
        return self._quiet_ticks * TICK_SECONDS < self.client.quiet_seconds

    def _limit_wait(self, identifier: int, pending: _PendingRequest, stage: int, now: float) -> None:
        """A call that has not started is refused only when it no longer can, since its caller will send it again."""
        if pending.refusal is None:
            patience = pending.timeout if stage == AWAITING_THREAD else max(pending.timeout, UNREAD_SECONDS)
            if now - pending.sent > patience:
                self._withdraw(identifier, pending, overloaded())
        elif now - pending.withdrawn > _WITHDRAWAL_SECONDS and not pending.future.done():
            pending.future.set_exception(pending.refusal)
            self.abandon(pending.future)

    def _time_out(self, pending: _PendingRequest, now: float) -> None:
        if pending.is_overdue:
            self._on_trouble("has a handler that outlived its timeout")
            return
        cause = pending.cause_of_timeout(now)
        pending.is_overdue, pending.deadline = True, now + CANCEL_SECONDS
        if not pending.future.done():
            pending.future.set_exception(TimedOut(cause))
            self.abandon(pending.future)
