"""Choosing the store that the configuration names."""

import asyncio
from contextlib import suppress
from importlib.util import find_spec

from mcphost.config import Config
from mcphost.store.errors import NoRoomError, StoreError
from mcphost.store.interface import Store
from mcphost.store.reserve import make_room
from mcphost.store.sqlite.store import SqliteStore


async def open_store(config: Config, *, serving: bool) -> Store:
    """Without `serving`, the store is for a command beside the service: credentials, holders, export and import."""
    if not serving:
        with suppress(NoRoomError):  # Beside a running host this needs no room, so no plugin gets what is freed below.
            return await _open(config, serving=False)
    await asyncio.to_thread(make_room, config.state_dir)
    return await _open(config, serving=serving)


async def _open(config: Config, *, serving: bool) -> Store:
    if not (url := config.store.url):
        return await SqliteStore.open(config.state_dir, serving=serving)
    if not find_spec("redis"):
        raise StoreError(
            "store.url needs mcphost's `redis` extra; install 'redis[hiredis]' in the same environment as mcphost"
        )
    from mcphost.store.redis.store import RedisStore

    return await RedisStore.open(url if isinstance(url, str) else url.read(), config.state_dir, serving=serving)
