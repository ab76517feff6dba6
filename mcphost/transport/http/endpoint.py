"""One HTTP request to the MCP endpoint, from its headers to its reply. Host, Origin and size are checked here."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable
from typing import Any, Protocol

import msgspec
from tornado import httputil
from tornado.http1connection import HTTP1Connection

from mcphost.access.policy import may_use
from mcphost.allowance import Allowance
from mcphost.lockstep import next_stage
from mcphost.protocol.errors import Fault, Refusal, cancelled, invalid_session, too_large
from mcphost.protocol.messages import SHORT_BYTES, Incoming, parse_message
from mcphost.protocol.revisions import Dialect, choose_dialect
from mcphost.serving.exchange import Exchange, Purpose, RequestRecord
from mcphost.store import StoreError
from mcphost.transport.http import responses, sse
from mcphost.transport.http.request_body import RequestBody
from mcphost.transport.http.responses import JSON, ResponseHeaders
from mcphost.transport.http.site import Site, lower_case
from mcphost.transport.http.sse import EventStream, event

_LINGER_SECONDS = 2


class ServerHooks(Protocol):
    """What mcphost's own server offers beyond Tornado's. An embedding application's server has none of it."""

    def begin_answer(self) -> None: ...
    def count_against(self, principal_id: str) -> None: ...
    def discard_input(self, allowance: Allowance) -> None: ...
    def pace_next_request(self) -> None: ...
    def await_reader(self) -> None: ...


class EndpointRequest(httputil.HTTPMessageDelegate):
    """Reads one request and writes its reply: as JSON, or as events once there is something to send ahead of it.

    Tornado calls `headers_received`, `data_received` and `finish`. One of the last two starts `_serve`.
    """

    _record: RequestRecord
    _exchange: Exchange
    _origin = ""  # set once Host and Origin have passed
    _http10_headers: httputil.HTTPHeaders | None = None
    _task: asyncio.Task[Any] | None = None  # while it is being answered
    _is_answered = False
    _replies_in_json = True
    tool_set: str | None = None  # whoever routes the request to a tool set names it here

    def __init__(self, site: Site, connection: HTTP1Connection, hooks: ServerHooks | None = None) -> None:
        self._site = site
        self._connection = connection
        self._hooks = hooks
        self._body: RequestBody | None = None  # unless it is short and comes in one piece
        self._linger: asyncio.TimerHandle | None = None  # set if it was refused before its body was read
        self._stream: EventStream | None = None
        self._stream_slot_owner: str | None = None  # the caller that a lasting stream is counted against

    # Reading.

    def headers_received(self, start_line: Any, headers: httputil.HTTPHeaders) -> Awaitable[None] | None:
        site, connection = self._site, self._connection
        self._verb: str = start_line.method
        self._headers = named = lower_case(headers)
        connection.set_max_body_size(2**63)  # Tornado would answer 400, with no body
        self._address = site.client_address(named, connection)
        text = named.get("content-length", "")
        self._length = length = int(text.lstrip("0")[:18] or 0) if text.isdecimal() else None
        if start_line.version == "HTTP/1.0":
            self._http10_headers = headers
        try:
            self._origin = site.own_origin(named, connection)
            if length and length > (limit := site.host.config.server.max_body_bytes):
                raise too_large(limit)
        except Refusal as refusal:
            if "Expect" in headers:
                del headers["Expect"]  # or Tornado would invite the body
            self._refuse_unread(refusal)
            return None
        self._is_in_lockstep = len(site.requests) > 0
        return next_stage() if self._is_in_lockstep else None

    def data_received(self, chunk: bytes) -> Awaitable[None] | None:
        if self._linger is not None:
            if self._hooks and len(chunk) > SHORT_BYTES:
                self._hooks.discard_input(self._site.discarded_input)
            return None
        if self._hooks and self._length == len(chunk) <= SHORT_BYTES and self._verb == "POST":
            # Answered in the connection's own task, a short body that came whole needs no task or buffer of its own.
            self._connection.stream.set_close_callback(self._client_left)
            return self._serve(parse_message(chunk, self._site.host.config.server.validation))
        self._body = self._body or RequestBody(
            self._site, self._headers, self._address, self._origin, self._length, self.tool_set
        )
        try:
            waiting = self._body.add(chunk)
        except Refusal as refusal:
            self._refuse_unread(refusal)
            return None
        return waiting and self._wait_for_room(waiting)

    async def _wait_for_room(self, waiting: Awaitable[None]) -> None:
        try:
            await waiting
        except (Refusal, StoreError) as error:
            self._refuse_unread(error)

    def on_connection_close(self) -> None:
        """Tornado calls this only if the body did not arrive whole."""
        self._drop_body()

    def _drop_body(self) -> None:
        if self._body is not None:
            self._body.release()
            self._body = None

    def finish(self) -> None:
        """The request has arrived whole."""
        if self._is_answered:
            self._connection.finish()
        elif self._linger is not None:
            self._hang_up()
        elif self._verb == "OPTIONS":
            self._drop_body()
            requested = self._headers.get("access-control-request-headers", "")
            responses.write_head(self._connection, 204, self._head(responses.preflight_headers(requested)), b"")
            self._connection.finish()
        elif self._verb == "HEAD" or (self._verb == "GET" and not self._may_stream_session()):
            self._drop_body()
            text = "Method not allowed: POST JSON-RPC here; GET is a session's event stream"
            self._refuse(Refusal(Fault.NOT_ALLOWED, text))
            self._connection.finish()
        else:
            self._task = asyncio.create_task(self._serve_and_finish())

    def _may_stream_session(self) -> bool:
        return bool(self._headers.get("mcp-session-id")) and self._site.host.config.server.streaming

    def _refuse(self, error: Exception, headers: dict[str, str] | None = None) -> None:
        """Refuse a request that never becomes an MCP message."""
        self._record = RequestRecord(address=self._address)
        self._write(*self._site.host.outcomes.refuse(self._record, error).render(), headers)

    def _refuse_unread(self, error: Exception) -> None:
        """Answer now, but go on reading for a moment: closing on a client that is still sending loses the answer."""
        self._drop_body()
        self._refuse(error, {"Connection": "close"})
        self._linger = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._hang_up)

    def _hang_up(self) -> None:
        assert self._linger is not None
        self._linger.cancel()
        self._connection.close()

    # Answering.

    async def _serve_and_finish(self) -> None:
        message = None
        if self._verb == "POST":
            message = await self._body.parse_in_turn() if self._body else parse_message(b"")
        self._connection.set_close_callback(self._client_left)
        await self._serve(message)
        self._connection.finish()

    async def _serve(self, message: Incoming | None) -> None:
        site, connection, hooks = self._site, self._connection, self._hooks
        exchange = self._record = self._exchange = self._read_post(message) if message else self._read_other()
        exchange.headers, exchange.resource = self._headers, self._origin + site.endpoint
        if self.tool_set is not None:
            exchange.tool_set, exchange.resource = self.tool_set, self._origin + site.path_of(self.tool_set)
        self._task = asyncio.current_task()
        site.requests.add(self)
        if hooks:
            hooks.begin_answer()
        try:
            if connection.stream.closed():  # before anything listened for that
                self._client_left()
            exchange.is_in_lockstep = self._is_in_lockstep
            status, reply = await site.host.dispatcher.serve(exchange)
            if self._is_in_lockstep:
                await next_stage()
            if self._stream is not None:
                written = connection.write(event(reply) if reply and self._verb == "POST" else b"")
                if self._http10_headers is not None:  # with no chunks, only a close can end the stream
                    written.add_done_callback(lambda _: connection.close())
            elif exchange.method == "initialize" and exchange.session:
                self._write(status, reply, {"Mcp-Session-Id": exchange.session.id})
            else:
                self._write(200 if reply is None and self._verb == "DELETE" else status, reply)
            if hooks and connection.stream.writing():
                hooks.await_reader()
        except asyncio.CancelledError:
            connection.close()
        except Exception:
            connection.close()
            raise
        finally:
            exchange.outlet, self._task, self._is_answered = None, None, True
            site.requests.remove(self)
            if self._body is not None:
                self._drop_body()
            if self._stream_slot_owner is not None:
                site.lasting_streams.give_back(self._stream_slot_owner, 1)

    def cancel(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _read_post(self, message: Incoming) -> Exchange:
        """A defect is noted here but reported by the dispatcher, since the rate limit and the token come first."""
        headers = self._headers
        version = headers.get("mcp-protocol-version")
        dialect = choose_dialect(message.method, message.has_version_meta, version, "mcp-session-id" in headers)
        exchange = Exchange(message, dialect, address=self._address, method=message.method)
        takes_json, takes_stream, names_stream = responses.accepted_forms(headers.get("accept", ""))
        can_stream = takes_stream and self._site.host.config.server.streaming
        if (content_type := headers.get("content-type", "")) != JSON and responses.media_type(content_type) != JSON:
            message.defect = Refusal(Fault.INVALID_REQUEST, f"Invalid request: Content-Type must be {JSON}")
        elif not (takes_json or can_stream or message.defect) and message.id is not None and message.method is not None:
            message.defect = Refusal(Fault.NOT_ACCEPTABLE, f"Not acceptable: Accept must allow {JSON}")
        self._replies_in_json = takes_json
        if can_stream and (names_stream or dialect is not Dialect.PLAIN):
            exchange.outlet = self
        return exchange

    def _read_other(self) -> Exchange:
        """GET opens a session's stream, and DELETE ends the session."""
        headers, has_session = self._headers, "mcp-session-id" in self._headers
        dialect = choose_dialect(None, False, headers.get("mcp-protocol-version"), has_session)
        exchange = Exchange(message := Incoming(), dialect, address=self._address)
        exchange.purpose = Purpose.END_SESSION if self._verb == "DELETE" else Purpose.STREAM_SESSION
        if self._verb not in ("GET", "DELETE"):
            message.defect = Refusal(Fault.INVALID_REQUEST, "Invalid request: use POST")
        elif not has_session:
            message.defect = invalid_session(Fault.MISSING_SESSION)
        elif dialect is Dialect.STATELESS:
            message.defect = Refusal(
                Fault.INVALID_REQUEST, "Invalid request: this MCP-Protocol-Version has no sessions"
            )
        if responses.accepted_forms(headers.get("accept", ""))[1]:
            exchange.outlet = self
        return exchange

    def _client_left(self) -> None:
        # In a session a lost connection is not a cancellation: the client says so itself.
        if self._exchange.dialect is not Dialect.SESSION or self._verb == "GET" or self._exchange.is_asking:
            self.cancel()

    # Writing.

    def open(self) -> None:
        if self._connection.stream.closed():
            raise cancelled()
        if self._stream_slot_owner is None:
            if not self._site.lasting_streams.try_take(self._exchange.caller.id, 1):
                raise Refusal(Fault.UNAVAILABLE, "Too many open streams", retry_after=5)
            self._stream_slot_owner = self._exchange.caller.id
        self._begin_stream()

    def send(self, message: dict[str, Any], *, droppable: bool = False) -> None:
        self._begin_stream().write(event(message), droppable=droppable)

    def _begin_stream(self) -> EventStream:
        if self._stream is None:
            if self._http10_headers is not None and "Connection" in self._http10_headers:
                del self._http10_headers["Connection"]  # or Tornado would promise to keep it alive
            if self._hooks and self._exchange.principal:
                self._hooks.count_against(self._exchange.principal.id)
            self._stream = EventStream(self._connection, self._head({}), self.cancel)
        return self._stream

    def keep_alive_and_recheck(self) -> Awaitable[None] | None:
        last_sign = self._stream.last_write if self._stream else self._exchange.started
        if (
            time.perf_counter() - last_sign >= sse.KEEP_ALIVE_SECONDS
            and self._exchange.outlet
            and self._exchange.principal
        ):
            self._begin_stream().write(sse.KEEP_ALIVE, droppable=True)
        return self._end_unless_admitted() if self._stream else None

    async def _end_unless_admitted(self) -> None:
        """A call that began in time may finish after its token expires. A stream that only listens may not."""
        exchange = self._exchange
        is_admitted = is_call = exchange.item is not None
        with contextlib.suppress(Exception):  # in doubt, a call goes on and a stream that listens ends
            is_admitted = await self._site.host.gate.still_admits(
                self._headers, exchange.resource, exchange.identity, is_call=is_call
            )
        if exchange.item and not may_use(self._site.host.dispatcher.rights_now(exchange), exchange.item.facts):
            is_admitted = False
        if not is_admitted:
            self.cancel()

    def _head(self, extra: dict[str, str]) -> ResponseHeaders:
        headers = ResponseHeaders(extra)
        if "origin" in self._headers and self._origin:
            headers |= responses.cors_headers(self._headers["origin"])
        if not self._site.host.is_ready:
            headers["Connection"] = "close"
        return headers

    def _write(self, status: int, reply: dict[str, Any] | None, extra: dict[str, str] | None = None) -> None:
        if reply is None:
            body, fields = b"", {"Content-Length": "0"}
        elif self._replies_in_json or status != 200:
            body = msgspec.json.encode(reply)
            fields = {"Content-Type": JSON, "Content-Length": str(len(body))}
        else:
            body = event(reply)
            fields = {"Content-Type": responses.EVENT_STREAM, "Content-Length": str(len(body))}
        if extra:
            fields |= extra
        if status != 200 and (refusal := self._record.refusal):
            caller = self._record.principal
            fields |= self._site.refusal_headers(refusal, self._headers, self._origin, self.tool_set, caller)
            if self._hooks:
                self._hooks.pace_next_request()
        if len(body) > SHORT_BYTES and self._hooks and self._record.principal:
            self._hooks.count_against(self._record.principal.id)
        responses.write_head(self._connection, status, self._head(fields), b"" if self._verb == "HEAD" else body)
