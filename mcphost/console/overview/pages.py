import asyncio
from typing import NamedTuple

from mcphost.console.frame.page import ConsolePage, Problem
from mcphost.console.frame.section import Section
from mcphost.console.overview.charts import PERIOD_WORDS, charts_of, seconds_text
from mcphost.history.periods import PERIODS, PeriodName, UsageReport
from mcphost.operations.health import CheckHealth, Concern
from mcphost.operations.usage import ReadUsage
from mcphost.store import StoreError


class Link(NamedTuple):
    label: str
    url: str


class OverviewPage(ConsolePage):
    async def get(self) -> None:
        asked = self.get_query_argument("period", "hour")
        if (period := next((name for name in PERIODS if name == asked), None)) is None:
            raise Problem(f"The period must be one of {', '.join(PERIODS)}.")
        health, usage = await asyncio.gather(self.run(CheckHealth()), self._usage(period))
        self.show(
            "overview/overview.html",
            health=health,
            period=period,
            periods=PERIOD_WORDS,
            usage=usage,
            charts=charts_of(usage, period) if isinstance(usage, UsageReport) and usage.total.calls else [],
            link_for=self._link_for,
            seconds_text=seconds_text,
        )

    async def _usage(self, period: PeriodName) -> UsageReport | str:
        """Or why there is none. Health is most wanted when the store is in trouble, so it is still shown then."""
        try:
            return await self.run(ReadUsage(period))
        except StoreError as error:
            return str(error)

    def _link_for(self, concern: Concern) -> Link | None:
        return {
            "plugin": Link("Open the plugin", self.url("plugins", concern.plugin)),
            "incidents": Link("See incidents", self.url("incidents")),
            "approvals": Link("Review", self.url("approvals")),
            "gaps": Link("See the gaps", self.url("activity", action="gap")),
        }.get(concern.topic)


SECTION = Section("overview", "Overview", 10, {"": OverviewPage})
