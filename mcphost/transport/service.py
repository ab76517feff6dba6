"""The life of `mcphost serve`: bind, start, answer signals, drain."""

import asyncio
import contextlib
import logging
import resource
import signal
import socket
import ssl
import time
from collections.abc import Callable

from tornado.netutil import bind_sockets

from mcphost.config import Config, ConfigError
from mcphost.config.model import ServerConfig
from mcphost.host import Host
from mcphost.hosting.errors import PluginFailure
from mcphost.logs import LibraryLogHandler
from mcphost.store import StoreError
from mcphost.transport.server import Server
from mcphost.transport.site import Site


class Service:
    def __init__(self, host: Host, read_config: Callable[[], Config]) -> None:
        self.host = host
        self.url = ""
        self.stopping = asyncio.Event()
        self._read_config = read_config
        self._tls = _tls_context(host.config.server)
        self._reloads: set[asyncio.Task[None]] = set()
        self._server: Server | None = None

    async def start(self) -> None:
        loop, host = asyncio.get_running_loop(), self.host
        logging.getLogger().addHandler(LibraryLogHandler(host.log))
        with contextlib.suppress(ValueError, OSError):
            most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stopping.set)
        loop.add_signal_handler(signal.SIGHUP, self.reload_soon)
        await host.start()
        try:
            sockets = _bind(host.config.server)
        except ConfigError:
            await host.stop()
            raise
        self._server = Server(Site(host), self._tls)
        self._server.add_sockets(sockets)
        address, port = sockets[0].getsockname()[:2]
        authority = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        self.url = f"{'https' if self._tls else 'http'}://{authority}{host.config.server.endpoint}"
        host.log.info("ready", url=self.url, port=port)

    async def reload(self) -> dict[str, PluginFailure]:
        """Raises ConfigError or StoreError."""
        config = self._read_config()
        tls = _tls_context(config.server)
        failures = await self.host.reload(config)
        if self._server:
            self._server.ssl_options = tls
        self.host.log.info("reloaded", failed=sorted(failures))
        return failures

    def reload_soon(self) -> None:
        async def reload() -> None:
            try:
                await self.reload()
            except (ConfigError, StoreError) as error:
                self.host.log.error("reload_refused", cause=str(error))

        if self.host.is_ready:
            self._reloads.add(task := asyncio.create_task(reload()))
            task.add_done_callback(self._reloads.discard)

    async def stop(self) -> None:
        assert self._server is not None
        self.host.log.info("draining")
        for task in self._reloads:
            task.cancel()
        began = time.monotonic()
        await self._server.drain(self.host.config.server.drain_seconds)
        await self.host.stop()
        self.host.log.info("stopped", seconds=round(time.monotonic() - began, 3))


def _bind(server: ServerConfig) -> list[socket.socket]:
    try:
        return bind_sockets(server.port, server.host, backlog=socket.SOMAXCONN, reuse_port=server.share_port)
    except OSError as error:
        raise ConfigError(f"cannot listen on {server.host}:{server.port}: {error.strerror}") from None


def _tls_context(server: ServerConfig) -> ssl.SSLContext | None:
    if server.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(server.tls_cert, server.tls_key, password="")
    except OSError as error:
        raise ConfigError(f"server.tls_cert and tls_key cannot be loaded: {error.strerror}") from None
    return context
