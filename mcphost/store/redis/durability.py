"""Settings under which Redis could lose credentials."""

from contextlib import suppress

from mcphost.store.interface import StoreError
from mcphost.store.redis.link import Link


async def durability_warnings(link: Link, name: str) -> list[str]:
    try:
        lines = (await link.call("INFO")).decode().splitlines()
    except StoreError:
        return [f"{name} refuses INFO, so it may lose or evict credentials unnoticed; allow that command"]
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    warnings = []
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        warnings.append(f"{name} could evict credentials when full ({policy}); set `maxmemory-policy noeviction`")
    if info.get("aof_enabled") != "1":
        warnings.append(f"{name} could lose credentials when it restarts; set `appendonly yes`")
    else:
        with suppress(StoreError):  # managed services withhold CONFIG
            if await link.call("CONFIG", "GET", "appendfsync") == [b"appendfsync", b"no"]:
                warnings.append(f"{name} could lose credentials if its machine fails; set `appendfsync everysec`")
    return warnings
