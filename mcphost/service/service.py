"""A host with its own HTTP server: how it starts, reloads and stops."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from functools import partial

from mcphost.audit import HOST, Actor
from mcphost.background import TaskSet
from mcphost.config import Config, ConfigError
from mcphost.config.fields import is_loopback
from mcphost.console.mounting import add_console
from mcphost.host import Host
from mcphost.hosting.reload_scope import EVERY_PLUGIN, ReloadScope
from mcphost.operations.base import run_operation
from mcphost.operations.control import ControlError
from mcphost.operations.runner import HostRunner, ReloadResult
from mcphost.service import systemd
from mcphost.store import StoreError
from mcphost.transport.http.server.http_server import HttpServer
from mcphost.transport.http.server.sockets import address_of, bind, hold_twin_address, tls_context
from mcphost.transport.http.site import Site
from mcphost.version import VERSION

_REQUESTS_SHARE = 0.9  # of server.drain_seconds; one stuck call must leave the other plugins time to clean up


ReloadOutcome = ReloadResult | Exception  # An exception says why nothing was changed.


class Service(HostRunner):
    def __init__(self, host: Host, read_config: Callable[[], Config]) -> None:
        super().__init__(host)
        add_console(site := Site(host), self)
        self.server = HttpServer(site, tls_context(host.config.server))
        self.started = self.server.started
        self.stopping = asyncio.Event()
        self._read_config = read_config
        self._passed_sockets = systemd.passed_sockets()
        self._one_reload = asyncio.Lock()
        self._passed_network_sockets = [each for each in self._passed_sockets if each.family != socket.AF_UNIX]
        self._reloads = TaskSet()

    @property
    def has_started(self) -> bool:
        return self.started.is_set()

    @property
    def is_stopping(self) -> bool:
        return self.stopping.is_set()

    @property
    def connections(self) -> int:
        return len(self.server.connections)

    async def wait_until_started(self) -> None:
        await self.started.wait()
        if self.is_stopping:
            raise ControlError("the service is stopping")

    async def start(self) -> None:
        config = self.host.config
        self._check_exposure(config)
        for listener in self._passed_network_sockets:
            hold_twin_address(listener)
        # A port of its own is taken first: a clash then runs no plugin, and health checks are answered meanwhile.
        # Clients of any other port are better off in systemd's queue, or with another host, until this one is ready.
        is_own_port = not (self._passed_sockets or config.server.share_port)
        sockets = self._listen() if is_own_port else []
        await self.host.start()
        self.peers.join(partial(run_operation, self))
        authority, port = address_of((sockets or self._listen())[0])
        self.url = f"{'https' if config.server.tls_cert else 'http'}://{authority}{config.server.endpoint}"
        self.started.set()
        self.host.log.info("ready", url=self.url, port=port, pid=os.getpid(), version=VERSION)
        systemd.notify("READY=1", f"STATUS=Serving {self.url}")

    def _listen(self) -> list[socket.socket]:
        sockets = self._passed_sockets or bind(self.host.config.server)
        for listener in sockets:
            self.server.listen_on(listener)
        return sockets

    def _check_exposure(self, config: Config) -> None:
        """The configuration checks `server.host`, but a socket unit overrides that setting."""
        addresses = [each.getsockname()[0] for each in self._passed_network_sockets]
        if config.auth.allow_unauthenticated and not all(map(is_loopback, addresses)):
            raise ConfigError("auth.allow_unauthenticated cannot be combined with a socket unit that is not loopback")

    def reload(self, scope: ReloadScope = EVERY_PLUGIN, actor: Actor = HOST) -> asyncio.Task[ReloadOutcome]:
        """Begin a reload. It runs after start-up and after any earlier reload."""
        task = self._reloads.start(self._reload(scope, actor))
        if self.stopping.is_set():
            task.cancel()
        return task

    async def reload_now(self, scope: ReloadScope, actor: Actor) -> ReloadResult:
        if isinstance(outcome := await self.reload(scope, actor), Exception):
            raise outcome
        return outcome

    async def _reload(self, scope: ReloadScope, actor: Actor) -> ReloadOutcome:
        await self.started.wait()
        async with self._one_reload:
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                config = self._read_config()
                self._check_exposure(config)
                tls = tls_context(config.server)
                failures = await self.host.reload(config, scope, actor)
            except (ConfigError, StoreError) as error:
                self.host.log.error("reload_refused", cause=str(error))
                return error
            finally:
                if not self.stopping.is_set():
                    systemd.notify("READY=1")
            self.server.tls = tls
            restarted, outdated = self.host.fleet.restarted, self.host.fleet.outdated
            self.host.log.info("reloaded", failed=sorted(failures), restarted=restarted, outdated=outdated)
            return ReloadResult(failures, restarted, outdated)

    async def stop(self) -> None:
        host, began = self.host, time.monotonic()
        self.stopping.set()
        if has_served := self.started.is_set():
            host.log.info("draining")
            systemd.notify("STOPPING=1", "STATUS=Draining")
        self._reloads.cancel()
        await self.server.drain(_REQUESTS_SHARE * host.begin_drain() if has_served else 0)
        await host.stop()
        if has_served:
            host.log.info("stopped", seconds=round(time.monotonic() - began, 3))
