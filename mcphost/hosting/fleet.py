"""All of a host's plugins, and the catalog that they make together."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Coroutine
from typing import Any

from mcphost.config import Config
from mcphost.hosting.catalog import Catalog
from mcphost.hosting.discovery import PluginSpec, discover
from mcphost.hosting.errors import NeedsSettings, PluginFailure
from mcphost.hosting.launcher import Launcher
from mcphost.hosting.release import Release
from mcphost.hosting.report import PluginReport, report_on
from mcphost.hosting.supervisor import Supervisor
from mcphost.logs import Log
from mcphost.protocol.uris import canonical
from mcphost.store import Notice, Store, StoreError

LOADS_AT_ONCE = 8


class Fleet:
    def __init__(self, store: Store, log: Log) -> None:
        self.catalog = Catalog()
        self.supervisors: dict[str, Supervisor] = {}
        self._store = store
        self._log = log
        self._launcher = Launcher()
        self._specs: list[PluginSpec] = []
        self._holders: dict[str, str] = {}
        self._loading = asyncio.Lock()
        self._chores: set[asyncio.Task[None]] = set()
        self._departed: set[asyncio.Task[None]] = set()

    async def load(
        self, config: Config, *, start: bool = True, only: Collection[str] | None = None
    ) -> dict[str, PluginFailure]:
        """Bring every plugin to what is installed and configured now, and return the failures.

        A plugin whose new version fails goes on as it was. Without `start`, plugins are checked and no lifespan runs.
        """
        async with self._loading:
            if self._specs:
                self._launcher.close()  # it may hold libraries that have been upgraded since
            specs = [spec for spec in await asyncio.to_thread(discover, config) if only is None or spec.name in only]
            self._holders = await self._store.holders()
            releases = {s.name: Release(s, config, self._launcher, self._log) for s in specs if s.config.enabled}
            supervisors = {
                name: self.supervisors.get(name) or Supervisor(release, self, self._log)
                for name, release in releases.items()
            }
            failures: dict[str, PluginFailure] = {}
            turns = asyncio.Semaphore(LOADS_AT_ONCE)

            async def prepare(name: str) -> None:
                async with turns:
                    await supervisors[name].prepare(releases[name], start=start)

            async def attempt(name: str, step: Coroutine[Any, Any, None]) -> None:
                try:
                    await step
                except PluginFailure as failure:
                    failures[name] = failure

            try:
                await asyncio.gather(*(attempt(name, prepare(name)) for name in releases))
                if start:
                    await asyncio.gather(
                        *(attempt(name, supervisors[name].hand_over(releases[name])) for name in releases)
                    )
            except BaseException:
                for name, release in releases.items():
                    supervisors[name].dismiss(release)
                raise
            self._commit(specs, releases, supervisors, failures, start)
            if self._chores:
                await asyncio.wait(self._chores)
            return {name: failure for name, failure in failures.items() if not isinstance(failure, NeedsSettings)}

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
            self._departed.add(task := asyncio.create_task(self.supervisors[name].stop()))
            task.add_done_callback(self._departed.discard)
        self._specs, self.supervisors = specs, supervisors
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
        listed = [each.release.manifest for each in self.supervisors.values() if each.is_listed]
        down = {name for name, each in self.supervisors.items() if not each.is_listed}
        items = (item for manifest in listed if manifest for item in manifest.items)
        earlier, self.catalog = self.catalog, Catalog(items, self._holders, down)
        for plugin, notes in self.catalog.held_back.items():
            for note in sorted(set(notes).difference(earlier.held_back.get(plugin, ()))):
                self._log.warning("item_held_back", plugin=plugin, message=note)
        before, self._holders = self._holders, self.catalog.holders
        if moved := {label: self._holders.get(label) for label, _ in before.items() ^ self._holders.items()}:
            self._in_background(lambda: self._store.record_holders(moved))
        if changes := self.catalog.changes_since(earlier):
            self._announce({"kind": "lists_changed", "changes": changes})

    def resource_updated(self, plugin: str, uri: str, principal_id: str | None) -> None:
        found = self.catalog.find_resource(uri)
        if found and found[0].plugin == plugin:
            notice = {"uri": canonical(uri), "scopes": found[0].scopes, "principal": principal_id}
            self._announce({"kind": "resource_updated", **notice})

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
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(
                    *(each.stop() for each in self.supervisors.values()), *self._departed, *self._chores
                )
        self._launcher.close()
