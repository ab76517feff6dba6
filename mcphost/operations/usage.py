"""Calls, errors and latency over time."""

from mcphost.history.periods import PeriodName, UsageReport
from mcphost.operations.base import Operation, OperationContext


class ReadUsage(Operation[UsageReport], tag="usage"):
    """Any one host answers for all."""

    answer_type = UsageReport
    period: PeriodName = "hour"

    async def run(self, context: OperationContext) -> UsageReport:
        return await context.host.history.usage.report(self.period)
