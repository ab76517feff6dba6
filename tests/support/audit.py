"""Reading a host's audit trail, as the command does but without the time that starting it takes."""

import asyncio
from contextlib import suppress

from mcphost.audit import AuditFilter
from mcphost.config import config_from_mapping, load_config
from mcphost.operations.audit import FlushAudit, reading_trail
from mcphost.operations.control import NoService


def trail_config(folder, url=None, **audit):
    return config_from_mapping(
        {"server": {"state_dir": str(folder)}, "store": {"url": url} if url else {}, "audit": audit}
    )


async def everything_in(trail, **wanted):
    """Oldest first."""
    return [record async for page in trail.pages(AuditFilter(**wanted)) for record in page][::-1]


def recorded(server, **wanted):
    """Oldest first. `wanted` are the fields of an AuditFilter."""
    url = server.env.get("REDIS_URL")
    config = trail_config(server.state, url) if url else load_config(server.config_file)

    async def read():
        with suppress(NoService):  # The command waits only a short time for this.
            await FlushAudit().ask(server.state)
        async with reading_trail(config) as trail:
            return await everything_in(trail, **wanted)

    return asyncio.run(read())
