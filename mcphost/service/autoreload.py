"""Reloading a service when its configuration or a plugin's source is saved."""

import asyncio
import contextlib
import importlib.metadata
import json
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mcphost.host import Host
from mcphost.service.service import Service


@contextlib.asynccontextmanager
async def reloading_on_changes(service: Service) -> AsyncIterator[None]:
    """On entry, the files are being watched."""
    changed, ended = asyncio.Event(), asyncio.Event()
    watches: dict[Path, asyncio.Task[None]] = {}

    async def watch_new_sources() -> None:
        for source in _sources_of(service.host):
            if source not in watches or watches[source].done():
                watches[source] = asyncio.create_task(_watch(source, changed, ended))
        await asyncio.sleep(0)  # a watch is in place after its first step

    async def follow() -> None:
        while await changed.wait():
            changed.clear()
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


async def _watch(source: Path, changed: asyncio.Event, ended: asyncio.Event) -> None:
    """A file is watched through its folder, since editors replace it; the modules beside a plugin count too."""
    import watchfiles

    is_project, is_python = source.is_dir(), watchfiles.PythonFilter()
    has_modules = is_project or source.suffix == ".py"
    with contextlib.suppress(FileNotFoundError):  # the plugin's report says so
        async for _ in watchfiles.awatch(
            source if is_project else source.parent,
            watch_filter=lambda change, path: Path(path) == source or (has_modules and is_python(change, path)),
            recursive=is_project,
            stop_event=ended,
            ignore_permission_denied=True,
        ):
            changed.set()


def _sources_of(host: Host) -> Iterator[Path]:
    files = [host.config.file, *(plugin.path for plugin in host.config.plugins.values() if plugin.enabled)]
    yield from (file.resolve() for file in files if file)
    served = {supervisor.spec.distribution for supervisor in host.fleet.supervisors.values()}
    for name in filter(None, served):
        for distribution in importlib.metadata.distributions(name=name):
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            if origin.get("dir_info", {}).get("editable"):
                yield Path(unquote(urlsplit(origin["url"]).path)).resolve()
