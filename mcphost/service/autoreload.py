"""Reloading a service when its configuration or a plugin's source is saved."""

import asyncio
import contextlib
import importlib.metadata
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mcphost.config import ConfigError
from mcphost.host import Host
from mcphost.hosting.errors import PluginFailure
from mcphost.service.service import Service

_DERIVED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


@contextlib.asynccontextmanager
async def reloading_on_changes(
    service: Service, project: Path | None, prepare: Callable[[], Awaitable[None]]
) -> AsyncIterator[None]:
    """On entry, the files are being watched, and all of `project` too. `prepare` runs before each reload."""
    changed, ended = asyncio.Event(), asyncio.Event()
    watches: dict[Path, asyncio.Task[None]] = {}

    async def watch_new_sources() -> None:
        sources = {each for each in _sources_of(service.host) if not _is_watched_with(project, each)}
        for source in sources | ({project} if project else set()):
            if source not in watches or watches[source].done():
                watches[source] = asyncio.create_task(_watch(source, service.host, changed, ended))
        await asyncio.sleep(0)  # a watch is in place after its first step

    async def follow() -> None:
        while await changed.wait():
            changed.clear()
            try:
                await prepare()
            except (ConfigError, PluginFailure, OSError) as error:
                service.host.log.error("reload_refused", cause=str(error))
            else:
                await service.reload()
            await watch_new_sources()

    await watch_new_sources()
    following = asyncio.create_task(follow())
    try:
        yield
    finally:
        following.cancel()
        ended.set()
        await asyncio.gather(*watches.values())
        await asyncio.wait([following])  # A build must end before its folder is removed.


def _is_watched_with(project: Path | None, source: Path) -> bool:
    """Two watches of one file would reload twice."""
    return bool(project and source.is_relative_to(project) and (source.suffix == ".py" or source == project))


async def _watch(source: Path, host: Host, changed: asyncio.Event, ended: asyncio.Event) -> None:
    """A file is watched through its folder, since editors replace it; the modules beside a plugin count too."""
    import watchfiles

    is_tree = source.is_dir() or source.name == "__init__.py"
    folder, is_authored = source if source.is_dir() else source.parent, watchfiles.DefaultFilter(ignore_dirs=[])

    def matters(change: watchfiles.Change, name: str) -> bool:
        if (path := Path(name)) == source:
            return not source.is_dir()
        # What a plugin writes must not reload it, or it could go on reloading for ever.
        is_output = any(
            path.is_relative_to(grant.resolve()) for each in host.config.plugins.values() for grant in each.write
        )
        is_source = path.suffix == ".py" or (is_tree and not is_output and _is_project_data(path, folder))
        return (
            (is_tree or source.suffix == ".py")
            and is_source
            and is_authored(change, name)
            and not _is_derived(path, folder)
        )

    with contextlib.suppress(FileNotFoundError):  # the plugin's report says so
        async for _ in watchfiles.awatch(
            folder, watch_filter=matters, recursive=is_tree, stop_event=ended, ignore_permission_denied=True
        ):
            changed.set()


def _is_project_data(path: Path, folder: Path) -> bool:
    """The project's metadata, or a file inside a package. Others are left out, as the host's log may be among them."""
    is_packaged = any((each / "__init__.py").exists() for each in path.parents if each.is_relative_to(folder))
    return path.name in ("pyproject.toml", "setup.cfg") or (is_packaged and path.suffix != ".log" and not path.is_dir())


def _is_derived(path: Path, folder: Path) -> bool:
    parts = path.relative_to(folder).parts
    return parts[:1] == ("build",) or any(each.startswith(".") or each in _DERIVED_FOLDERS for each in parts)


def _sources_of(host: Host) -> Iterator[Path]:
    files = [host.config.file, *(plugin.path for plugin in host.config.plugins.values() if plugin.enabled)]
    yield from (file.resolve() for file in files if file)
    served = {supervisor.spec.distribution for supervisor in host.fleet.supervisors.values()}
    for name in filter(None, served):
        for distribution in importlib.metadata.distributions(name=name):
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            if origin.get("dir_info", {}).get("editable"):
                yield Path(unquote(urlsplit(origin["url"]).path)).resolve()
