"""Choosing the store that the configuration names."""

import asyncio
from contextlib import suppress
from importlib.util import find_spec

from mcphost.config import Config
from mcphost.store.audit_table import AuditTable
from mcphost.store.errors import NoRoomError, StoreError
from mcphost.store.interface import Store
from mcphost.store.reserve import make_room
from mcphost.store.sqlite.audit_file import SqliteAuditTable
from mcphost.store.sqlite.store import SqliteStore


async def open_store(config: Config, *, serving: bool) -> Store:
    """Without `serving`, the store is for a command beside the service: credentials, holders, export and import."""
    if not serving:
        with suppress(NoRoomError):  # Beside a running host this needs no room, so no plugin gets what is freed below.
            return await _open(config, serving=False)
    await asyncio.to_thread(make_room, config.state_dir)
    return await _open(config, serving=serving)


async def _open(config: Config, *, serving: bool) -> Store:
    if not (url := _redis_url(config)):
        return await SqliteStore.open(config.state_dir, serving=serving)
    from mcphost.store.redis.store import RedisStore

    return await RedisStore.open(url, config.state_dir, serving=serving)


def audit_table_of(config: Config) -> AuditTable:
    if not (url := _redis_url(config)):
        return SqliteAuditTable(config.state_dir)
    from mcphost.store.redis.audit_table import RedisAuditTable

    return RedisAuditTable(url)


def _redis_url(config: Config) -> str | None:
    if (url := config.store.url) and not find_spec("redis"):
        raise StoreError(
            "store.url needs mcphost's `redis` extra; install 'redis[hiredis]' in the same environment as mcphost"
        )
    return url if url is None or isinstance(url, str) else url.read()
