"""Reading the audit trail."""

from mcphost.audit import AuditFilter, AuditPage
from mcphost.operations.base import Operation, OperationContext

MAX_PAGE = 1000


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
