"""Keeping one plugin served: spreading its calls, replacing its processes, and changing its release."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from typing import Any, Protocol

import msgspec

from mcphost.hosting.errors import NeedsSettings, PluginFailure
from mcphost.hosting.link import Observer
from mcphost.hosting.output import denial_hint
from mcphost.hosting.process import STOP_SECONDS, PluginProcess
from mcphost.hosting.release import Release
from mcphost.logs import Log
from mcphost.protocol.channel import CallMeta
from mcphost.protocol.errors import Fault, Refusal

MAX_BACKOFF_SECONDS = 30
MAX_UNSENT_BYTES = 32 * 2**20
STEADY_SECONDS = 10  # a process that lived this long, or served a call, was not part of a crash loop
WORTH_WAITING_SECONDS = 1


class SupervisorOwner(Protocol):
    def manifest_changed(self) -> None: ...
    def resource_updated(self, plugin: str, uri: str, principal_id: str | None) -> None: ...


class Supervisor:
    def __init__(self, release: Release, owner: SupervisorOwner, log: Log) -> None:
        self.name = release.spec.name
        self.release = release
        self.failure: PluginFailure | None = None  # why its last load failed
        self.calls = self.restarts = 0
        self.last_incident: dict[str, Any] | None = None
        self.is_listed = False  # whether a process of this release has passed every check
        self._owner = owner
        self._log = log
        self._failures_in_a_row = 0
        self._next_launch = 0.0
        self._waiters: dict[asyncio.Future[None], None] = {}
        self._leaving: set[asyncio.Task[Any]] = set()
        self._refill: asyncio.Task[None] | None = None
        self._refresh: asyncio.Task[None] | None = None
        self._is_suspended = True

    async def call(
        self, method: str, params: dict[str, Any], meta: CallMeta, timeout: float, observer: Observer | None
    ) -> msgspec.Raw:
        """Sent once, to one process, whatever happens to it."""
        while not (processes := self.release.processes):
            await self._wait_for_process(timeout)
        link = (processes[0] if len(processes) == 1 else min(processes, key=lambda each: len(each.link.pending))).link
        if (
            len(link.pending) >= self.release.spec.config.max_pending
            or link.transport.get_write_buffer_size() > MAX_UNSENT_BYTES
        ):
            raise _overloaded("The plugin is overloaded", 1)
        self.calls += 1
        reply = link.call(method, params, meta, timeout, observer)
        try:
            return await reply
        except asyncio.CancelledError:
            link.abandon(reply)
            raise

    async def _wait_for_process(self, timeout: float) -> None:
        backoff = self._next_launch - time.monotonic()
        if backoff > WORTH_WAITING_SECONDS or len(self._waiters) >= self.release.spec.config.max_pending:
            raise _overloaded("The plugin is restarting", backoff)
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = None
        try:
            await asyncio.wait_for(waiter, timeout)
        except TimeoutError:
            raise _overloaded("The plugin is restarting", 1) from None
        finally:
            del self._waiters[waiter]

    def _wake_waiters(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def record_incident(self, failure: PluginFailure, **fields: Any) -> str:
        hint = denial_hint(failure.cause) if self.release.spec.config.sandbox else {}
        incident = self._log.incident(
            plugin=self.name, **fields, exception=failure.cause, traceback=failure.traceback, **hint
        )
        self.last_incident = {"id": incident, "time": time.time()}
        return incident

    # Changing release: prepare, hand over, commit. Until commit, a failure leaves the old release serving.

    async def prepare(self, release: Release, *, start: bool) -> None:
        try:
            for _ in range(release.spec.config.processes if start else 1):
                release.processes.append(process := await release.launch(self))
                if start and not self._takes_turns(release):
                    await release.start(process)
        except BaseException:
            self.dismiss(release)
            raise

    def _takes_turns(self, release: Release) -> bool:
        return release is not self.release and (release.is_exclusive or self.release.is_exclusive)

    async def hand_over(self, release: Release) -> None:
        """An exclusive plugin stops before its successor starts. Calls queue meanwhile."""
        waiting = [process for process in release.processes if not process.link.expects_heartbeats]
        if not waiting:
            return
        self._suspend()
        old, self.release.processes = self.release.processes, []
        try:
            for process in old:
                await self._pause(process)
            await self._leavers_gone()
            for process in waiting:
                await release.start(process)
        except BaseException:
            self.dismiss(release)
            await self._leavers_gone()
            for process in old:
                with contextlib.suppress(PluginFailure):
                    await self.release.start(process)
                    self.release.processes.append(process)
            self.resume()
            raise
        for process in old:
            self._let_go(process.retire())

    async def _pause(self, process: PluginProcess) -> None:
        """End its lifespan but keep its code loaded, in case the successor fails to start."""
        process.link.expects_heartbeats = False
        await process.link.drain()
        try:
            await process.link.stop(STOP_SECONDS)
        except PluginFailure as failure:
            self.record_incident(failure)
            await process.retire(is_responsive=False)

    def commit(self, release: Release, failure: PluginFailure | None = None) -> None:
        """With `failure`, `release` has no process yet."""
        self._suspend()
        if release is not self.release:
            self.dismiss(self.release)
        self.release, self.failure, self.is_listed = release, failure, failure is None
        self._failures_in_a_row, self._next_launch = 0, 0.0
        if failure:
            self._back_off(at_least=1)

    def resume(self) -> None:
        """Take calls, and replace processes as they fail."""
        self._is_suspended = False
        for process in list(self.release.processes):
            if process.link.closed.done():
                self.process_failed(process, None)
            elif process.has_new_manifest:
                self._begin_refresh(process)
        self._wake_waiters()
        self._begin_refill()

    def dismiss(self, release: Release) -> None:
        while release.processes:
            self._let_go(release.processes.pop().retire())

    async def stop(self) -> None:
        """Cancelling this kills what has not finished."""
        self._suspend()
        self.dismiss(self.release)
        self._next_launch = time.monotonic() + MAX_BACKOFF_SECONDS
        self._wake_waiters()
        await asyncio.gather(*self._leaving)

    def _suspend(self) -> None:
        self._is_suspended = True
        for task in (self._refill, self._refresh):
            if task:
                task.cancel()
        self._refill = self._refresh = None

    def _let_go(self, leaving: Coroutine[Any, Any, Any]) -> None:
        self._leaving.add(task := asyncio.create_task(leaving))
        task.add_done_callback(self._leaving.discard)

    async def _leavers_gone(self) -> None:
        if self._leaving:
            await asyncio.wait(self._leaving)

    # Replacing processes.

    def process_failed(self, process: PluginProcess, cause: str | None) -> None:
        if process not in self.release.processes:
            return
        self.release.processes.remove(process)
        self.restarts += 1
        if process.link.has_served or time.monotonic() - process.launched > STEADY_SECONDS:
            self._failures_in_a_row = 0
        self._back_off()
        self._let_go(self._see_off(process, cause))
        self._begin_refill()

    async def _see_off(self, process: PluginProcess, cause: str | None) -> None:
        if cause:
            self.record_incident(PluginFailure(cause), pid=process.pid)
            await process.retire(is_responsive=False)
        else:
            self.record_incident(await asyncio.shield(process.ended), pid=process.pid)

    def _back_off(self, at_least: float = 0) -> None:
        delay = 0.1 * (2 ** min(self._failures_in_a_row, 10) - 1)
        self._next_launch = time.monotonic() + max(at_least, min(delay, MAX_BACKOFF_SECONDS))
        self._failures_in_a_row += 1

    def _begin_refill(self) -> None:
        is_hopeless = self.release.spec.problem or isinstance(self.failure, NeedsSettings)
        if not (self._is_suspended or is_hopeless) and (self._refill is None or self._refill.done()):
            self._refill = asyncio.create_task(self._keep_full(self.release))

    async def _keep_full(self, release: Release) -> None:
        while len(release.processes) < release.spec.config.processes:
            await asyncio.sleep(self._next_launch - time.monotonic())
            if release.is_exclusive:
                await self._leavers_gone()
            try:
                await release.start(process := await release.launch(self))
            except PluginFailure as failure:
                if self.failure is None or failure.cause != self.failure.cause:
                    self.record_incident(failure)
                self.failure = failure
                self._back_off(at_least=0 if self.is_listed else 1)
            else:
                release.processes.append(process)
                self.failure, self.is_listed = None, True
                self._log.info("plugin_started", plugin=self.name, pid=process.pid)
                self._owner.manifest_changed()
                if process.link.closed.done():
                    self.process_failed(process, None)
            self._wake_waiters()

    # What a running plugin announces.

    def process_notified(self, process: PluginProcess, method: str, params: dict[str, Any]) -> None:
        if method.endswith("/list_changed"):
            process.has_new_manifest = True
            self._begin_refresh(process)
        elif method == "notifications/resources/updated" and isinstance(params.get("uri"), str):
            principal_id = params.get("principal")
            self._owner.resource_updated(self.name, params["uri"], None if principal_id is None else str(principal_id))

    def _begin_refresh(self, process: PluginProcess) -> None:
        is_idle = self._refresh is None or self._refresh.done()
        if is_idle and not self._is_suspended and process in self.release.processes:
            self._refresh = asyncio.create_task(self._follow_manifest(self.release))

    async def _follow_manifest(self, release: Release) -> None:
        while process := next((each for each in release.processes if each.has_new_manifest), None):
            began = time.monotonic()
            try:
                await release.read_manifest(process)
            except PluginFailure as failure:
                self.record_incident(PluginFailure(f"its changed list is refused: {failure.cause}", failure.traceback))
            else:
                self._owner.manifest_changed()
            await asyncio.sleep(max(0.02, 4 * (time.monotonic() - began)))  # a restless plugin gets a fifth of the time


def _overloaded(message: str, retry_after: float) -> Refusal:
    return Refusal(Fault.OVERLOADED, message, retry_after=retry_after)
