"""The standalone HTTP server."""

import asyncio
import contextlib
import resource
import socket
import ssl
from collections.abc import Awaitable
from typing import Any, cast

from tornado import httputil
from tornado.http1connection import HTTP1Connection, HTTP1ConnectionParameters, HTTP1ServerConnection
from tornado.ioloop import PeriodicCallback
from tornado.web import Application

from mcphost.access.addresses import limit_group
from mcphost.access.gate import token_in
from mcphost.allowance import Allowance
from mcphost.loop_turns import loop_turns
from mcphost.protocol.errors import Refusal
from mcphost.protocol.messages import SHORT_BYTES
from mcphost.transport.http.endpoint import EndpointRequest
from mcphost.transport.http.routes import NotFoundHandler, routes
from mcphost.transport.http.server.connections import Connection, ConnectionPhase, Connections
from mcphost.transport.http.server.socket_stream import READ_BYTES, REQUEST_SECONDS, SocketStream
from mcphost.transport.http.site import Site, lower_case
from mcphost.tuning import release_free_memory

_ACCEPTED_AT_ONCE = 2  # A call takes a dozen turns of the loop, and in a burst each turn pays for this many.
MAX_WAITING_CONNECTIONS = 2048  # of one address, for their turn to be read
_CHUNKS_PER_SECOND = 10_000  # of all request bodies, past the first few hundred of each
_OTHER_BODY_BYTES = 64 * 2**10
# At shutdown, the time left for a request that may be on its way.
_LAST_WAITS = {ConnectionPhase.NEW: 2, ConnectionPhase.IDLE: 0.3}
_CANCEL_SECONDS = 0.3
_OPENING_SECONDS = {"http": 0.0004, "https": 0.0016}  # about what it costs to accept a connection, and to close it
_TOO_MANY = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class HttpServer(httputil.HTTPServerConnectionDelegate):
    """Tornado's HTTPServer, but on SocketStream, and with deadlines and caps of its own."""

    def __init__(self, site: Site, tls: ssl.SSLContext | None = None) -> None:
        self.site = site
        site.extend_deadline = self._extend_deadline
        self.connections = Connections(self._count_drop)
        self.started = asyncio.Event()  # until then, all but health checks wait
        self.health_paths = {site.prefix + "/healthz", site.prefix + "/readyz"}
        self._is_draining = False
        self.application = Application(
            routes(site),
            default_handler_class=NotFoundHandler,
            default_handler_args={"site": site},
            log_function=lambda handler: None,
        )
        self.tls = tls
        self._scratch = memoryview(bytearray(READ_BYTES))
        self._chunks = Allowance(_CHUNKS_PER_SECOND, _CHUNKS_PER_SECOND)
        self._parameters = HTTP1ConnectionParameters(
            chunk_size=READ_BYTES,
            max_header_size=site.host.config.server.max_header_bytes,
            max_body_size=_OTHER_BODY_BYTES,
        )
        self._listening = contextlib.ExitStack()
        self._sweeper = PeriodicCallback(self.connections.drop_overdue, 250)
        self._sweeper.start()
        self._releaser = PeriodicCallback(lambda: loop_turns().call("host", release_free_memory), 3000)
        self._releaser.start()
        self._all_closed = asyncio.Event()

    def listen_on(self, listener: socket.socket) -> None:
        self._listening.enter_context(listener)
        loop = asyncio.get_running_loop()
        loop.add_reader(listener, self._accept, listener)
        self._listening.callback(loop.remove_reader, listener)

    def _most_connections(self) -> int:
        """A quarter of the descriptors is kept for plugins and the store."""
        spare = resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4
        return min(self.site.host.config.server.max_connections, spare)

    def turns_away(self, owner: str) -> bool:
        """Connections that wait for a turn make no room at the cap, so one address gets at most half of it for them."""
        waiting = loop_turns().waiting(owner)
        is_flood = waiting > 0 and waiting >= min(MAX_WAITING_CONNECTIONS, self._most_connections() / 2)
        if is_flood:
            self._count_drop("flood")
        return is_flood

    def _accept(self, listener: socket.socket) -> None:
        most = self._most_connections()
        with contextlib.suppress(BlockingIOError, ConnectionAbortedError):
            # At the cap, one a turn: a connection dropped to make room frees its descriptor only later.
            for _ in range(max(1, min(most - len(self.connections), _ACCEPTED_AT_ONCE))):
                self._serve(*listener.accept(), most)

    def _serve(self, accepted: socket.socket, address: Any, most: int) -> None:
        peer = address[0] if isinstance(address, tuple) else "127.0.0.1"  # A Unix socket's peer is on this machine.
        owner, is_proxy = limit_group(peer), self.started.is_set() and self.site.host.gate.proxies.trusts(peer)
        if not is_proxy and self.turns_away(owner):
            accepted.close()
            return
        stream = SocketStream(accepted, self._scratch, self._chunks, self.tls)
        connection = Connection(stream, address, "https" if self.tls else "http", self.connections, owner, is_proxy)
        if self.connections.admit(connection, most, self.site.host.config.server.read_seconds):
            stream.connect(connection)
            HTTP1ServerConnection(cast(Any, stream), self._parameters, connection).start_serving(self)
        else:
            accepted.close()

    def start_request(self, server_conn: Any, request_conn: Any) -> httputil.HTTPMessageDelegate:
        """A request waits for a turn unless the one before it was served, since only then do rate limits bound it."""
        limits, connection = self.site.host.config.server, server_conn.context
        phase, seconds = ConnectionPhase.IDLE, limits.idle_seconds
        router = _RequestRouter
        if connection.was_served:
            connection.was_served = False
        else:
            if connection.phase is ConnectionPhase.NEW:
                phase, seconds = ConnectionPhase.NEW, limits.read_seconds
            if connection.is_proxy:
                router = _ProxiedRequestRouter
            else:
                connection.stream.pace_next_request()
        self.connections.await_client(connection, phase, _LAST_WAITS[phase] if self._is_draining else seconds)
        return router(self, server_conn, request_conn)

    def _extend_deadline(self, request_conn: Any, seconds: float) -> None:
        if not request_conn.context.stream.closed():
            self.connections.await_client(request_conn.context, ConnectionPhase.RECEIVING, seconds)

    def _count_drop(self, reason: str) -> None:
        if self.started.is_set():
            self.site.host.outcomes.metrics.dropped_connections[reason] += 1

    def on_close(self, server_conn: Any) -> None:
        self.connections.forget(server_conn.context)
        server_conn.context.stream.close()
        if not self.connections:
            self._all_closed.set()

    async def drain(self, seconds: float) -> None:
        """Accept no more, and give the requests in progress `seconds` to finish."""
        self._listening.close()
        self._is_draining = True
        self._parameters.no_keep_alive = True
        self.connections.shorten_waits(_LAST_WAITS)
        self._all_closed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if self.connections:
                    await self._all_closed.wait()
                await self.site.requests.wait()  # a session's call goes on without its connection
        self.site.requests.cancel()
        self._sweeper.stop()
        self._releaser.stop()
        self.connections.drop_all()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.site.requests.wait(), _CANCEL_SECONDS)


class _RequestRouter(httputil.HTTPMessageDelegate):
    """Routes a request, and moves its connection from phase to phase."""

    _handler: httputil.HTTPMessageDelegate
    _is_endpoint = False
    _piece_bytes = 0

    def __init__(self, server: HttpServer, server_conn: Any, request_conn: HTTP1Connection) -> None:
        self._server = server
        self._server_conn = server_conn
        self._request_conn = request_conn
        self._connection: Connection = server_conn.context

    def headers_received(self, start_line: Any, headers: httputil.HTTPHeaders) -> Awaitable[None] | None:
        server, path = self._server, start_line.path.partition("?")[0]
        if not (server.started.is_set() or path in server.health_paths):
            return self._once_started(start_line, headers)
        server.connections.await_client(
            self._connection, ConnectionPhase.RECEIVING, server.site.host.config.server.read_seconds
        )
        if path in server.site.endpoint_paths:
            self._is_endpoint = True
            self._handler = EndpointRequest(server.site, self._request_conn, self)
        elif tool_set := server.site.tool_set_at(path):
            self._is_endpoint = True
            self._handler = request = EndpointRequest(server.site, self._request_conn, self)
            request.tool_set = tool_set
        else:
            self._handler = server.application.start_request(self._server_conn, self._request_conn)
        return self._handler.headers_received(start_line, headers)

    async def _once_started(self, start_line: Any, headers: httputil.HTTPHeaders) -> None:
        await self._server.started.wait()
        if pending := self.headers_received(start_line, headers):
            await pending

    def data_received(self, chunk: bytes) -> Awaitable[None] | None:
        if not self._is_endpoint:
            self._connection.stream.count_for_request(len(chunk))
        elif len(chunk) > SHORT_BYTES and not self._piece_bytes:
            # The endpoint has a budget for the body, but Tornado keeps the last piece of it that it read.
            self._piece_bytes = READ_BYTES
            self._connection.stream.count_for_request(READ_BYTES)
        return self._handler.data_received(chunk)

    def finish(self) -> None:
        self._handler.finish()
        del self._handler  # It refers back to this, and a cycle would keep each request until the collector runs.

    def begin_answer(self) -> None:
        """Only the endpoint calls this. The other paths answer at once, so their deadline stands."""
        self._server.connections.begin_answer(self._connection, self._request_conn)
        if self._piece_bytes:
            self._connection.stream.count_for_request(-self._piece_bytes)

    def count_against(self, principal_id: str) -> None:
        self._connection.set_owner(principal_id)

    def discard_input(self, allowance: Allowance) -> None:
        self._connection.stream.discard_input(allowance)

    def pace_next_request(self) -> None:
        self._connection.was_served = False

    def await_reader(self) -> None:
        self._server.connections.await_client(
            self._connection, ConnectionPhase.SENDING, self._server.site.host.config.server.idle_seconds
        )

    def on_connection_close(self) -> None:
        if hasattr(self, "_handler"):
            self._handler.on_connection_close()
            del self._handler


class _ProxiedRequestRouter(_RequestRouter):
    """Only its head tells whose a trusted proxy's request is. So that is read at once, and the turn comes after it."""

    async def headers_received(self, start_line: Any, headers: httputil.HTTPHeaders) -> None:
        connection, named = self._connection, lower_case(headers)
        if caller := self._known_caller(start_line, named):
            connection.set_owner(caller)
        else:
            connection.set_owner(limit_group(self._server.site.client_address(named, self._request_conn)))
            if self._server.turns_away(connection.owner):
                connection.stream.write(_TOO_MANY)  # A proxy would take a bare close to mean that the host is down.
                self._request_conn.detach()
                return
            is_new = connection.phase is ConnectionPhase.NEW
            await connection.wait_for_turn(REQUEST_SECONDS + is_new * _OPENING_SECONDS[connection.protocol])
        if pending := super().headers_received(start_line, headers):
            await pending

    def _known_caller(self, start_line: Any, headers: dict[str, str]) -> str | None:
        """The id of a caller whose token was found valid before, if its own rate limits will count this request."""
        site, path = self._server.site, start_line.path.partition("?")[0]
        tool_set, token = site.tool_set_at(path), token_in(headers)
        if not (token and start_line.method == "POST" and (tool_set or path in site.endpoint_paths)):
            return None
        try:
            resource = site.own_origin(headers, self._request_conn) + site.path_of(tool_set)
        except Refusal:
            return None
        identity = site.host.gate.authenticator.recall(token, resource)
        return identity.principal.id if identity else None
