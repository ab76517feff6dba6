"""One plugin as the host sees it: where its calls go or wait, and how it changes release."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Any, Protocol

import msgspec

from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.links.link import Observer
from mcphost.hosting.process.plugin_process import PluginProcess
from mcphost.hosting.process.sandbox_plan import denial_hint
from mcphost.hosting.supervision.backoff import AFTER_A_CALL_SECONDS
from mcphost.hosting.supervision.pool import Pool
from mcphost.hosting.supervision.release import Release
from mcphost.logs import Log
from mcphost.protocol.channel import CallMeta
from mcphost.protocol.errors import Fault, Refusal

MAX_UNSENT_BYTES = 32 * 2**20


class SupervisorOwner(Protocol):
    def manifest_changed(self) -> None: ...
    def resource_updated(self, plugin: str, uri: str, principal_id: str | None) -> None: ...


class Supervisor:
    def __init__(self, release: Release, owner: SupervisorOwner, log: Log) -> None:
        self.name = release.spec.name
        self.calls = 0
        self.waiting = 0  # calls that wait for a process
        self.last_incident: dict[str, Any] | None = None
        self._owner = owner
        self._log = log
        self._pool = Pool(release, self, log)
        self._changed = asyncio.Event()
        self._is_handing_over = False

    @property
    def release(self) -> Release:
        return self._pool.release

    @property
    def failure(self) -> PluginFailure | None:
        return self.release.failure

    @property
    def is_listed(self) -> bool:
        return self.release.is_listed

    @property
    def spec(self) -> PluginSpec:
        return self.release.spec

    @property
    def has_process(self) -> bool:
        """Whether `call` can be used now."""
        return bool(self._pool.release.processes)

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self.release.processes if process.pid]

    def watch_resource(self, uri: str) -> None:
        """A client wants to hear when `uri` changes."""
        self._pool.upstream.watch(uri)

    @property
    def restarts(self) -> int:
        return self._pool.restarts

    async def call(
        self, method: str, params: dict[str, Any], meta: CallMeta, timeout: float, observer: Observer | None
    ) -> msgspec.Raw:
        """Sent once, to one process, whatever happens to it. There must be one: see `wait_for_process`."""
        release = self._pool.release
        process = release.processes[0] if len(release.processes) == 1 else min(release.processes, key=_load)
        link = process.link
        if (
            len(link.pending) >= release.spec.config.max_pending
            or link.transport.get_write_buffer_size() > MAX_UNSENT_BYTES
        ):
            raise _overloaded("The plugin is overloaded")
        self.calls = process.last_call = self.calls + 1
        reply = link.call(method, params, meta, timeout, observer)
        try:
            return await reply
        except asyncio.CancelledError:
            link.abandon(reply)
            raise

    async def wait_for_process(self) -> None:
        pool, config = self._pool, self.release.spec.config
        if self.waiting >= config.max_pending * config.processes:
            raise _overloaded("The plugin is overloaded")
        self.waiting += 1
        try:
            async with asyncio.timeout(None) as limit:
                while not self.release.processes:
                    if pool.is_closed:
                        raise _overloaded("The plugin is stopping")
                    if not pool.is_running:
                        limit.reschedule(None)  # a reload fails no call, and each of its steps has a deadline
                    elif self.failure or pool.backoff.remaining > AFTER_A_CALL_SECONDS:
                        raise _overloaded("The plugin is restarting", pool.backoff.remaining)
                    elif limit.when() is None:
                        limit.reschedule(asyncio.get_running_loop().time() + config.start_seconds)
                    await self._changed.wait()
        except TimeoutError:
            raise _overloaded("The plugin is restarting") from None
        finally:
            self.waiting -= 1

    def processes_changed(self) -> None:
        self._changed.set()
        self._changed.clear()

    def manifest_changed(self) -> None:
        self._owner.manifest_changed()

    def resource_updated(self, uri: str, principal_id: str | None) -> None:
        self._owner.resource_updated(self.name, uri, principal_id)

    def record_incident(self, failure: PluginFailure, **fields: Any) -> str:
        hint = denial_hint(self.release.spec.config, f"{failure.cause} {failure.traceback}")
        incident = self._log.incident(
            plugin=self.name, **fields, exception=failure.cause, traceback=failure.traceback, **hint
        )
        self.last_incident = {"id": incident, "time": time.time()}
        return incident

    # Changing release: prepare, hand over, commit, resume. Until commit, a failure leaves the old release serving.

    async def prepare(self, release: Release, *, start: bool) -> None:
        with self._dismissing_on_failure(release):
            for _ in range(release.spec.config.processes if start else 1):
                release.processes.append(process := await release.launch(self._pool))
                if start and not self._takes_turns(release):
                    await release.start(process)

    def _takes_turns(self, release: Release) -> bool:
        return release is not self.release and (release.is_exclusive or self.release.is_exclusive)

    async def hand_over(self, release: Release) -> None:
        """An exclusive plugin stops before its successor starts. Calls queue meanwhile."""
        with self._dismissing_on_failure(release):
            for process in release.processes:
                if process.link.transport.is_closing():
                    raise await asyncio.shield(process.ended)
            if unstarted := [process for process in release.processes if not process.started]:
                self._is_handing_over = True
                await self._pool.pause()
                for process in unstarted:
                    await release.start(process)

    @contextlib.contextmanager
    def _dismissing_on_failure(self, release: Release) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.dismiss(release)
            raise

    def dismiss(self, release: Release) -> None:
        """Give up a release that has not been committed."""
        self._pool.dismiss(release)
        if self._is_handing_over:
            self.resume()

    def commit(self, release: Release, failure: PluginFailure | None = None) -> None:
        """With `failure`, `release` has no process yet."""
        release.failure, release.is_listed = failure, failure is None
        self._pool.switch_to(release)

    def resume(self) -> None:
        self._is_handing_over = False
        self._pool.run()

    async def stop(self) -> None:
        """Cancelling this kills what has not finished."""
        await self._pool.close()


def _load(process: PluginProcess) -> tuple[int, int]:
    return len(process.link.pending), process.last_call


def _overloaded(message: str, retry_after: float = 1) -> Refusal:
    return Refusal(Fault.OVERLOADED, message, retry_after=retry_after)
