"""One plugin as the host sees it: its state, its releases and their processes. Only Supervisor changes any of them."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal, get_args

import msgspec

from mcphost.allowance import Allowance
from mcphost.background import TaskSet
from mcphost.headroom import has_headroom
from mcphost.hosting.catalog.items import Manifest
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import LaunchAgain, NeedsSettings, PluginFailure, overloaded
from mcphost.hosting.hints import failure_hint
from mcphost.hosting.links.link import Observer, PluginLink
from mcphost.hosting.links.object_client import ObjectClient
from mcphost.hosting.links.parked_calls import is_parked
from mcphost.hosting.links.sdk_client import IsServerObject
from mcphost.hosting.links.server_memory import FindLister, ServerMemory
from mcphost.hosting.links.time_limit import TimeLimit
from mcphost.hosting.process.plugin_process import PluginProcess
from mcphost.hosting.report import LastIncident
from mcphost.hosting.supervision.backoff import AFTER_A_CALL_SECONDS, Backoff
from mcphost.hosting.supervision.open_questions import OpenQuestions
from mcphost.hosting.supervision.source_files import SourceFiles
from mcphost.hosting.supervision.startup import Fingerprint, Startup, stage
from mcphost.hosting.supervision.stored_manifest import SelfDescription, StoredManifest
from mcphost.logs import Log
from mcphost.protocol.channel import BACKGROUND_ERROR, CallMeta

MAX_LEAVING = 4  # for each of `processes`; past it, a troubled process stays at work until another has gone
RENEWAL_CHECK_SECONDS = 2
SHORTEST_USE_CHECK_SECONDS, LONGEST_USE_CHECK_SECONDS = 0.05, 2
BACKGROUND_INCIDENTS_PER_SECOND, BACKGROUND_INCIDENTS_BURST = 1, 20


class Phase(Enum):
    INACTIVE = auto()  # Nothing is replaced. A plugin begins here, and stays here if it is only being checked.
    RUNNING = auto()  # Failed processes are replaced, and changed lists are read.
    ASLEEP = auto()  # It was not used for `idle_seconds`. Its items stay listed, and its next use starts a process.
    HANDING_OVER = auto()  # An exclusive plugin has been paused for its successor. Calls queue with no time limit.
    STOPPED = auto()  # Calls are refused, and the last processes finish.


INACTIVE, RUNNING, ASLEEP, HANDING_OVER, STOPPED = Phase
Move = Literal["hand over", "give up", "commit", "resume", "sleep", "wake", "stop"]

# A load prepares a release, hands over to it if the plugin is exclusive, and then gives it up or commits and resumes.
# One that was listed from its stored manifest has no process, so it goes to sleep in place of resuming.
# Loads take turns, so a hand-over never meets another. A stop can come at any point, and nothing undoes it.
_ANY_LOAD: dict[Move, Phase] = {"hand over": HANDING_OVER, "commit": INACTIVE, "stop": STOPPED}
MOVES: dict[Phase, dict[Move, Phase]] = {
    INACTIVE: _ANY_LOAD | {"give up": INACTIVE, "resume": RUNNING, "sleep": ASLEEP},
    RUNNING: _ANY_LOAD | {"give up": RUNNING, "resume": RUNNING, "sleep": ASLEEP},
    ASLEEP: _ANY_LOAD | {"give up": ASLEEP, "resume": ASLEEP, "wake": RUNNING},
    HANDING_OVER: {"give up": RUNNING, "commit": INACTIVE, "stop": STOPPED},
    STOPPED: dict.fromkeys(get_args(Move), STOPPED),
}


@dataclass(eq=False)
class Release:
    """One plugin as one load of the configuration found it."""

    spec: PluginSpec
    startup: Startup
    fingerprint: Fingerprint  # as it was when this was loaded
    manifest: Manifest | None = None
    declared: Manifest | None = None  # the manifest before any lifespan added to it
    processes: list[PluginProcess] = field(default_factory=list)  # those that take its calls
    failure: PluginFailure | None = None  # why its last process did not come up
    is_listed: bool = False  # whether one of its processes has passed every check
    idle_seconds: float | None = None  # None if it never sleeps
    stored: StoredManifest | None = None  # where its manifest is kept, if it may sleep
    remembered: SelfDescription | None = None  # what is kept there
    has_failed_successor: bool = False  # Then what is on disk may not start, so its processes are worth keeping.

    @property
    def is_exclusive(self) -> bool:
        return self.manifest is not None and self.manifest.exclusive


class Supervisor:
    def __init__(
        self,
        release: Release,
        log: Log,
        on_manifest: Callable[[], None],
        on_resource_update: Callable[[str, str, str | None], None],
        find_lister: FindLister | None,
        has_subscribers: Callable[[], bool],
    ) -> None:
        """`on_resource_update` hears the plugin's name, the URI, and the principal that it concerns, if only one."""
        self.name = release.spec.name
        self.release = release
        self.phase = INACTIVE
        self.calls = 0
        self.restarts = 0
        self.last_incident: LastIncident | None = None
        self.reload_failure: PluginFailure | None = None  # of the last reload, if that left the old release serving
        self.questions = OpenQuestions()
        self._has_subscribers = has_subscribers
        self._log = log
        self._on_manifest = on_manifest
        self._on_resource_update = on_resource_update
        self._memory = ServerMemory(find_lister)
        self._backoff = Backoff()
        self._queued_calls: Counter[str] = Counter()  # by caller
        self._background_incidents = Allowance(BACKGROUND_INCIDENTS_PER_SECOND, BACKGROUND_INCIDENTS_BURST)
        self._drops_incidents_until = 0.0
        self._alive: set[PluginProcess] = set()  # of every release, until nothing of them is left
        self._paused: list[PluginProcess] = []  # of this release, kept in case its successor fails
        self._upkeep = TaskSet()  # runs only in RUNNING
        self._retiring = TaskSet()
        self._storing = TaskSet()
        self._one_write = asyncio.Lock()
        self._changed = asyncio.Event()  # The queued calls wait for this.
        self._needs_process = asyncio.Event()
        self._has_new_manifest = asyncio.Event()

    @property
    def spec(self) -> PluginSpec:
        return self.release.spec

    @property
    def failure(self) -> PluginFailure | None:
        return self.release.failure

    @property
    def is_listed(self) -> bool:
        return self.release.is_listed

    @property
    def is_asleep(self) -> bool:
        return self.phase is ASLEEP

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self.release.processes if process.pid]

    # Calls.

    def call(
        self,
        caller: str,
        method: str,
        params: dict[str, Any],
        meta: CallMeta,
        limit: TimeLimit,
        observer: Observer | None,
    ) -> tuple[asyncio.Future[msgspec.Raw], PluginLink]:
        """Sent once, to one process. There must be one: see `wait_for_process`. `caller` is a principal's id.

        Returns the reply, and the link on which to abandon it. Only after NeverStarted may a call be sent again.
        """
        processes, max_pending = self.release.processes, self.release.spec.config.max_pending
        for process in processes if len(processes) == 1 else sorted(processes, key=_load):
            if (link := process.link).has_room_for(caller, max_pending):
                break
        else:
            if not is_parked(params.get("requestState")):  # A parked call has its room already.
                raise overloaded()
        self.calls = process.last_call = self.calls + 1
        return link.client.call(caller, method, params, meta, limit, observer), link

    def abandon_round(self, state: str | None) -> None:
        """The questions that came with `state` will get no answer."""
        self._memory.parked.abandon(state)

    async def wait_for_process(self, caller: str) -> None:
        config, queued = self.spec.config, self._queued_calls
        if not has_headroom(config.max_pending * config.processes, queued.total(), queued[caller]):
            raise overloaded()
        queued[caller] += 1
        try:
            async with asyncio.timeout(None) as limit:
                while not self.release.processes:
                    self._wake()
                    if self.phase is STOPPED:
                        raise overloaded("The plugin is stopping")
                    if self.phase is not RUNNING:
                        limit.reschedule(None)  # a reload fails no call, and each of its steps has a deadline
                    elif self.failure and self.release.idle_seconds and self.last_incident:
                        message = f"The plugin could not start (incident {self.last_incident.id})"
                        raise overloaded(message, self._backoff.remaining)
                    elif self.failure or self._backoff.remaining > AFTER_A_CALL_SECONDS:
                        raise overloaded("The plugin is restarting", self._backoff.remaining)
                    elif limit.when() is None:
                        limit.reschedule(asyncio.get_running_loop().time() + config.start_seconds)
                    await self._changed.wait()
        except TimeoutError:
            raise overloaded("The plugin is restarting") from None
        finally:
            queued[caller] -= 1
            if not queued[caller]:
                del queued[caller]

    def _tell_queued_calls(self) -> None:
        self._changed.set()
        self._changed.clear()

    def watch_resource(self, uri: str) -> None:
        """A client wants to hear when `uri` changes."""
        self._memory.watch(uri)
        self._wake()

    def record_incident(self, failure: PluginFailure, **fields: Any) -> str:
        hint = failure_hint(self.spec.config, f"{failure.cause} {failure.traceback}")
        incident = self._log.incident(
            plugin=self.name, **fields, exception=failure.cause, traceback=failure.traceback, **hint
        )
        self.last_incident = LastIncident(incident, time.time())
        return incident

    # Changing release. Until the commit, a failure leaves the old release serving.

    def _move(self, move: Move) -> None:
        before, self.phase = self.phase, MOVES[self.phase][move]
        if before is RUNNING and self.phase is not RUNNING:
            self._upkeep.cancel()
        elif before is not RUNNING and self.phase is RUNNING:
            self._drop_closed()
            if not (self.spec.problem or isinstance(self.failure, NeedsSettings)):
                self._upkeep.start(self._keep_full(self.release))
                self._upkeep.start(self._follow_lists(self.release))
                if self.release.idle_seconds:
                    self._upkeep.start(self._sleep_when_unused(self.release.idle_seconds))
        self._tell_queued_calls()

    async def prepare(self, release: Release, *, start: bool, may_recall: bool) -> None:
        """If it `may_recall`, a stored manifest takes the place of a process."""
        self._memory.is_of_session_era = False  # Its server may have been upgraded.
        with self._giving_up_on_failure(release):
            if may_recall and await self._recall(release):
                return
            for _ in range(release.spec.config.processes if start else 1):
                release.processes.append(process := await self._launch(release))
                takes_turns = release is not self.release and (release.is_exclusive or self.release.is_exclusive)
                if start and not takes_turns:
                    await self._start(release, process)

    async def hand_over(self, release: Release) -> None:
        """An exclusive plugin ends its lifespan before its successor starts one, but keeps its code loaded."""
        with self._giving_up_on_failure(release):
            for process in release.processes:
                if process.link.is_closing:
                    raise await asyncio.shield(process.ended)
            if unstarted := [process for process in release.processes if not process.started]:
                if running := self._count_tasks():  # Every call would queue for as long as they run.
                    raise PluginFailure(
                        f"it is exclusive, and has {running} tasks running; "
                        "reload once they have ended, or end them with `mcphost tasks cancel`"
                    )
                self._move("hand over")
                self._paused += self.release.processes
                self.release.processes.clear()
                for process in self._paused:
                    process.link.make_deadlines_firm()
                    process.pause()
                await self._other_lifespans_ended()
                for process in unstarted:
                    await self._start(release, process)

    def _count_tasks(self) -> int:
        return sum(each.link.count_jobs() for each in self.release.processes)

    @contextlib.contextmanager
    def _giving_up_on_failure(self, release: Release) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.give_up(release)
            raise

    def give_up(self, release: Release) -> None:
        """End a release that has not been committed."""
        self.release.has_failed_successor = release is not self.release
        self._retire(release)
        self._move("give up")

    def commit(self, release: Release, failure: PluginFailure | None = None) -> None:
        """With `failure`, `release` has no process yet."""
        release.failure, release.is_listed = failure, failure is None
        self._move("commit")
        if release is not self.release:
            self._retire(self.release)
        self.release, self._backoff = release, Backoff()
        if self.phase is STOPPED:
            self._retire(release)
        if failure:
            self._backoff.failed(at_least=1)

    def resume(self) -> None:
        if self.phase is INACTIVE and self.is_listed and not self.release.processes:
            self._sleep()  # It was listed from its stored manifest.
        else:
            self._move("resume")
            self._remember()

    async def stop(self) -> None:
        """Cancelling this kills what has not finished."""
        self._move("stop")
        self._memory.parked.abandon_all()
        self._retire(self.release)
        try:
            while waiting := [*self._upkeep, *self._retiring, *self._storing, *(each.ended for each in self._alive)]:
                await asyncio.wait(waiting)
        finally:
            for process in list(self._alive):
                process.kill("was stopped before its calls finished")

    # Sleep.

    async def _sleep_when_unused(self, idle_seconds: float) -> None:
        """It looks from time to time, so that a call need not note when it ends."""
        pause = min(max(idle_seconds / 10, SHORTEST_USE_CHECK_SECONDS), LONGEST_USE_CHECK_SECONDS)
        unused_since: float | None = None
        while unused_since is None or time.monotonic() - unused_since < idle_seconds:
            calls = self.calls
            await asyncio.sleep(pause)
            is_unused = self.calls == calls and self._can_sleep()
            unused_since = (unused_since or time.monotonic()) if is_unused else None
        self._sleep()

    def _sleep(self) -> None:
        self._log.info("plugin_asleep", plugin=self.name)
        self._move("sleep")
        self._remember()
        self._retire(self.release)

    def _can_sleep(self) -> bool:
        """One that has failed goes on being retried, and one that offers nothing could never be woken by a call."""
        release = self.release
        if release.failure or release.has_failed_successor or not (release.manifest and release.manifest.items):
            return False
        is_called = self._queued_calls or any(process.link.calls_in_flight() for process in release.processes)
        return bool(release.processes) and not (is_called or self.questions or self._has_subscribers())

    def _wake(self) -> None:
        """Its last process may still be cleaning up. Only an exclusive plugin's next one waits for that."""
        if self.phase is ASLEEP:
            self._log.info("plugin_waking", plugin=self.name)
            self.release.has_failed_successor = False
            self._move("wake")

    async def _recall(self, release: Release) -> bool:
        description = await asyncio.to_thread(release.stored.read) if release.stored else None
        if description and (manifests := await release.startup.recall(description, self._log.secrets)):
            release.declared, release.manifest = manifests
            release.remembered = description
            return True
        return False

    def _remember(self) -> None:
        """Store the listed manifest for the next host."""
        release = self.release
        if release.stored and release.is_listed and (sources := release.startup.sources):
            description = release.startup.description_of(release.manifest)
            if description and description != release.remembered:
                release.remembered = description
                self._storing.start(self._store(release, release.stored, description, sources))

    async def _store(
        self, release: Release, stored: StoredManifest, description: SelfDescription, sources: SourceFiles
    ) -> None:
        async with self._one_write:
            # A process runs what is on disk when it starts, and that may no longer be what this release was.
            if await asyncio.to_thread(release.startup.fingerprint) == release.fingerprint:
                try:
                    await asyncio.to_thread(stored.write, description, sources)
                except OSError as error:
                    message = f"its items cannot be stored, so the next host will start it: {error.strerror}"
                    self._log.warning("plugin_warning", plugin=self.name, message=message)

    # The life of one process.

    async def _launch(self, release: Release) -> PluginProcess:
        """A process that has passed the checks. Its lifespan has not run."""
        if release.spec.problem:
            raise PluginFailure(release.spec.problem)
        try:
            return await self._launch_once(release)
        except LaunchAgain:
            return await self._launch_once(release)

    async def _launch_once(self, release: Release) -> PluginProcess:
        startup, limit = release.startup, release.startup.config.server.max_result_bytes
        self._memory.parked.seconds = startup.config.server.input_seconds
        process = PluginProcess(release.spec, self._memory, self._log, limit, self._failed, self._notified)
        with stage("loading", process):
            settings = startup.launch(process)
            self._alive.add(process)
            process.ended.add_done_callback(lambda _: self._alive.discard(process))
            await process.wait_until_connected()
            try:
                manifest = await startup.read_manifest(process)
            except IsServerObject:
                process.link.change_client(ObjectClient(process.link, release.spec.config, self._memory))
                manifest = await startup.read_manifest(process)
            if release.idle_seconds or not release.declared:  # What it sleeps on may be older than its code.
                release.declared = manifest
            if not release.is_listed:  # A listed manifest keeps what lifespans have added, until this one starts.
                release.manifest = manifest
            await startup.configure(process, manifest, settings)
        return process

    async def _start(self, release: Release, process: PluginProcess) -> bool:
        """Returns whether the manifest is another than the release had."""
        manifest = await release.startup.start(process, is_exclusive=release.is_exclusive)
        earlier, release.manifest = release.manifest, manifest
        return manifest is not earlier

    def _notified(self, process: PluginProcess, method: str, params: dict[str, Any]) -> None:
        if method.endswith("/list_changed"):
            process.has_new_manifest = True
            self._has_new_manifest.set()
        elif method == "notifications/resources/updated" and isinstance(params.get("uri"), str):
            principal_id = params.get("principal")
            self._on_resource_update(self.name, params["uri"], None if principal_id is None else str(principal_id))
        elif method == BACKGROUND_ERROR:
            self._background_failed(process, PluginFailure(str(params.get("cause")), str(params.get("traceback"))))

    def _background_failed(self, process: PluginProcess, failure: PluginFailure) -> None:
        """The process stays, since its calls may not depend on that work."""
        if (now := time.monotonic()) < self._drops_incidents_until:
            return
        self.record_incident(failure, pid=process.pid)
        self._drops_incidents_until = now + self._background_incidents.spend(1)

    def _failed(self, process: PluginProcess, cause: str | None) -> None:
        """It should get no more calls. With no `cause` it is exiting, and its end will give one."""
        serving = self.release.processes
        if process not in serving or not self.is_listed:
            process.link.withdraw_calls()  # It may have been draining.
            return
        if cause and len(self._alive) - len(serving) >= MAX_LEAVING * self.spec.config.processes:
            return  # Its link goes on reporting it, so it is replaced once there is room.
        serving.remove(process)
        process.link.withdraw_calls()
        self.restarts += 1
        self._backoff.crashed(process.started, was_called=process.last_call > 0, has_answered=process.link.has_answered)
        self._retiring.start(self._retire_failed(process, cause))
        self._needs_process.set()

    def _drop_closed(self) -> None:
        """Deal with processes that failed before they were put to work, when `_failed` ignored them."""
        for process in [each for each in self.release.processes if each.link.is_closing]:
            self._failed(process, None)

    async def _retire_failed(self, process: PluginProcess, cause: str | None) -> None:
        failure = PluginFailure(f"the process {cause}") if cause else await asyncio.shield(process.ended)
        self.record_incident(failure, pid=process.pid)
        await process.retire(is_responsive=False)

    def _retire(self, release: Release) -> None:
        if release is self.release:
            release.processes += self._paused
            self._paused.clear()
        while release.processes:
            self._retiring.start(release.processes.pop().retire())

    async def _other_lifespans_ended(self) -> None:
        """Wait until no process has a lifespan, except those that take calls."""
        others = self._alive.difference(self.release.processes)
        await asyncio.gather(*(asyncio.shield(each.lifespan_ended) for each in others))

    # Upkeep.

    async def _keep_full(self, release: Release) -> None:
        while True:
            if len(release.processes) < release.spec.config.processes:
                await asyncio.sleep(self._backoff.remaining)
                await self._add_process(release)
            elif stale := self._next_to_renew(release):
                await self._renew(release, stale)
            else:
                self._needs_process.clear()
                timer = asyncio.get_running_loop().call_later(RENEWAL_CHECK_SECONDS, self._needs_process.set)
                await self._needs_process.wait()
                timer.cancel()

    def _next_to_renew(self, release: Release) -> PluginProcess | None:
        stale = None if self._backoff.remaining else next((each for each in release.processes if each.is_stale()), None)
        return None if stale and release.is_exclusive and self._count_tasks() else stale

    async def _renew(self, release: Release, stale: PluginProcess) -> None:
        self._log.info("plugin_renewing", plugin=self.name, cause="a system file was replaced")
        if not release.is_exclusive:
            await self._add_process(release)
        if stale in release.processes and (release.is_exclusive or not release.failure):
            release.processes.remove(stale)
            self._retiring.start(stale.retire())

    async def _add_process(self, release: Release) -> None:
        """A paused process is preferred, since it still has the code that worked, whatever is on disk now."""
        if release.is_exclusive or self._paused:
            await self._other_lifespans_ended()
        self._paused = [each for each in self._paused if not each.link.is_closing]
        try:
            process = self._paused.pop() if self._paused else await self._launch(release)
            needs_listing = await self._start(release, process) or not release.is_listed
        except PluginFailure as failure:
            if release.failure is None or failure.cause != release.failure.cause:
                self.record_incident(failure)
            release.failure = failure
            self._backoff.failed()
        else:
            release.processes.append(process)
            release.failure, release.is_listed = None, True
            self._log.info("plugin_started", plugin=self.name, pid=process.pid)
            if needs_listing:
                self._on_manifest()
                self._remember()
            self._has_new_manifest.set()
            self._drop_closed()
        self._tell_queued_calls()

    async def _follow_lists(self, release: Release) -> None:
        while True:
            process = next((each for each in release.processes if each.has_new_manifest), None)
            if process is None:
                self._has_new_manifest.clear()
                await self._has_new_manifest.wait()
                continue
            began = time.monotonic()
            try:
                release.manifest = await release.startup.read_manifest(process)
            except PluginFailure as failure:
                self.record_incident(PluginFailure(f"its changed list is refused: {failure.cause}", failure.traceback))
            else:
                self._on_manifest()
            # A plugin that changes its lists without end gets at most a fifth of the time.
            await asyncio.sleep(max(0.02, 4 * (time.monotonic() - began)))


def _load(process: PluginProcess) -> tuple[int, int]:
    return process.link.in_flight(), process.last_call
