"""The steps that bring up one process, checking it before it gets a call. The supervisor takes them in order."""

import asyncio
import contextlib
import hashlib
import importlib.metadata
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from mcphost.hosting.catalog.items import Manifest
from mcphost.hosting.catalog.manifest import check_manifest, check_settings
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import LaunchAgain, NoAnswer, PluginFailure, TimedOut
from mcphost.hosting.kinds import ObjectKind
from mcphost.hosting.links.object_client import ObjectClient
from mcphost.hosting.process.launcher import Launcher
from mcphost.hosting.process.plugin_process import PluginProcess
from mcphost.hosting.process.plugin_secrets import (
    read_settings,
    secrets_by_schema,
    secrets_of_program,
    secrets_of_upstream,
)
from mcphost.hosting.process.sandbox_plan import Surroundings, plan_launch
from mcphost.hosting.supervision.check_turns import CheckTurns
from mcphost.hosting.supervision.exclusive_lock import starting_alone
from mcphost.hosting.supervision.source_files import SourceFiles
from mcphost.hosting.supervision.stored_manifest import FOLDER, SelfDescription
from mcphost.protocol.channel import Launch
from mcphost.redaction import HostSecrets
from mcphost.workers.jobs import NeedsWorker
from mcphost.workers.pool import TooCostly, Workers

T = TypeVar("T")

_CPU_SECONDS = 60


@dataclass(frozen=True)
class Fingerprint:
    """It differs whenever a new process would get other code, settings, secrets or grants."""

    digest: bytes
    hidden: frozenset[Path] = field(compare=False)  # what its sandbox hides
    homes: frozenset[Path] = field(compare=False)

    def hides_more_than(self, earlier: "Fingerprint") -> bool:
        # Beside a hidden path, only what was there at the launch is granted. A home's dot-file would have been hidden.
        closed_homes = self.homes & {folder for path in earlier.hidden for folder in path.parents}
        return any(
            earlier.hidden.isdisjoint([path, *path.parents])
            for path in self.hidden
            if not (path.parent in closed_homes and path.name.startswith("."))
        )


class _ObjectSpec(PluginSpec):
    """The spec of a package or file whose process has said that it exports a server object."""

    @property
    def kind(self) -> ObjectKind:
        return ObjectKind(self.config)


class _Checked(NamedTuple):
    data: bytes
    is_server_object: bool
    manifest: Manifest


class Startup:
    """For the processes of one plugin, as one load of the configuration found it."""

    def __init__(
        self, spec: PluginSpec, surroundings: Surroundings, launcher: Launcher, workers: Workers, turns: CheckTurns
    ) -> None:
        self.spec = spec
        self.config = surroundings.config
        self._at_load = surroundings  # It serves for plans that launch nothing.
        self._launcher = launcher
        self._workers = workers
        self._turns = turns
        self._declared: _Checked | None = None  # what the newest process said before its lifespan ran
        self._last_checked: _Checked | None = None  # what any has said since
        self.sources: SourceFiles | None = None  # of the newest process, if the plugin may sleep

    @property
    def idle_seconds(self) -> float | None:
        own = self.spec.config.idle_seconds
        return self.config.plugin_defaults.idle_seconds if own is None else own or None

    def fingerprint(self) -> Fingerprint:
        """It reads files, so call it off the event loop."""
        spec, hidden = self.spec, frozenset[Path]()
        parts: list[object] = [spec, self.config.server.max_result_bytes, self.idle_seconds]
        try:
            if not spec.problem:
                launch = plan_launch(spec, self._at_load)
                if sandbox := launch.sandbox:
                    hidden = frozenset(map(Path, sandbox.hidden))
                    # These change as personal files come and go, which is no change to the plugin.
                    sandbox.hidden, sandbox.socketless = [], []
                    sandbox.readable = [str(path.resolve()) for path in spec.config.read]
                    parts.append(self._at_load.configured_private)
                parts += [msgspec.json.encode(launch), _code_of(spec)]
                parts.append(msgspec.json.encode(read_settings(spec.config)[0], order="sorted"))
        except (PluginFailure, OSError) as error:
            parts.append(str(error))
        return Fingerprint(hashlib.sha256(repr(parts).encode()).digest(), hidden, self._at_load.homes)

    def launch(self, process: PluginProcess) -> dict[str, Any]:
        """Returns the settings, which are read first so that their secrets are known before anything is printed."""
        launch, settings = self._plan(Surroundings(self.config), process.secrets)
        if self.idle_seconds:
            launch.reports_sources, self.sources = True, SourceFiles(launch, process.source_files)
        process.launch(self._launcher, launch)
        return settings

    def _plan(self, surroundings: Surroundings, hidden: HostSecrets) -> tuple[Launch, dict[str, Any]]:
        settings, secrets = read_settings(self.spec.config)
        launch = plan_launch(self.spec, surroundings)
        secrets += secrets_of_program(self.spec.config, launch.environment)
        if launch.upstream:
            secrets += secrets_of_upstream(self.spec.config, launch.upstream)
        for secret in secrets:
            hidden.add(secret, self.spec.name)
        return launch, settings

    async def read_manifest(self, process: PluginProcess) -> Manifest:
        process.has_new_manifest = False
        try:
            data = await process.link.client.describe(self.spec.config.start_seconds)
            is_object = isinstance(process.link.client, ObjectClient)
            process.manifest = await self._check_manifest(data, is_object, is_declared=process.manifest is None)
        except asyncio.CancelledError:
            process.has_new_manifest = True
            raise
        except (PluginFailure, LaunchAgain):
            raise
        except Exception as error:  # whatever a plugin sends, only that plugin fails
            raise PluginFailure(f"its manifest cannot be read: {error!r}", traceback.format_exc()) from None
        return process.manifest

    async def _check_manifest(self, data: bytes, is_server_object: bool, *, is_declared: bool) -> Manifest:
        checked = next((each for each in (self._last_checked, self._declared) if each and each.data == data), None)
        if checked is None:
            spec = self.spec
            if is_server_object:
                spec = _ObjectSpec(**{each.name: getattr(spec, each.name) for each in fields(spec)})
            passed = self.config.state_dir / FOLDER / f"{spec.name}.passed"
            manifest = await self._check(self._turns.turn(), len(data), check_manifest, data, spec, passed)
            checked = _Checked(data, is_server_object, manifest)
        if is_declared:
            self._declared = checked
        else:
            self._last_checked = checked
        return checked.manifest

    def description_of(self, manifest: Manifest | None) -> SelfDescription | None:
        """What to store of `manifest`, unless another has been read since."""
        for checked in (self._last_checked, self._declared):
            if checked and self._declared and checked.manifest is manifest:
                return SelfDescription(checked.is_server_object, self._declared.data, checked.data)
        return None

    async def recall(self, description: SelfDescription, hidden: HostSecrets) -> tuple[Manifest, Manifest] | None:
        """The declared and the current manifest, checked as if a process had sent them, or None if they are no use."""
        try:
            declared = await self._check_manifest(description.declared, description.is_server_object, is_declared=True)
            current = await self._check_manifest(description.current, description.is_server_object, is_declared=False)
            if not current.items:
                return None  # No call could wake it.
            settings = self._plan(self._at_load, hidden)[1]  # Its secrets stay out of the log while it sleeps, too.
            await self._hide_settings(settings, declared, hidden)
        except (PluginFailure, OSError):
            return None
        return declared, current

    async def _hide_settings(self, settings: dict[str, Any], manifest: Manifest, hidden: HostSecrets) -> None:
        if manifest.settings is not None:
            for secret in await asyncio.to_thread(secrets_by_schema, settings, manifest.settings.schema):
                hidden.add(secret, self.spec.name)

    async def configure(self, process: PluginProcess, manifest: Manifest, settings: dict[str, Any]) -> None:
        await self._hide_settings(settings, manifest, process.secrets)
        if manifest.settings is not None:
            no_turn = contextlib.nullcontext()  # Each waking comes here, and no call should wait for others' manifests.
            settings = await self._check(no_turn, 0, check_settings, manifest.settings, settings, self.spec.name)
        await process.link.client.configure(settings, self.spec.config.start_seconds)

    async def _check(
        self, turn: contextlib.AbstractAsyncContextManager[None], size: int, check: Callable[..., T], *arguments: Any
    ) -> T:
        """A thread is tried first, since starting a worker takes longer than most checks."""
        with contextlib.suppress(NeedsWorker):
            return await asyncio.to_thread(check, *arguments, in_host=True)
        try:
            async with turn:
                return await self._workers.run(
                    f"plugin {self.spec.name}",
                    size,
                    check,
                    *arguments,
                    cpu_seconds=_CPU_SECONDS,
                    memory_bytes=2 * self.config.server.worker_bytes,
                )
        except TooCostly as error:
            raise PluginFailure(f"what it declares cannot be checked: {error}") from None

    async def start(self, process: PluginProcess, *, is_exclusive: bool) -> Manifest | None:
        """Run the lifespan. Returns the manifest, to which the lifespan may have added."""
        with stage("starting", process):
            with starting_alone(process, self.config.state_dir) if is_exclusive else contextlib.nullcontext():
                await process.start(self.spec.config.start_seconds)
            if process.has_new_manifest:
                await self.read_manifest(process)
        process.mark_ready()
        return process.manifest


def _code_of(spec: PluginSpec) -> bytes | str | None:
    """A file's text, or a package's list of files and their digests. An environment of its own is never changed."""
    if isinstance(file := spec.config.path or spec.config.openapi, Path):
        return file.read_bytes()
    beside_the_host = (
        () if spec.environment or not spec.distribution else importlib.metadata.distributions(name=spec.distribution)
    )
    return next((each.read_text("RECORD") for each in beside_the_host), None)


@contextlib.contextmanager
def stage(name: str, process: PluginProcess) -> Iterator[None]:
    """Whatever goes wrong inside this kills the process, and a failure says at which stage it came."""
    try:
        yield
    except BaseException as error:
        process.kill(f"failed while {name}")
        if isinstance(error, OSError):
            raise PluginFailure(f"cannot start a process: {error}") from None
        if isinstance(error, PluginFailure):
            error.reword(lambda text: process.secrets.hide_from_operator(text, process.spec.name))
        if isinstance(error, NoAnswer):
            last_words = (error.traceback or "").rpartition("\n")[2]
            setting = " (see start_seconds)" if isinstance(error, TimedOut) else ""
            cause = f"{error.cause} while {name}{setting}" + (f": {last_words}" if last_words else "")
            raise PluginFailure(cause, error.traceback) from None
        raise
