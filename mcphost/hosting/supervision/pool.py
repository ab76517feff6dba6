"""Keeping a release's processes at full strength, and seeing every process to its end."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, Protocol

from mcphost.hosting.errors import NeedsSettings, PluginFailure
from mcphost.hosting.links.upstream import Upstream
from mcphost.hosting.process.plugin_process import PluginProcess
from mcphost.hosting.supervision.backoff import Backoff
from mcphost.hosting.supervision.release import Release
from mcphost.logs import Log

MAX_LEAVING = 4  # for each of `processes`; past it, a troubled process stays at work until another has gone
RENEWAL_CHECK_SECONDS = 2


class PoolOwner(Protocol):
    def record_incident(self, failure: PluginFailure, **fields: Any) -> str: ...
    def processes_changed(self) -> None: ...
    def manifest_changed(self) -> None: ...
    def resource_updated(self, uri: str, principal_id: str | None) -> None: ...


class Pool:
    def __init__(self, release: Release, owner: PoolOwner, log: Log) -> None:
        self.release = release
        self.upstream = Upstream()
        self.backoff = Backoff()
        self.restarts = 0
        self.is_running = self.is_closed = False
        self._owner = owner
        self._log = log
        self._alive: set[PluginProcess] = set()
        self._paused: list[PluginProcess] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._upkeep: list[asyncio.Task[None]] = []
        self._is_short = asyncio.Event()
        self._has_news = asyncio.Event()

    def run(self) -> None:
        """Replace processes as they fail, and follow their lists."""
        if self.is_running or self.is_closed:
            return
        self.is_running = True
        self._drop_closed()
        if not (self.release.spec.problem or isinstance(self.release.failure, NeedsSettings)):
            self._upkeep = [self._spawn(self._keep_full(self.release)), self._spawn(self._follow_lists(self.release))]
        self._owner.processes_changed()

    def suspend(self) -> None:
        self.is_running = False
        while self._upkeep:
            self._upkeep.pop().cancel()
        self._owner.processes_changed()

    async def pause(self) -> None:
        """End every lifespan. The code stays loaded, and `run` starts it again, whatever is on disk by then."""
        self.suspend()
        self._paused += self.release.processes
        self.release.processes.clear()
        for process in self._paused:
            process.pause()
        await self._lifespans_ended()

    def switch_to(self, release: Release) -> None:
        self.suspend()
        if release is not self.release:
            self.dismiss(self.release)
        self.release, self.backoff = release, Backoff()
        if self.is_closed:
            self.dismiss(release)
        if release.failure:
            self.backoff.failed(at_least=1)

    def dismiss(self, release: Release) -> None:
        if release is self.release:
            release.processes += self._paused
            self._paused.clear()
        while release.processes:
            self._spawn(release.processes.pop().retire())

    async def close(self) -> None:
        """Cancelling this kills what has not finished."""
        self.is_closed = True
        self.suspend()
        self.dismiss(self.release)
        try:
            while waiting := [*self._tasks, *(process.ended for process in self._alive)]:
                await asyncio.wait(waiting)
        finally:
            for process in list(self._alive):
                process.kill("was stopped before its calls finished")

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _lifespans_ended(self) -> None:
        """Of every process that takes no calls."""
        others = self._alive.difference(self.release.processes)
        await asyncio.gather(*(asyncio.shield(each.lifespan_ended) for each in others))

    def process_launched(self, process: PluginProcess) -> None:
        self._alive.add(process)
        process.ended.add_done_callback(lambda _: self._alive.discard(process))

    def process_failed(self, process: PluginProcess, cause: str | None) -> None:
        serving = self.release.processes
        if process not in serving or not self.release.is_listed:
            return
        if cause and len(self._alive) - len(serving) >= MAX_LEAVING * self.release.spec.config.processes:
            return  # its link goes on reporting it
        serving.remove(process)
        self.restarts += 1
        self.backoff.crashed(process.started, was_called=process.last_call > 0, has_answered=process.link.has_answered)
        self._spawn(self._see_off(process, cause))
        self._is_short.set()

    def _drop_closed(self) -> None:
        """Those that failed before they were put to work."""
        for process in [each for each in self.release.processes if each.link.transport.is_closing()]:
            self.process_failed(process, None)

    async def _see_off(self, process: PluginProcess, cause: str | None) -> None:
        self._owner.record_incident(
            PluginFailure(cause) if cause else await asyncio.shield(process.ended), pid=process.pid
        )
        await process.retire(is_responsive=False)

    async def _keep_full(self, release: Release) -> None:
        while True:
            if len(release.processes) < release.spec.config.processes:
                await asyncio.sleep(self.backoff.remaining)
                await self._add_process(release)
            elif not self.backoff.remaining and (stale := release.outdated_process()):
                await self._renew(release, stale)
            else:
                self._is_short.clear()
                timer = asyncio.get_running_loop().call_later(RENEWAL_CHECK_SECONDS, self._is_short.set)
                await self._is_short.wait()
                timer.cancel()

    async def _renew(self, release: Release, stale: PluginProcess) -> None:
        self._log.info("plugin_renewing", plugin=release.spec.name, cause="a system file was replaced")
        if not release.is_exclusive:
            await self._add_process(release)
        if stale in release.processes and (release.is_exclusive or not release.failure):
            release.processes.remove(stale)
            self._spawn(stale.retire())

    async def _add_process(self, release: Release) -> None:
        if release.is_exclusive or self._paused:
            await self._lifespans_ended()
        self._paused = [each for each in self._paused if not each.link.transport.is_closing()]
        try:
            await release.start(process := self._paused.pop() if self._paused else await release.launch(self))
        except PluginFailure as failure:
            if release.failure is None or failure.cause != release.failure.cause:
                self._owner.record_incident(failure)
            release.failure = failure
            self.backoff.failed()
        else:
            release.processes.append(process)
            release.failure, release.is_listed = None, True
            self._log.info("plugin_started", plugin=release.spec.name, pid=process.pid)
            self._owner.manifest_changed()
            self._has_news.set()
            self._drop_closed()
        self._owner.processes_changed()

    def process_notified(self, process: PluginProcess, method: str, params: dict[str, Any]) -> None:
        if method.endswith("/list_changed"):
            process.has_new_manifest = True
            self._has_news.set()
        elif method == "notifications/resources/updated" and isinstance(params.get("uri"), str):
            principal_id = params.get("principal")
            self._owner.resource_updated(params["uri"], None if principal_id is None else str(principal_id))

    async def _follow_lists(self, release: Release) -> None:
        while True:
            process = next((each for each in release.processes if each.has_new_manifest), None)
            if process is None:
                self._has_news.clear()
                await self._has_news.wait()
                continue
            began = time.monotonic()
            try:
                release.manifest = await release.read_manifest(process)
            except PluginFailure as failure:
                cause = f"its changed list is refused: {failure.cause}"
                self._owner.record_incident(PluginFailure(cause, failure.traceback))
            else:
                self._owner.manifest_changed()
            await asyncio.sleep(max(0.02, 4 * (time.monotonic() - began)))  # a restless plugin gets a fifth of the time
