"""Installing, upgrading and uninstalling: build, check, switch the record, and switch it back if a service objects."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence

from packaging.utils import canonicalize_name

from mcphost.config import Config, ConfigError
from mcphost.hosting.discovery import discover, mounts_of
from mcphost.hosting.environments.installations import Environments, Installation, exclusively
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.reload_scope import ReloadScope
from mcphost.manage.build import Progress, build
from mcphost.manage.checks import Finding, check_candidate
from mcphost.store.folder import preparing

# Reloads the running service. It gives the cause for each plugin that failed, or None if no service runs.
Reload = Callable[[ReloadScope], Awaitable[Mapping[str, str] | None]]


class Installer:
    def __init__(self, config: Config, progress: Progress, reload: Reload) -> None:
        self._config = config
        self._progress = progress
        self._reload = reload
        self._environments = Environments(config.state_dir)

    def installations(self, names: Collection[str]) -> list[Installation]:
        """The installations of these plugins or distributions, or all of them if no name is given."""
        installed = self._environments.installed()
        by_name = installed | {plugin: each for each in installed.values() for plugin in each.plugins}
        chosen = {}
        for name in names:
            if not (found := by_name.get(name) or installed.get(canonicalize_name(name))):
                raise PluginFailure(self._why_not_installed(name))
            chosen[found.distribution] = found
        return list((chosen or installed).values())

    def _why_not_installed(self, name: str) -> str:
        if (table := self._config.plugins.get(name)) and table.plugin not in (None, name):
            return f"{name} is a mount of {table.plugin}; name that, or change [plugins.{name}] in the configuration"
        spec = next((each for each in discover(self._config) if each.name == name), None)
        if spec and spec.distribution:
            return f"{name} comes from {spec.distribution}, which is installed beside the host; use pip for it"
        if spec and not spec.kind.is_packaged:
            return f"{name} comes from [plugins.{name}] in the configuration; change it there"
        return f"no installed plugin is called {name}; see `mcphost plugins list`"

    async def try_out(self, source: str) -> list[Finding]:
        """Build and check, and keep nothing."""
        async with self._turn():
            return (await self._prepare(source))[1]

    async def install(
        self, source: str, added: Sequence[str] = (), upgrades: str | None = None
    ) -> tuple[Installation, list[Finding]]:
        """It replaces any other version of the same distribution. If this raises, nothing has changed."""
        async with self._turn() as installed:
            candidate, findings = await self._prepare(source, added)
            if upgrades not in (None, candidate.distribution):
                raise PluginFailure(
                    f"its source now holds {candidate.distribution}; uninstall {upgrades}, then install"
                )
            for finding in findings:
                if finding.report.status == "failed":
                    if finding.traceback:
                        self._progress(finding.traceback.rstrip())
                    raise PluginFailure(f"{finding.report.name}: {finding.report.error}; nothing has changed")
            await self._switch(installed, installed | {candidate.distribution: candidate}, self._names(candidate))
        return candidate, findings

    async def uninstall(self, distribution: str) -> None:
        """Its plugins' data and pins stay."""
        async with self._turn() as installed:
            await self._switch(installed, {name: each for name, each in installed.items() if name != distribution}, [])

    def _names(self, installation: Installation) -> list[str]:
        return [*installation.plugins, *mounts_of(installation.plugins, self._config)]

    async def _prepare(self, source: str, added: Sequence[str] = ()) -> tuple[Installation, list[Finding]]:
        candidate = await build(source, self._environments.create(), self._config, self._progress, added)
        self._progress(f"Checking {', '.join(candidate.plugins)}")
        return candidate, await check_candidate(self._config, candidate)

    async def _switch(self, before: dict[str, Installation], after: dict[str, Installation], new: list[str]) -> None:
        switched = [
            each
            for each in (*before.values(), *after.values())
            if before.get(each.distribution) != after.get(each.distribution)
        ]
        scope = ReloadScope(tuple(name for each in switched for name in self._names(each)), only_changed=True)
        try:
            self._environments.record(after.values())
            failures = await self._reload(scope)
            if refused := [f"{name}: {cause}" for name, cause in (failures or {}).items() if name in new]:
                raise PluginFailure(f"the running service refused {'; '.join(refused)}; nothing has changed")
        except BaseException:
            self._environments.record(before.values())
            with contextlib.suppress(ConfigError, OSError):  # the first error is the one to report
                self._progress("Switching back")
                await self._reload(scope)
            raise
        self._progress("No service is running." if failures is None else "The running service has taken it up.")
        for name, cause in (failures or {}).items():
            self._progress(f"{name}: {cause}")

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[dict[str, Installation]]:
        """One command at a time. What is installed stays on disk throughout, to switch back to."""
        lock = self._environments.root / "install.lock"
        for folder in (self._config.state_dir, lock.parent):
            with preparing(folder):
                pass
        lock.touch()
        with contextlib.ExitStack() as held:
            has_waited = False
            while True:
                with contextlib.suppress(BlockingIOError):
                    held.enter_context(exclusively(lock))
                    break
                if not has_waited:
                    self._progress("Waiting for another install to finish")
                    has_waited = True
                await asyncio.sleep(0.1)
            installed = self._environments.lease_installed()
            held.callback(self._environments.keep_only)
            yield installed
