"""A host's history, from its start to its stop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from mcphost.background import TaskSet
from mcphost.history.incidents import Incidents
from mcphost.history.usage import Usage
from mcphost.logs import Log
from mcphost.store import Store

_LAST_SAVE_SECONDS = 2  # A store that hangs must not hold up a stop for longer.


class History:
    def __init__(self, store: Store) -> None:
        self.usage = Usage(store)
        self.incidents = Incidents(store)

    @asynccontextmanager
    async def kept(self, log: Log) -> AsyncIterator[Self]:
        saving = TaskSet()
        saving.start(self.usage.keep_saved())
        saving.start(self.incidents.keep_saved())
        log.incident_readers.append(self.incidents.keep)
        try:
            yield self
        finally:
            log.incident_readers.remove(self.incidents.keep)
            saving.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(self.incidents.save(), self.usage.save()), _LAST_SAVE_SECONDS)
