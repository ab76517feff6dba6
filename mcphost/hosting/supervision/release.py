"""Bringing up processes of one version of a plugin, checking each before it gets a call."""

import asyncio
import contextlib
import time
import traceback
from collections.abc import Iterator

from mcphost.config import Config
from mcphost.hosting.catalog.items import Manifest
from mcphost.hosting.catalog.manifest import check_manifest, check_settings
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import NoAnswer, PluginFailure
from mcphost.hosting.links.upstream import LaunchAgain
from mcphost.hosting.process.launcher import Launcher
from mcphost.hosting.process.plugin_process import PluginProcess, ProcessOwner
from mcphost.hosting.process.sandbox_plan import fragile_system_files, inodes_of, plan_launch, read_settings
from mcphost.hosting.supervision.exclusive_lock import starting_alone
from mcphost.logs import Log


class Release:
    """One plugin as one load of the configuration found it."""

    def __init__(self, spec: PluginSpec, config: Config, launcher: Launcher, log: Log) -> None:
        self.spec = spec
        self.manifest: Manifest | None = None
        self.declared: Manifest | None = None  # the manifest before any lifespan added to it
        self.processes: list[PluginProcess] = []  # those that take its calls
        self.failure: PluginFailure | None = None  # why its last process did not come up
        self.is_listed = False  # whether one of its processes has passed every check
        self._config = config
        self._launcher = launcher
        self._log = log
        self._last_checked: tuple[bytes, Manifest] | None = None

    @property
    def is_exclusive(self) -> bool:
        return self.manifest is not None and self.manifest.exclusive

    async def launch(self, owner: ProcessOwner) -> PluginProcess:
        """A process that has passed the checks. Its lifespan has not run."""
        if self.spec.problem:
            raise PluginFailure(self.spec.problem)
        try:
            return await self._launch(owner)
        except LaunchAgain:
            return await self._launch(owner)

    async def _launch(self, owner: ProcessOwner) -> PluginProcess:
        process = PluginProcess(self.spec, owner, self._log, self._config.server.max_result_bytes)
        with _stage("loading", process) as seconds:
            settings = read_settings(self.spec, self._log.hide)
            launch = plan_launch(self.spec, self._config)
            process.system_files = inodes_of(fragile_system_files(launch))
            await process.launch(self._launcher, launch)
            manifest = await self.read_manifest(process)
            self.declared = self.declared or manifest
            if not self.is_listed:  # else it would lack, until this one starts, what lifespans have added
                self.manifest = manifest
            await process.link.configure(check_settings(manifest, settings, self.spec.name), seconds)
        return process

    async def start(self, process: PluginProcess) -> None:
        """Run the lifespan, which may add items."""
        with _stage("starting", process) as seconds:
            with starting_alone(process, self._config.state_dir) if self.is_exclusive else contextlib.nullcontext():
                await process.start(seconds)
            if process.has_new_manifest:
                await self.read_manifest(process)
        self.manifest = process.manifest
        process.link.expects_heartbeats, process.started = True, time.monotonic()

    async def read_manifest(self, process: PluginProcess) -> Manifest:
        process.has_new_manifest = False
        try:
            data = await process.link.describe(self.spec.config.start_seconds)
            if self._last_checked is None or self._last_checked[0] != data:
                self._last_checked = data, await asyncio.to_thread(check_manifest, data, self.spec)
        except asyncio.CancelledError:
            process.has_new_manifest = True
            raise
        except (PluginFailure, LaunchAgain):
            raise
        except Exception as error:  # whatever a plugin sends, only that plugin fails
            raise PluginFailure(f"its manifest cannot be read: {error!r}", traceback.format_exc()) from None
        process.manifest = self._last_checked[1]
        return process.manifest

    def outdated_process(self) -> PluginProcess | None:
        """One whose sandbox bars a system file, because the file has been replaced since it started."""
        return next((each for each in self.processes if inodes_of(each.system_files) != each.system_files), None)


@contextlib.contextmanager
def _stage(name: str, process: PluginProcess) -> Iterator[float]:
    try:
        yield process.spec.config.start_seconds
    except BaseException as error:
        process.kill(f"failed while {name}")
        if isinstance(error, OSError):
            raise PluginFailure(f"cannot start a process: {error}") from None
        if isinstance(error, NoAnswer):
            last_words = (error.traceback or "").rpartition("\n")[2]
            setting = " (see start_seconds)" if error.cause.startswith("timed out") else ""
            cause = f"{error.cause} while {name}{setting}" + (f": {last_words}" if last_words else "")
            raise PluginFailure(cause, error.traceback) from None
        raise
