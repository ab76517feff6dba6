"""Reading the audit trail."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mcphost.audit import AuditFilter, AuditPage, AuditTrail, open_trail
from mcphost.config import Config
from mcphost.operations.base import Operation, OperationContext

MAX_PAGE = 1000
_FLUSH_SECONDS = 2


class SearchAudit(Operation[AuditPage], tag="audit"):
    """The trail is shared, so one host's answer covers them all."""

    answer_type = AuditPage
    wanted: AuditFilter = AuditFilter()
    limit: int = 100

    async def run(self, context: OperationContext) -> AuditPage:
        return await context.host.audit.page(self.wanted, min(self.limit, MAX_PAGE))


class ListOwnCalls(Operation[AuditPage], tag="own_calls"):
    """The calls of whoever asks, and of nobody else."""

    answer_type = AuditPage
    until: float | None = None
    limit: int = 20

    async def run(self, context: OperationContext) -> AuditPage:
        wanted = AuditFilter(caller_id=context.actor.id, action="call", until=self.until)
        return await SearchAudit(wanted, self.limit).run(context)


class FlushAudit(Operation[bool], tag="flush_audit"):
    answer_type = bool
    waits_for_start = False

    async def run(self, context: OperationContext) -> bool:
        return context.runner.has_started and await context.host.audit.flush()


@asynccontextmanager
async def reading_trail(config: Config) -> AsyncIterator[AuditTrail]:
    """For a command. It reads the store itself, so it needs no service; one that is running first writes its latest."""
    with suppress(OSError, TimeoutError):
        await asyncio.wait_for(FlushAudit().ask(config.state_dir), _FLUSH_SECONDS)
    async with open_trail(config) as trail:
        await trail.look_for_gaps()
        yield trail
