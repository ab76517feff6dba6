"""The standalone HTTP server."""

import asyncio
import contextlib
import resource
import ssl
from collections.abc import Awaitable
from typing import Any

from tornado import httputil
from tornado.http1connection import HTTP1Connection
from tornado.httpserver import HTTPServer
from tornado.ioloop import PeriodicCallback
from tornado.iostream import IOStream, UnsatisfiableReadError
from tornado.web import Application

from mcphost.transport.connections import Connections
from mcphost.transport.endpoint import EndpointRequest
from mcphost.transport.routes import NotFoundHandler, routes
from mcphost.transport.site import Site

_OTHER_BODY_BYTES = 64 * 2**10
_HEADERS_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
# At shutdown, the time left for a request that may be on its way: on a new connection, and on one that is idle.
_FIRST_REQUEST_SECONDS, _NEXT_REQUEST_SECONDS = 2, 0.3


class Server(HTTPServer):
    def initialize(self, site: Site, tls: ssl.SSLContext | None = None) -> None:  # type: ignore[override]
        self.site = site
        self.connections = Connections(self._count_drop)
        self.started = asyncio.Event()  # until then, all but health checks wait
        self.health_paths = {site.prefix + "/healthz", site.prefix + "/readyz"}
        self._is_draining = False
        self.unused: set[IOStream] = set()  # those that have yet to send their first request
        self.application = Application(
            routes(site),
            default_handler_class=NotFoundHandler,
            default_handler_args={"site": site},
            log_function=lambda handler: None,
        )
        super().initialize(
            self.application,
            ssl_options=tls,
            max_header_size=site.host.config.server.max_header_bytes,
            max_body_size=_OTHER_BODY_BYTES,
        )
        self.conn_params.header_timeout = None
        self._sweeper = PeriodicCallback(self.connections.drop_overdue, 250)
        self._sweeper.start()
        self._all_closed = asyncio.Event()

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        limits = self.site.host.config.server
        # A quarter of the descriptors is kept for plugins and the store.
        most = min(limits.max_connections, resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4)
        if self.connections.admit(stream, most, limits.read_seconds):
            self.unused.add(stream)
            _explain_long_headers(stream)
            super().handle_stream(stream, address)
        else:
            stream.close()

    def start_request(self, server_conn: Any, request_conn: Any) -> httputil.HTTPMessageDelegate:
        limits, stream = self.site.host.config.server, server_conn.stream
        seconds = limits.read_seconds if stream in self.unused else limits.idle_seconds
        self.connections.await_client(stream, self._last_wait_for(stream) if self._is_draining else seconds)
        return _Request(self, server_conn, request_conn)

    def _last_wait_for(self, stream: IOStream) -> float:
        return _FIRST_REQUEST_SECONDS if stream in self.unused else _NEXT_REQUEST_SECONDS

    def _count_drop(self, reason: str) -> None:
        if self.started.is_set():
            self.site.host.dispatcher.outcomes.metrics.dropped_connections[reason] += 1

    def on_close(self, server_conn: Any) -> None:
        super().on_close(server_conn)
        self.connections.forget(server_conn.stream)
        self.unused.discard(server_conn.stream)
        if not self.connections:
            self._all_closed.set()

    async def drain(self, seconds: float) -> None:
        """Accept no more, and give the requests in progress `seconds` to finish."""
        self.stop()
        self._is_draining = True
        self.conn_params.no_keep_alive = True
        self.connections.shorten_deadlines(self._last_wait_for)
        self._all_closed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if self.connections:
                    await self._all_closed.wait()
                if self.site.requests:  # a session's call goes on without its connection
                    await asyncio.wait(self.site.requests)
        for request in self.site.requests:
            request.cancel()
        self._sweeper.stop()
        self.connections.drop_all()
        if self.site.requests:
            await asyncio.wait(self.site.requests, timeout=_NEXT_REQUEST_SECONDS)


def _explain_long_headers(stream: IOStream) -> None:
    """Tornado hangs up on them without a word, and has no hook but the closing itself."""

    def close_fd() -> None:
        del stream.close_fd  # back to the class's own
        if isinstance(stream.error, UnsatisfiableReadError):
            with contextlib.suppress(OSError):
                stream.socket.send(_HEADERS_TOO_LARGE)
        stream.close_fd()

    stream.close_fd = close_fd  # type: ignore[method-assign]


class _Request(httputil.HTTPMessageDelegate):
    """Routes a request, and moves its connection's deadline along."""

    _handler: httputil.HTTPMessageDelegate

    def __init__(self, server: Server, server_conn: object, connection: HTTP1Connection) -> None:
        self._server = server
        self._server_conn = server_conn
        self._connection = connection

    def headers_received(self, start_line: Any, headers: httputil.HTTPHeaders) -> Awaitable[None] | None:
        server, path = self._server, start_line.path.partition("?")[0]
        if not (server.started.is_set() or path in server.health_paths):
            return self._once_started(start_line, headers)
        stream = self._connection.stream
        server.unused.discard(stream)
        server.connections.await_client(stream, server.site.host.config.server.read_seconds)
        server.connections.hold(stream, 0)  # a drain waits for its body
        if path in server.site.endpoint_paths:
            self._handler = EndpointRequest(server.site, self._connection, self._reply_is_unread)
        else:
            self._handler = server.application.start_request(self._server_conn, self._connection)
        return self._handler.headers_received(start_line, headers)

    async def _once_started(self, start_line: Any, headers: httputil.HTTPHeaders) -> None:
        await self._server.started.wait()
        if pending := self.headers_received(start_line, headers):
            await pending

    def data_received(self, chunk: bytes) -> Awaitable[None] | None:
        self._server.connections.hold(self._connection.stream, len(chunk))
        return self._handler.data_received(chunk)

    def finish(self) -> None:
        if isinstance(self._handler, EndpointRequest):  # the other paths answer at once, so their deadline stands
            self._server.connections.set_busy(self._connection.stream)
        self._handler.finish()

    def on_connection_close(self) -> None:
        if hasattr(self, "_handler"):
            self._handler.on_connection_close()

    def _reply_is_unread(self, size: int) -> None:
        stream, server = self._connection.stream, self._server
        server.connections.await_client(stream, server.site.host.config.server.idle_seconds)
        server.connections.hold(stream, size)
