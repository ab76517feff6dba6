"""The stretches of time that usage is shown for, and what is shown. Commands can import this cheaply."""

from typing import Literal, NamedTuple

from msgspec import Struct

PeriodName = Literal["hour", "day", "week"]


class Period(NamedTuple):
    step_seconds: int
    steps: int

    def start_of_step(self, moment: float) -> int:
        return int(moment - moment % self.step_seconds)


PERIODS: dict[PeriodName, Period] = {"hour": Period(60, 60), "day": Period(1800, 48), "week": Period(10800, 56)}


class UsageFigures(Struct, kw_only=True):
    start: float
    calls: int
    failed: int  # each is an incident
    tool_errors: int  # the tool answered with an error of its own
    refused: int  # for its arguments, its caller's rights or a limit
    median_seconds: float | None
    p95_seconds: float | None

    @property
    def errors(self) -> int:
        return self.failed + self.tool_errors + self.refused


class Busiest(Struct):
    key: str  # PLUGIN/NAME, or a caller's id
    label: str  # an item's noun, or a caller's name
    calls: int
    errors: int


class UsageReport(Struct, kw_only=True):
    step_seconds: int
    total: UsageFigures
    steps: list[UsageFigures]  # the oldest first; the last is still running
    items: list[Busiest]
    callers: list[Busiest]
