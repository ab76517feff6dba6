"""All of a host's plugins, and the catalog that they make together."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from functools import partial
from typing import Any

from mcphost.background import TaskSet
from mcphost.config import Config, PluginConfig
from mcphost.config.environment import environment_warnings
from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.catalog.items import Manifest
from mcphost.hosting.catalog.pins import Offer, Pin, PinGuard, read_pins, snapshot_of
from mcphost.hosting.discovery import PluginSpec, discover
from mcphost.hosting.environments.installations import Installation
from mcphost.hosting.errors import NeedsSettings, PluginFailure
from mcphost.hosting.process.launcher import Launcher
from mcphost.hosting.process.sandbox_plan import Surroundings
from mcphost.hosting.reload_scope import EVERY_PLUGIN, ReloadScope
from mcphost.hosting.report import PluginReport
from mcphost.hosting.supervision.check_turns import CheckTurns
from mcphost.hosting.supervision.leases import Leases
from mcphost.hosting.supervision.rollout import bring_up
from mcphost.hosting.supervision.source_files import host_libraries
from mcphost.hosting.supervision.startup import Startup
from mcphost.hosting.supervision.stored_manifest import StoredManifest
from mcphost.hosting.supervision.supervisor import Release, Supervisor
from mcphost.logs import Log
from mcphost.protocol.accounts import Account
from mcphost.protocol.uris import canonical
from mcphost.store import Notice, Store, StoreError
from mcphost.store.notices import ListsChanged, ResourceUpdated
from mcphost.workers.pool import Workers

MAX_LOGGED_DIFF = 16_000
MAX_LOGGED_ITEMS = 500  # that one change holds back; `mcphost status` names them all
MAX_PRINCIPAL_ID = 8192  # A plugin chooses the one in an update, which goes to every host.


class Fleet:
    _config: Config  # of the last load

    def __init__(self, store: Store, log: Log, elsewhere: Mapping[str, Offer] = {}, *, serves: bool = True) -> None:
        """`elsewhere` is what plugins offer in a running service, for a fleet that will not start them itself.

        One that `serves` no caller can do without the configured pin file, which `plugins pin` may be about to create.
        """
        self.catalog = Catalog()
        self.supervisors: dict[str, Supervisor] = {}
        self.workers = Workers()
        self._check_turns = CheckTurns()
        self.restarted: list[str] = []  # The last load started, restarted or stopped these, or tried to.
        self.outdated: list[str] = []  # It left these as they were, although they have changed.
        # Whoever makes the fleet sets this, for plugins with `list_as`. It is a FindLister that takes a name first.
        self.find_lister: Callable[[str, PluginConfig, str | None], Awaitable[Account | str]] | None = None
        # Whoever keeps the subscriptions sets this. It tells whether a client waits for news of a plugin's resources.
        self.has_subscribers: Callable[[str], bool] = lambda plugin: False
        self._store = store
        self._log = log
        self.secrets = log.secrets
        self._elsewhere = elsewhere
        self._serves = serves
        self._guard = PinGuard({})
        self._leases: Leases | None = None
        self._launcher = Launcher()
        self._specs: list[PluginSpec] = []
        self._holders: dict[str, str] = {}
        self._loading = asyncio.Lock()
        self._store_writes = TaskSet()
        self._departing = TaskSet()  # each stops a plugin, and has that plugin's name
        self._is_stopped = False

    async def load(
        self,
        config: Config,
        *,
        start: bool = True,
        only: Collection[str] | None = None,
        candidate: Installation | None = None,
        scope: ReloadScope = EVERY_PLUGIN,
        before_changing: Callable[[], Awaitable[None]] | None = None,
    ) -> dict[str, PluginFailure]:
        """Bring the plugins in `scope` to what is installed and configured now, and return the failures.

        A plugin whose new version fails goes on as it was. Without `start`, plugins are checked and no lifespan runs.
        A `candidate` counts as installed. Raises ConfigError or StoreError, and then changes nothing.
        `before_changing` is the last step that may raise, so what it does takes effect only with this load.
        """
        leases = self._leases = self._leases or Leases(config.state_dir, self._loading)
        async with self._loading:
            if self._is_stopped:
                return {}
            leases.tidy_soon()  # once this load is over
            guard = await asyncio.to_thread(PinGuard, await self._pins_for(config), None if start else self._elsewhere)
            installed = await asyncio.to_thread(leases.environments.lease_installed)
            installed |= {candidate.distribution: candidate} if candidate else {}
            if self._specs:
                self._launcher.close()  # it may hold libraries that have been upgraded since
            found = await asyncio.to_thread(discover, config, installed.values())
            specs = [spec for spec in found if only is None or spec.name in only]
            releases = await asyncio.to_thread(self._releases_of, specs, config, guard)
            known = {spec.name for spec in (*self._specs, *specs)}
            changed = self._changed(releases)
            chosen = scope.choose(known, changed) | self._exposed(releases)
            chosen |= known.difference(releases, self.supervisors)  # These do not run, so only their reports change.
            holders = await self._store.holders()
            if before_changing:
                await before_changing()
            self._holders = holders
            releases = {name: release for name, release in releases.items() if name in chosen}
            supervisors = {
                name: self.supervisors.get(name)
                or Supervisor(
                    release,
                    self._log,
                    self._rebuild_catalog,
                    self._resource_updated,
                    self.find_lister and partial(self.find_lister, name),
                    partial(self._is_subscribed_to, name),
                )
                for name, release in releases.items()
            }
            # A reload starts what it is given, so that it takes up changes that the host cannot see.
            may_recall = start and not self._specs
            try:
                with self._launcher.loading():
                    failures = await bring_up(
                        releases, supervisors, self._departing, self._log, start=start, may_recall=may_recall
                    )
            except BaseException:
                self._give_up(releases, supervisors)
                raise
            if self._is_stopped:
                self._give_up(releases, supervisors)
                return {}
            self._config, self._guard = config, guard
            # Before the commit for the old processes, which may drain for a while, and after it for the new.
            leases.keep_for(each.release for each in self.supervisors.values())
            self.restarted = sorted(chosen & {*releases, *self.supervisors})
            self.outdated = sorted(changed - chosen)
            self._commit(chosen, specs, releases, supervisors, failures, start)
            leases.keep_for(each.release for each in self.supervisors.values())
            self._launcher.keep_ready(any(each.release.idle_seconds for each in self.supervisors.values()))
            await self._store_writes.wait()
            return {name: failure for name, failure in failures.items() if not isinstance(failure, NeedsSettings)}

    def _releases_of(self, specs: list[PluginSpec], config: Config, guard: PinGuard) -> dict[str, Release]:
        surroundings = Surroundings(config)
        startups = [
            Startup(spec, surroundings, self._launcher, self.workers, self._check_turns)
            for spec in specs
            if spec.config.enabled
        ]
        releases = {each.spec.name: Release(each.spec, each, each.fingerprint()) for each in startups}
        libraries = host_libraries()
        for name, release in releases.items():
            if self._serves and (idle_seconds := release.startup.idle_seconds):
                circumstances = release.fingerprint.digest + guard.digest_of(name) + libraries
                release.idle_seconds = idle_seconds
                release.stored = StoredManifest(config.state_dir, name, circumstances)
        return releases

    def _is_subscribed_to(self, plugin: str) -> bool:
        return self.has_subscribers(plugin)

    def _changed(self, releases: dict[str, Release]) -> set[str]:
        """The plugins that are new, gone, or not as they were when they were loaded."""
        before = {(name, each.release.fingerprint) for name, each in self.supervisors.items()}
        return {name for name, _ in before ^ {(name, each.fingerprint) for name, each in releases.items()}}

    def _exposed(self, releases: dict[str, Release]) -> set[str]:
        """The plugins whose processes could read a file that is now private. Every load restarts them."""
        return {
            name
            for name in releases.keys() & self.supervisors.keys()
            if releases[name].fingerprint.hides_more_than(self.supervisors[name].release.fingerprint)
        }

    async def read_pins(self) -> None:
        """Take up the pin file, restarting no plugin. Raises ConfigError, and then the old pins stay."""
        async with self._loading:
            self._guard = await asyncio.to_thread(PinGuard, await self._pins_for(self._config))
            self._rebuild_catalog()

    async def _pins_for(self, config: Config) -> dict[str, Pin]:
        must_exist = self._serves and config.server.pin_file is not None
        return await asyncio.to_thread(read_pins, config.pin_file, must_exist=must_exist)

    def _give_up(self, releases: dict[str, Release], supervisors: dict[str, Supervisor]) -> None:
        for name, release in releases.items():
            supervisors[name].give_up(release)
            if name not in self.supervisors or self._is_stopped:
                self._stop_soon(supervisors[name])

    def _stop_soon(self, supervisor: Supervisor) -> None:
        self._departing.start(supervisor.stop()).set_name(supervisor.name)

    def _commit(
        self,
        chosen: set[str],
        specs: list[PluginSpec],
        releases: dict[str, Release],
        supervisors: dict[str, Supervisor],
        failures: dict[str, PluginFailure],
        start: bool,
    ) -> None:
        """In one turn of the loop, so that no call meets one release's schemas and another's process."""
        for name in chosen & (self.supervisors.keys() - supervisors.keys()):
            self._stop_soon(self.supervisors[name])
        untouched = {name: each for name, each in self.supervisors.items() if name not in chosen}
        self.supervisors = dict(sorted((untouched | supervisors).items()))
        specs = [spec for spec in specs if spec.name in chosen]
        self._specs = sorted([*specs, *(s for s in self._specs if s.name not in chosen)], key=lambda spec: spec.name)
        for spec in specs:
            if not (spec.is_provided or spec.config.enabled):
                self._log.warning("plugin_warning", plugin=spec.name, message=spec.problem)
        for name, supervisor in supervisors.items():
            for warning in environment_warnings(releases[name].spec.config.env):
                self._log.warning("plugin_warning", plugin=name, message=warning)
            failure = failures.get(name)
            if isinstance(failure, NeedsSettings):
                self._log.info("plugin_needs_settings", plugin=name, message=failure.cause)
            elif failure:
                supervisor.record_incident(failure, stage="reload" if supervisor.is_listed else "load")
            is_gone = isinstance(failure, NeedsSettings) or _is_uninstalled(supervisor.spec, releases[name].spec)
            if failure is None or is_gone or not supervisor.is_listed:
                supervisor.commit(releases[name], failure)
            supervisor.reload_failure = None if supervisor.release is releases[name] else failure
            if failure is None and (manifest := releases[name].manifest):
                self._log.info(
                    "plugin_loaded", plugin=name, version=releases[name].spec.version, items=len(manifest.items)
                )
                for warning in manifest.warnings:
                    self._log.warning("plugin_warning", plugin=name, message=warning)
            if start:
                supervisor.resume()
        self._rebuild_catalog()

    def _rebuild_catalog(self) -> None:
        listed = self._listed()
        items = (item for manifest in listed.values() for item in manifest.items)
        unpinned = {name: self._guard.changes(name, manifest) for name, manifest in listed.items()}
        down = self.supervisors.keys() - listed.keys()
        originals = {name: self.supervisors[name].spec.config.plugin for name in listed}
        earlier, self.catalog = self.catalog, Catalog(items, self._holders, down, unpinned, listed, originals)
        for plugin, notes in self.catalog.held_back.items():
            for note in sorted(set(notes).difference(earlier.held_back.get(plugin, ())))[:MAX_LOGGED_ITEMS]:
                self._log.warning("item_held_back", plugin=plugin, message=note)
            for change in [*set(unpinned[plugin]).difference(earlier.unpinned.get(plugin, ()))][:MAX_LOGGED_ITEMS]:
                self._log.warning("pin_differs", plugin=plugin, item=change.item, diff=change.diff[:MAX_LOGGED_DIFF])
        before, self._holders = self._holders, self.catalog.holders
        if moved := {label: self._holders.get(label) for label, _ in before.items() ^ self._holders.items()}:
            self._in_background(lambda: self._store.record_holders(moved))
        if changes := self.catalog.changes_since(earlier):
            self._announce(ListsChanged.of(changes))

    def _listed(self) -> dict[str, Manifest]:
        return {
            n: each.release.manifest for n, each in self.supervisors.items() if each.is_listed and each.release.manifest
        }

    def offers(self) -> dict[str, Offer]:
        """What each loaded plugin offers, whether or not it is held back."""
        return {
            name: Offer(snapshot_of(self.supervisors[name].release.declared or manifest), snapshot_of(manifest))
            for name, manifest in self._listed().items()
        }

    def _resource_updated(self, plugin: str, uri: str, principal_id: str | None) -> None:
        if len(principal_id or "") <= MAX_PRINCIPAL_ID and (item := self.catalog.find_updated(plugin, uri)):
            self._announce(ResourceUpdated(canonical(uri), item.scopes, principal_id, item.facts))

    def _announce(self, notice: Notice) -> None:
        self._in_background(lambda: self._store.publish(notice))

    def _in_background(self, write: Callable[[], Coroutine[Any, Any, object]]) -> None:
        async def run() -> None:
            try:
                await write()
            except StoreError as error:
                self._log.warning("store_unavailable", cause=str(error))

        self._store_writes.start(run())

    def reports(self) -> list[PluginReport]:
        return [self._report_on(spec) for spec in self._specs]

    def _report_on(self, spec: PluginSpec) -> PluginReport:
        supervisor = self.supervisors.get(spec.name)
        spec = supervisor.spec if supervisor else spec
        report = PluginReport(name=spec.name, distribution=spec.distribution, version=spec.version, status="disabled")
        if supervisor is None:
            report.warnings = [] if spec.is_provided else [str(spec.problem)]
            return report
        failure, manifest = supervisor.failure, supervisor.release.manifest
        report.status = "disabled" if isinstance(failure, NeedsSettings) else "failed" if failure else "ok"
        report.error = failure.cause if failure else None
        report.asleep = supervisor.is_asleep
        report.pids, report.calls = supervisor.pids, supervisor.calls
        report.restarts, report.last_incident = supervisor.restarts, supervisor.last_incident
        if manifest and supervisor.is_listed:
            report.warnings = manifest.warnings + self.catalog.held_back.get(spec.name, [])
            for item in manifest.items:
                if self.catalog.items[item.kind].get(item.key) is item:
                    report.add(item.kind.group, item.reported_name)
        report.warnings = report.warnings + environment_warnings(spec.config.env)
        return report

    async def stop(self, seconds: float) -> None:
        """Let calls finish and lifespans clean up, for at most `seconds`."""
        self._is_stopped = True
        for supervisor in self.supervisors.values():
            self._stop_soon(supervisor)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds), self._loading:  # a load under way gives up what it has started
                    await asyncio.gather(*self._departing, *self._store_writes)
        finally:
            self._departing.cancel()
            self.workers.close()
            self._launcher.close()
        if self._leases:
            await self._leases.close()


def _is_uninstalled(before: PluginSpec, now: PluginSpec) -> bool:
    """A table that is left behind must not keep a removed package serving."""
    return bool(before.distribution) and not now.is_provided and before.config.plugin == now.config.plugin
