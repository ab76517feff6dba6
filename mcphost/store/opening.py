"""Choosing the store that the configuration names."""

from mcphost.config import Config
from mcphost.store.interface import Store
from mcphost.store.sqlite.store import SqliteStore


async def open_store(config: Config, *, serving: bool) -> Store:
    """Without `serving`, the store is for a command beside the service: credentials, holders, export and import."""
    return await SqliteStore.open(config.state_dir, serving=serving)
