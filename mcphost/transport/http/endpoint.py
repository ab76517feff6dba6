"""One HTTP request to the MCP endpoint, from its headers to its reply. The guards run here, in their order."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from tornado import httputil
from tornado.http1connection import HTTP1Connection

from mcphost.access.gate import END_SESSION, token_in
from mcphost.protocol.errors import Fault, Refusal, cancelled, too_large
from mcphost.protocol.messages import Message, parse_message
from mcphost.protocol.revisions import Dialect, choose_dialect
from mcphost.serving.exchange import Exchange
from mcphost.serving.sessions import invalid_session
from mcphost.transport.http import responses
from mcphost.transport.http.responses import JSON, ResponseHeaders
from mcphost.transport.http.site import Site, lower_case
from mcphost.transport.http.sse import EventStream, event

_LINGER_SECONDS = 2


class EndpointRequest(httputil.HTTPMessageDelegate):
    """Also the request's Outlet: its response becomes an event stream when there is something to send."""

    _origin = ""  # set once Host and Origin have passed
    _linger: asyncio.TimerHandle | None = None  # set if it was refused before its body was read
    _stream: EventStream | None = None
    _lasting_for: str | None = None
    _replies_in_json = True
    _task: asyncio.Task[None]
    _exchange: Exchange

    def __init__(
        self, site: Site, connection: HTTP1Connection, on_unread: Callable[[Any, int], None] | None = None
    ) -> None:
        """`on_unread` is told the stream and size of a reply that the client has not taken at once."""
        self._on_unread = on_unread
        self._site = site
        self._connection = connection
        self._body = bytearray()

    # Reading.

    def headers_received(self, start_line: Any, headers: httputil.HTTPHeaders) -> None:
        self._verb: str = start_line.method
        self._headers = lower_case(headers)
        self._connection.set_max_body_size(2**63)  # Tornado would answer 400, with no body
        self._address = self._site.client_address(self._headers, self._connection)
        try:
            self._origin = self._site.own_origin(self._headers, self._connection)
            length = self._headers.get("content-length", "")
            if length.isdecimal():
                self._check_size(int(length[:18]))
        except Refusal as refusal:
            if "Expect" in headers:
                del headers["Expect"]  # or Tornado would invite the body
            self._refuse_unread(refusal)

    def data_received(self, chunk: bytes) -> None:
        if self._linger is None:
            self._body += chunk
            try:
                self._check_size(len(self._body))
            except Refusal as refusal:
                self._refuse_unread(refusal)

    def finish(self) -> None:
        if self._linger is not None:
            self._hang_up()
        elif self._verb == "OPTIONS":
            requested = self._headers.get("access-control-request-headers", "")
            responses.write_head(self._connection, 204, self._head(responses.preflight_headers(requested)), b"")
            self._connection.finish()
        else:
            self._task = asyncio.get_running_loop().create_task(self._serve())
            self._site.requests.add(self._task)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._site.host.config.server.max_body_bytes):
            raise too_large(limit)

    def _refuse_unread(self, refusal: Refusal) -> None:
        """Answer now, but go on reading for a moment: closing on a client that is still sending loses the answer."""
        self._body.clear()
        self._exchange = Exchange(Message(), Dialect.PLAIN, self._address)
        self._write(*self._site.host.dispatcher.refuse(self._exchange, refusal), {"Connection": "close"})
        self._linger = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._hang_up)

    def _hang_up(self) -> None:
        assert self._linger is not None
        self._linger.cancel()
        self._connection.close()

    # Answering.

    async def _serve(self) -> None:
        headers, connection, host = self._headers, self._connection, self._site.host
        message = parse_message(bytes(self._body), host.config.server.validation) if self._verb == "POST" else Message()
        self._body.clear()
        version = headers.get("mcp-protocol-version")
        dialect = choose_dialect(message.method, message.has_version_meta, version, "mcp-session-id" in headers)
        exchange = self._exchange = Exchange(message, dialect, self._address)
        exchange.headers = headers
        connection.set_close_callback(self._client_left)
        try:
            work = self._post(exchange) if self._verb == "POST" else self._other_verb(exchange)
            status, reply = await host.dispatcher.reply(exchange, work)
            if self._stream is None:
                body = self._write(200 if self._verb == "DELETE" and reply is None else status, reply)
            else:
                connection.write(body := event(reply) if reply and self._verb == "POST" else b"")
            connection.finish()
            if self._on_unread and connection.stream.writing():
                self._on_unread(connection.stream, len(body))
        except asyncio.CancelledError:
            connection.close()
        except Exception:
            connection.close()
            raise
        finally:
            exchange.outlet = None
            self._site.requests.remove(self._task)
            if self._stream is not None:
                self._site.streams.discard(self._stream)
            if self._lasting_for is not None:
                self._site.streams.release(self._lasting_for)

    async def _post(self, exchange: Exchange) -> Any:
        headers, host, message = self._headers, self._site.host, exchange.message
        takes_json, takes_stream, names_stream = responses.accepted_forms(headers.get("accept", ""))
        can_stream = takes_stream and host.config.server.streaming
        method = None if message.method == END_SESSION else message.method
        exchange.principal = await host.gate.admit(headers, self._address, method, self._origin + self._site.endpoint)
        content_type = headers.get("content-type", "")
        if content_type != JSON and responses.media_type(content_type) != JSON:
            raise Refusal(Fault.INVALID_REQUEST, f"Invalid request: Content-Type must be {JSON}")
        if message.defect:
            raise message.defect
        if not (takes_json or can_stream) and message.id is not None and message.method is not None:
            raise Refusal(Fault.NOT_ACCEPTABLE, f"Not acceptable: Accept must allow {JSON}")
        self._replies_in_json = takes_json
        if can_stream and (names_stream or exchange.dialect is not Dialect.PLAIN):
            exchange.outlet = self
        if exchange.dialect is not Dialect.STATELESS and method != "initialize":
            await host.dispatcher.sessions.join(exchange, headers.get("mcp-session-id"))
        return await host.dispatcher.answer(exchange)

    async def _other_verb(self, exchange: Exchange) -> None:
        headers, host = self._headers, self._site.host
        session_id = headers.get("mcp-session-id")
        if self._verb in ("GET", "HEAD") and not (self._verb == "GET" and session_id and host.config.server.streaming):
            raise Refusal(Fault.NOT_ALLOWED, "Method not allowed: POST JSON-RPC here; GET is a session's event stream")
        method = END_SESSION if self._verb == "DELETE" else None
        exchange.principal = await host.gate.admit(headers, self._address, method, self._origin + self._site.endpoint)
        if self._verb not in ("GET", "DELETE"):
            raise Refusal(Fault.INVALID_REQUEST, "Invalid request: use POST")
        if session_id is None:
            raise invalid_session(Fault.MISSING_SESSION)
        if exchange.dialect is Dialect.STATELESS:
            raise Refusal(Fault.INVALID_REQUEST, "Invalid request: this MCP-Protocol-Version has no sessions")
        await host.dispatcher.sessions.join(exchange, session_id)
        if self._verb == "DELETE":
            await host.store.end_session(session_id)
        elif responses.accepted_forms(headers.get("accept", ""))[1]:
            exchange.outlet = self
            await host.dispatcher.subscriptions.stream_session(exchange)
        else:
            raise Refusal(Fault.NOT_ACCEPTABLE, f"Not acceptable: Accept must allow {responses.EVENT_STREAM}")

    def _client_left(self) -> None:
        # In a session a lost connection is not a cancellation: the client says so itself.
        if self._exchange.dialect is not Dialect.SESSION or self._verb == "GET" or self._exchange.is_asking:
            self._task.cancel()

    # Writing.

    def open(self) -> None:
        if self._connection.stream.closed():
            raise cancelled()
        if self._lasting_for is None:
            self._site.streams.reserve(principal_id := self._exchange.caller.id)
            self._lasting_for = principal_id
        self._begin_stream()

    def send(self, message: dict[str, Any], *, droppable: bool = False) -> None:
        self._begin_stream().write(event(message), droppable=droppable)

    def _begin_stream(self) -> EventStream:
        if self._stream is None:
            is_allowed = partial(self._site.host.gate.still_admits, self._headers, self._origin + self._site.endpoint)
            self._stream = EventStream(self._connection, self._head({}), is_allowed, self._end_stream)
            self._site.streams.add(self._stream)
        return self._stream

    def _end_stream(self) -> None:
        self._task.cancel()

    def _head(self, own: dict[str, str]) -> ResponseHeaders:
        headers = ResponseHeaders(own)
        if "origin" in self._headers and self._origin:
            headers |= responses.cors_headers(self._headers["origin"])
        if not self._site.host.is_ready:
            headers["Connection"] = "close"
        return headers

    def _write(self, status: int, reply: dict[str, Any] | None, extra: dict[str, str] | None = None) -> bytes:
        exchange, headers, body = self._exchange, self._head(extra or {}), b""
        if reply is not None:
            in_json = self._replies_in_json or status != 200
            headers["Content-Type"] = JSON if in_json else responses.EVENT_STREAM
            body = msgspec.json.encode(reply) if in_json else event(reply)
        headers["Content-Length"] = str(len(body))
        if exchange.refusal and status != 200:
            site, had_token = self._site, token_in(self._headers) is not None
            headers |= responses.refusal_headers(
                exchange.refusal, site.host.config, site.metadata_url(self._origin), had_token
            )
        elif exchange.session and exchange.message.method == "initialize":
            headers["Mcp-Session-Id"] = exchange.session.id
        responses.write_head(self._connection, status, headers, b"" if self._verb == "HEAD" else body)
        return body
