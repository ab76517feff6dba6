"""A temporary store, for a host that a command runs for itself while a service may be using the real one."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from mcphost.config import Config
from mcphost.store.errors import StoreError
from mcphost.store.folder import claim
from mcphost.store.interface import Store
from mcphost.store.opening import open_store
from mcphost.store.sqlite.state_file import LAYOUT
from mcphost.store.sqlite.store import SqliteStore

_PREFIX = "private-"


@contextlib.asynccontextmanager
async def temporary_store(config: Config) -> AsyncIterator[Store]:
    """It starts with a copy of the real store's holders of names, so each name goes to the same plugin as there."""
    async with await open_store(config, serving=False) as shared:
        holders = await shared.holders()
    await asyncio.to_thread(_remove_abandoned, config.state_dir)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=config.state_dir, ignore_cleanup_errors=True) as folder:
        async with await SqliteStore.open(Path(folder), serving=True) as store:
            await store.record_holders(holders)
            yield store


def has_private_host(state_dir: Path) -> bool:
    _remove_abandoned(state_dir)
    return any(state_dir.glob(f"{_PREFIX}*/{LAYOUT.file_name}"))


def _remove_abandoned(state_dir: Path) -> None:
    """Remove the folders of hosts that were killed, as desktop clients often do.

    A host locks its folder before it makes the database, so an unlocked folder with a database is abandoned.
    """
    for database in list(state_dir.glob(f"{_PREFIX}*/{LAYOUT.file_name}")):
        with contextlib.suppress(StoreError):  # its host is running
            os.close(claim(database.parent))
            shutil.rmtree(database.parent, ignore_errors=True)
