"""The store of a host that a command runs for itself, beside any service on the same state."""

import contextlib
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from mcphost.config import Config
from mcphost.store.interface import Store
from mcphost.store.opening import open_store
from mcphost.store.sqlite.store import SqliteStore


@contextlib.asynccontextmanager
async def private_store(config: Config) -> AsyncIterator[Store]:
    """Throw-away, but for who holds which name."""
    async with await open_store(config, serving=False) as shared:
        holders = await shared.holders()
    with tempfile.TemporaryDirectory(prefix="private-", dir=config.state_dir) as folder:
        async with await SqliteStore.open(Path(folder), serving=True) as store:
            await store.record_holders(holders)
            yield store
