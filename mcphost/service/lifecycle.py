"""The life of `mcphost serve`: listen, start, answer signals and commands, drain."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import socket
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from mcphost.config import Config, ConfigError
from mcphost.config.fields import is_loopback
from mcphost.host import Host
from mcphost.hosting.process.sandbox_plan import missing_protections
from mcphost.logs import LibraryLogHandler
from mcphost.service import systemd
from mcphost.service.control import ControlError, control_socket
from mcphost.service.operations import call_as_operator
from mcphost.service.status import plugin_states, resident_bytes
from mcphost.store import StoreError
from mcphost.transport.http.server.http_server import Server
from mcphost.transport.http.server.sockets import address_of, bind, tls_context
from mcphost.transport.http.site import Site
from mcphost.tuning import tune_memory
from mcphost.version import VERSION

_OPEN_MAX = 10_240  # macOS reports no limit on open files, but has this one
_REQUESTS_SHARE = 0.9  # of server.drain_seconds; one stuck call must leave the other plugins time to clean up


class Service:
    def __init__(self, host: Host, read_config: Callable[[], Config]) -> None:
        self.host = host
        self.url = ""
        self._read_config = read_config
        self._began = time.time()
        self._server = Server(Site(host), tls_context(host.config.server))
        self._passed_sockets = systemd.passed_sockets()
        self._stopping = asyncio.Event()
        self._one_reload = asyncio.Lock()
        self._reloads: set[asyncio.Task[Any]] = set()

    async def run(self, while_ready: Callable[[], AbstractAsyncContextManager[Any]] = contextlib.nullcontext) -> None:
        """Serve until SIGTERM or SIGINT. Raises ConfigError or StoreError if the host cannot start."""
        self._take_over_process()
        async with contextlib.AsyncExitStack() as running:
            running.callback(asyncio.create_task(systemd.feed_watchdog()).cancel)
            await running.enter_async_context(control_socket(self.host.config.state_dir, self._answer))
            starting, stopping = asyncio.create_task(self._start()), asyncio.create_task(self._stopping.wait())
            running.callback(stopping.cancel)
            await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
            if starting.cancel():
                await asyncio.wait([starting])
            running.push_async_callback(self._stop)
            if not starting.cancelled():
                starting.result()
                async with while_ready():
                    await stopping

    def _take_over_process(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._stopping.set)
        loop.add_signal_handler(signal.SIGHUP, self.reload)
        tune_memory()
        logging.getLogger().addHandler(LibraryLogHandler(self.host.log))
        with contextlib.suppress(ValueError, OSError):
            most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            wanted = _OPEN_MAX if most_files == resource.RLIM_INFINITY else most_files
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most_files))

    async def _start(self) -> None:
        config = self.host.config
        self._check_exposure(config)
        # A port of its own is taken first: a clash then runs no plugin, and health checks are answered meanwhile.
        # Clients of any other port are better off in systemd's queue, or with another host, until this one is ready.
        is_own_port = not (self._passed_sockets or config.server.share_port)
        sockets = self._listen() if is_own_port else []
        await self.host.start()
        authority, port = address_of((sockets or self._listen())[0])
        self.url = f"{'https' if config.server.tls_cert else 'http'}://{authority}{config.server.endpoint}"
        self._server.started.set()
        self.host.log.info("ready", url=self.url, port=port, pid=os.getpid(), version=VERSION)
        systemd.notify("READY=1", f"STATUS=Serving {self.url}")

    def _listen(self) -> list[socket.socket]:
        sockets = self._passed_sockets or bind(self.host.config.server)
        for listener in sockets:
            self._server.listen_on(listener)
        return sockets

    def _check_exposure(self, config: Config) -> None:
        """The configuration checks `server.host`, which a socket unit overrides."""
        addresses = [each.getsockname()[0] for each in self._passed_sockets if each.family != socket.AF_UNIX]
        if config.auth.allow_unauthenticated and not all(map(is_loopback, addresses)):
            raise ConfigError("auth.allow_unauthenticated cannot be combined with a socket unit that is not loopback")

    async def _stop(self) -> None:
        host, began = self.host, time.monotonic()
        self._stopping.set()
        if has_served := self._server.started.is_set():
            host.log.info("draining")
            systemd.notify("STOPPING=1", "STATUS=Draining")
        for task in self._reloads:
            task.cancel()
        await self._server.drain(_REQUESTS_SHARE * host.begin_drain() if has_served else 0)
        await host.stop()
        if has_served:
            host.log.info("stopped", seconds=round(time.monotonic() - began, 3))

    def reload(self) -> asyncio.Task[list[dict[str, Any]] | Exception]:
        """Begin a reload, after start-up and any earlier one. It gives the plugins that failed, or its refusal."""
        self._reloads.add(task := asyncio.create_task(self._reload()))
        task.add_done_callback(self._reloads.discard)
        if self._stopping.is_set():
            task.cancel()
        return task

    async def _reload(self) -> list[dict[str, Any]] | Exception:
        await self._server.started.wait()
        async with self._one_reload:
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                config = self._read_config()
                self._check_exposure(config)
                tls = tls_context(config.server)
                failures = await self.host.reload(config)
            except (ConfigError, StoreError) as error:
                self.host.log.error("reload_refused", cause=str(error))
                return error
            finally:
                if not self._stopping.is_set():
                    systemd.notify("READY=1")
            self._server.tls = tls
            self.host.log.info("reloaded", failed=sorted(failures))
            serving = {name for name, supervisor in self.host.fleet.supervisors.items() if supervisor.is_listed}
            return [
                {"plugin": name, "cause": failure.cause, "old_version_serves": name in serving}
                for name, failure in sorted(failures.items())
            ]

    async def _answer(self, request: dict[str, Any]) -> Any:
        """A command from the control socket."""
        if request["command"] == "status":
            return await self._status()
        await self._server.started.wait()
        if self._stopping.is_set():
            raise ControlError("the service is stopping")
        match request["command"]:
            case "call":
                return await call_as_operator(self.host, request["params"])
            case "offers":
                return self.host.fleet.offers()
            case "repin":
                await self.host.fleet.read_pins()
                return {}
            case "reload":
                if isinstance(outcome := await asyncio.shield(self.reload()), Exception):
                    raise outcome
                return {"pid": os.getpid(), "failed": outcome}
        raise ControlError(f"the running service has no command {request['command']}; restart it")

    async def _status(self) -> dict[str, Any]:
        has_started, config = self._server.started.is_set(), self.host.config
        return {
            "pid": os.getpid(),
            "version": VERSION,
            "state": "draining" if self._stopping.is_set() else "ready" if has_started else "starting",
            "url": self.url or None,
            "files": {"config": config.file and str(config.file), "pins": str(config.pin_file)},
            "started": self._began,
            "memory_bytes": resident_bytes([os.getpid()]),
            "connections": len(self._server.connections),
            "store_is_up": has_started and self.host.gate.authenticator.store_is_up,
            "missing_protections": missing_protections(),
            "plugins": await plugin_states(self.host) if has_started else [],
        }
