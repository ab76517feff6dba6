"""The host that a command runs for itself."""

import contextlib
from collections.abc import AsyncIterator, Collection

from mcphost.config import Config
from mcphost.host import Host
from mcphost.logs import Log


@contextlib.asynccontextmanager
async def inspecting(config: Config, only: Collection[str] | None = None) -> AsyncIterator[Host]:
    """Plugins are loaded and checked, but not started. The command reports what the log would."""
    with contextlib.closing(Log(lambda lines: None)) as log:
        async with Host(config, log, is_private=True, only=only, runs_lifespans=False) as host:
            yield host
