"""All of a host's plugins, and the catalog that they make together."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import Any

from mcphost.config import Config
from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.catalog.items import Manifest
from mcphost.hosting.catalog.pins import Offer, Pin, PinGuard, read_pins, snapshot_of
from mcphost.hosting.discovery import PluginSpec, discover
from mcphost.hosting.environments.installations import Environments, Installation
from mcphost.hosting.environments.leases import Tenancy
from mcphost.hosting.errors import NeedsSettings, PluginFailure
from mcphost.hosting.process.launcher import Launcher
from mcphost.hosting.report import PluginReport, report_on
from mcphost.hosting.supervision.release import Release
from mcphost.hosting.supervision.rollout import bring_up
from mcphost.hosting.supervision.supervisor import Supervisor
from mcphost.logs import Log
from mcphost.protocol.uris import canonical
from mcphost.store import Notice, Store, StoreError
from mcphost.store.notices import ListsChanged, ResourceUpdated

MAX_LOGGED_DIFF = 16_000


class Fleet:
    _config: Config  # of the last load

    def __init__(self, store: Store, log: Log, elsewhere: Mapping[str, Offer] = {}, *, serves: bool = True) -> None:
        """`elsewhere` is what plugins offer in a running service, for a fleet that will not start them itself.

        One that `serves` no caller can do without the configured pin file, which `plugins pin` may be about to create.
        """
        self.catalog = Catalog()
        self.supervisors: dict[str, Supervisor] = {}
        self._store = store
        self._log = log
        self._elsewhere = elsewhere
        self._serves = serves
        self._guard = PinGuard({})
        self._tenancy: Tenancy | None = None
        self._launcher = Launcher()
        self._specs: list[PluginSpec] = []
        self._holders: dict[str, str] = {}
        self._loading = asyncio.Lock()
        self._chores: set[asyncio.Task[None]] = set()
        self._departed: dict[asyncio.Task[None], str] = {}
        self._is_stopped = False

    async def load(
        self,
        config: Config,
        *,
        start: bool = True,
        only: Collection[str] | None = None,
        candidate: Installation | None = None,
    ) -> dict[str, PluginFailure]:
        """Bring every plugin to what is installed and configured now, and return the failures.

        A plugin whose new version fails goes on as it was. Without `start`, plugins are checked and no lifespan runs.
        A `candidate` counts as installed. Raises ConfigError or StoreError, and then changes nothing.
        """
        tenancy = self._tenancy = self._tenancy or Tenancy(config.state_dir, self._loading)
        async with self._loading:
            if self._is_stopped:
                return {}
            tenancy.tidy_soon()  # once this load is over
            pins = await self._pins_for(config)
            installed = await asyncio.to_thread(tenancy.environments.lease_installed)
            installed |= {candidate.distribution: candidate} if candidate else {}
            if self._specs:
                self._launcher.close()  # it may hold libraries that have been upgraded since
            found = await asyncio.to_thread(discover, config, installed.values())
            specs = [spec for spec in found if only is None or spec.name in only]
            self._holders = await self._store.holders()
            releases = {s.name: Release(s, config, self._launcher, self._log) for s in specs if s.config.enabled}
            supervisors = {
                name: self.supervisors.get(name) or Supervisor(release, self, self._log)
                for name, release in releases.items()
            }
            try:
                failures = await bring_up(releases, supervisors, self._departed, self._log, start=start)
            except BaseException:
                self._give_up(releases, supervisors)
                raise
            if self._is_stopped:
                self._give_up(releases, supervisors)
                return {}
            self._config, self._guard = config, PinGuard(pins, None if start else self._elsewhere)
            tenancy.keep_for(each.release for each in self.supervisors.values())
            self._commit(specs, releases, supervisors, failures, start)
            tenancy.keep_for(each.release for each in self.supervisors.values())
            if self._chores:
                await asyncio.wait(self._chores)
            return {name: failure for name, failure in failures.items() if not isinstance(failure, NeedsSettings)}

    async def check_files(self, config: Config) -> None:
        """Raise the ConfigError that `load` would."""
        await self._pins_for(config)
        await asyncio.to_thread(Environments(config.state_dir).installed)

    async def read_pins(self) -> None:
        """Take up the pin file, restarting no plugin. Raises ConfigError, and then the old pins stay."""
        async with self._loading:
            self._guard = PinGuard(await self._pins_for(self._config))
            self.manifest_changed()

    async def _pins_for(self, config: Config) -> dict[str, Pin]:
        must_exist = self._serves and config.server.pin_file is not None
        return await asyncio.to_thread(read_pins, config.pin_file, must_exist=must_exist)

    def _give_up(self, releases: dict[str, Release], supervisors: dict[str, Supervisor]) -> None:
        for name, release in releases.items():
            supervisors[name].dismiss(release)
            if name not in self.supervisors or self._is_stopped:
                self._see_off(supervisors[name])

    def _see_off(self, supervisor: Supervisor) -> None:
        task = asyncio.create_task(supervisor.stop())
        self._departed[task] = supervisor.name
        task.add_done_callback(self._departed.pop)

    def _commit(
        self,
        specs: list[PluginSpec],
        releases: dict[str, Release],
        supervisors: dict[str, Supervisor],
        failures: dict[str, PluginFailure],
        start: bool,
    ) -> None:
        """In one turn of the loop, so that no call meets one release's schemas and another's process."""
        for name in self.supervisors.keys() - supervisors.keys():
            self._see_off(self.supervisors[name])
        self._specs, self.supervisors = specs, supervisors
        for spec in specs:
            if not (spec.is_provided or spec.config.enabled):
                self._log.warning("plugin_warning", plugin=spec.name, message=spec.problem)
        for name, supervisor in supervisors.items():
            failure = failures.get(name)
            if isinstance(failure, NeedsSettings):
                self._log.info("plugin_needs_settings", plugin=name, message=failure.cause)
            elif failure:
                supervisor.record_incident(failure, stage="reload" if supervisor.is_listed else "load")
            if failure is None or isinstance(failure, NeedsSettings) or not supervisor.is_listed:
                supervisor.commit(releases[name], failure)
            if start:
                supervisor.resume()
            if failure is None and (manifest := releases[name].manifest):
                self._log.info(
                    "plugin_loaded", plugin=name, version=releases[name].spec.version, items=len(manifest.items)
                )
                for warning in manifest.warnings:
                    self._log.warning("plugin_warning", plugin=name, message=warning)
        self.manifest_changed()

    def manifest_changed(self) -> None:
        listed = self._listed()
        items = (item for manifest in listed.values() for item in manifest.items)
        unpinned = {name: self._guard.changes(name, manifest) for name, manifest in listed.items()}
        down = self.supervisors.keys() - listed.keys()
        earlier, self.catalog = self.catalog, Catalog(items, self._holders, down, unpinned)
        for plugin, notes in self.catalog.held_back.items():
            for note in sorted(set(notes).difference(earlier.held_back.get(plugin, ()))):
                self._log.warning("item_held_back", plugin=plugin, message=note)
            for change in set(unpinned[plugin]).difference(earlier.unpinned.get(plugin, ())):
                self._log.warning("pin_differs", plugin=plugin, item=change.item, diff=change.diff[:MAX_LOGGED_DIFF])
        before, self._holders = self._holders, self.catalog.holders
        if moved := {label: self._holders.get(label) for label, _ in before.items() ^ self._holders.items()}:
            self._in_background(lambda: self._store.record_holders(moved))
        if changes := self.catalog.changes_since(earlier):
            self._announce(ListsChanged(changes))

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

    def resource_updated(self, plugin: str, uri: str, principal_id: str | None) -> None:
        found = self.catalog.find_resource(uri)
        if found and found[0].plugin == plugin:
            self._announce(ResourceUpdated(canonical(uri), found[0].scopes, principal_id))

    def _announce(self, notice: Notice) -> None:
        self._in_background(lambda: self._store.publish(notice))

    def _in_background(self, chore: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def run() -> None:
            try:
                await chore()
            except StoreError as error:
                self._log.warning("store_unavailable", cause=str(error))

        self._chores.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._chores.discard)

    def reports(self) -> list[PluginReport]:
        return [report_on(spec, self.supervisors.get(spec.name), self.catalog) for spec in self._specs]

    async def stop(self, seconds: float) -> None:
        """Let calls finish and lifespans clean up, for at most `seconds`."""
        self._is_stopped = True
        for supervisor in self.supervisors.values():
            self._see_off(supervisor)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds), self._loading:  # a load under way gives up what it has started
                    await asyncio.gather(*self._departed, *self._chores)
        finally:
            for task in self._departed:
                task.cancel()
            self._launcher.close()
        if self._tenancy:
            await self._tenancy.close()
