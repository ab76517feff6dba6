"""Bringing up processes of one version of a plugin, checking each before it gets a call."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from mcphost.config import Config
from mcphost.hosting.confinement import plan_launch, read_settings
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import NoAnswer, PluginFailure
from mcphost.hosting.items import Manifest
from mcphost.hosting.launcher import Launcher
from mcphost.hosting.manifest import check_manifest, check_settings
from mcphost.hosting.process import PluginProcess, ProcessOwner
from mcphost.logs import Log


class Release:
    """One plugin as one load of the configuration found it."""

    def __init__(self, spec: PluginSpec, config: Config, launcher: Launcher, log: Log) -> None:
        self.spec = spec
        self.manifest: Manifest | None = None
        self.processes: list[PluginProcess] = []
        self._config = config
        self._launcher = launcher
        self._log = log
        self._manifest_data = b""

    @property
    def is_exclusive(self) -> bool:
        return self.manifest is not None and self.manifest.exclusive

    async def launch(self, owner: ProcessOwner) -> PluginProcess:
        """A process that has passed the checks. Its lifespan has not run."""
        if self.spec.problem:
            raise PluginFailure(self.spec.problem)
        settings = read_settings(self.spec, self._log.hide)
        launch = plan_launch(self.spec, self._config)
        process = PluginProcess(self.spec, owner, self._log, self._config.server.max_result_bytes)
        async with self._stage("loading", process) as seconds:
            await process.launch(self._launcher, launch)
            manifest = await self.read_manifest(process)
            await process.link.configure(check_settings(manifest, settings, self.spec.name), seconds)
        return process

    async def start(self, process: PluginProcess) -> None:
        """Run the lifespan, which may add items."""
        async with self._stage("starting", process) as seconds:
            await process.link.start(seconds)
            if process.has_new_manifest:
                await self.read_manifest(process)
        process.link.expects_heartbeats = True

    async def read_manifest(self, process: PluginProcess) -> Manifest:
        process.has_new_manifest = False
        data = await process.link.describe(self.spec.config.start_seconds)
        if self.manifest is not None and data == self._manifest_data:
            return self.manifest
        manifest = await asyncio.to_thread(check_manifest, data, self.spec)
        self.manifest, self._manifest_data = manifest, data
        return manifest

    @contextlib.asynccontextmanager
    async def _stage(self, name: str, process: PluginProcess) -> AsyncIterator[float]:
        try:
            yield self.spec.config.start_seconds
        except BaseException as error:
            process.kill(f"failed while {name}")
            if isinstance(error, OSError):
                raise PluginFailure(f"cannot start a process: {error}") from None
            if isinstance(error, NoAnswer):
                last_words = (error.traceback or "").rpartition("\n")[2]
                cause = f"{error.cause} while {name}" + (f": {last_words}" if last_words else "")
                raise PluginFailure(cause, error.traceback) from None
            raise
