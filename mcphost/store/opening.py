"""Choosing the store that the configuration names."""

from importlib.util import find_spec

from mcphost.config import Config
from mcphost.store.errors import StoreError
from mcphost.store.interface import Store
from mcphost.store.sqlite.store import SqliteStore


async def open_store(config: Config, *, serving: bool) -> Store:
    """Without `serving`, the store is for a command beside the service: credentials, holders, export and import."""
    if not (url := config.store.url):
        return await SqliteStore.open(config.state_dir, serving=serving)
    if not find_spec("redis"):
        raise StoreError(
            "store.url needs mcphost's `redis` extra; install 'redis[hiredis]' in the same environment as mcphost"
        )
    from mcphost.store.redis.store import RedisStore

    return await RedisStore.open(url if isinstance(url, str) else url.read(), config.state_dir, serving=serving)
