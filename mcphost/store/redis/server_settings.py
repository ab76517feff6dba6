"""How the Redis server is set up, and the settings under which it could lose credentials."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from mcphost.store.errors import StoreError
from mcphost.store.redis.pipeline import RedisPipeline


async def read_settings(pipeline: RedisPipeline) -> dict[str, str]:
    """What INFO and CONFIG tell. A confined user is refused both, and managed services withhold CONFIG."""
    pairs = []
    with suppress(StoreError):
        pairs += [line.split(b":", 1) for line in (await pipeline.call("INFO")).splitlines() if b":" in line]
    for name in ("appendfsync", "dir", "dbfilename", "appenddirname", "appendfilename", "aclfile"):
        with suppress(StoreError):
            pairs.append(await pipeline.call("CONFIG", "GET", name))
    return {pair[0].decode(): pair[1].decode(errors="surrogateescape") for pair in pairs if pair}


def durability_warnings(settings: Mapping[str, str], name: str) -> Iterator[str]:
    if "aof_enabled" not in settings:
        yield f"{name} refuses INFO, so it may lose or evict credentials unnoticed; allow that command"
        return
    if (policy := settings.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield f"{name} could evict credentials when full ({policy}); set `maxmemory-policy noeviction`"
    if settings["aof_enabled"] != "1":
        yield f"{name} could lose credentials when it restarts; set `appendonly yes`"
    elif settings.get("appendfsync") == "no":
        yield f"{name} could lose credentials if its machine fails; set `appendfsync everysec`"
