"""Keeping each environment on disk for as long as a host may run code from it."""

import asyncio
import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mcphost.background import TaskSet
from mcphost.config import ConfigError
from mcphost.hosting.environments.installations import Environments
from mcphost.hosting.supervision.supervisor import Release
from mcphost.store import StoreError


class Leases:
    def __init__(self, state_dir: Path, loading: asyncio.Lock) -> None:
        """While `loading` is held, no lease is ended."""
        self.environments = Environments(state_dir)
        self._loading = loading
        self._current: set[str] = set()
        self._by_process: dict[asyncio.Future[Any], str] = {}
        self._tidying = TaskSet()

    def keep_for(self, releases: Iterable[Release]) -> None:
        """Keep the environments of these releases, and that of each of their processes until it has ended."""
        self._current = set()
        for release in releases:
            if folder := release.spec.environment:
                self._current.add(folder)
                for process in release.processes:
                    if process.ended not in self._by_process:
                        self._by_process[process.ended] = folder
                        process.ended.add_done_callback(self._process_ended)

    def _process_ended(self, ended: asyncio.Future[Any]) -> None:
        if self._by_process.pop(ended, None):
            self.tidy_soon()

    def tidy_soon(self) -> None:
        async def tidy() -> None:
            async with self._loading:
                await self._keep_only({*self._current, *self._by_process.values()})

        self._tidying.start(tidy())

    async def close(self) -> None:
        self._by_process.clear()
        self._tidying.cancel()
        await self._tidying.wait()
        await self._keep_only(set())

    async def _keep_only(self, folders: set[str]) -> None:
        with contextlib.suppress(ConfigError, StoreError):  # the next load reports these; nothing is removed meanwhile
            await asyncio.to_thread(self.environments.keep_only, folders)
