"""The Overview's three charts: what each shows of a usage report, as a picture and in words."""

from collections.abc import Callable
from typing import NamedTuple

from mcphost.console.overview.plots import Plot, bar_plot, line_plot
from mcphost.history.periods import PeriodName, UsageFigures, UsageReport


class PeriodWords(NamedTuple):
    step: str
    start: str  # This and the next label the axis. An age needs no time zone, so it is right for every reader.
    middle: str


PERIOD_WORDS: dict[PeriodName, PeriodWords] = {
    "hour": PeriodWords("minute", "60 min ago", "30 min ago"),
    "day": PeriodWords("half hour", "24 h ago", "12 h ago"),
    "week": PeriodWords("3 hours", "7 days ago", "3½ days ago"),
}


class Chart(NamedTuple):
    title: str
    headline: str
    remark: str
    legend: dict[str, str]  # each series' label, by its field in UsageFigures
    plot: Plot
    tips: list[str]  # each step in words, or empty
    peak: str


def charts_of(report: UsageReport, period: PeriodName) -> list[Chart]:
    total, steps = report.total, report.steps
    calls = {"calls": f"Calls per {PERIOD_WORDS[period].step}"}
    errors = {"failed": "Failed", "tool_errors": "Tool errors", "refused": "Refused"}
    latency = {"median_seconds": "Median", "p95_seconds": "95th percentile"}
    slow = f"median · p95 {seconds_text(total.p95_seconds)}" if total.p95_seconds else "no call was served"
    return [
        Chart("Calls", f"{total.calls:,}", f"in the last {period}", *_counts(steps, calls)),
        Chart("Errors", f"{total.errors:,}", f"{_share(total.errors, total.calls)} of calls", *_counts(steps, errors)),
        Chart("Latency", seconds_text(total.median_seconds), slow, *_times(steps, latency)),
    ]


_Picture = tuple[dict[str, str], Plot, list[str], str]  # the last four fields of a Chart


def _counts(steps: list[UsageFigures], legend: dict[str, str]) -> _Picture:
    series = {name: [getattr(step, name) for step in steps] for name in legend}
    return legend, bar_plot(series, _short_count), *_in_words(steps, legend, "{:,}".format)


def _times(steps: list[UsageFigures], legend: dict[str, str]) -> _Picture:
    series = {name: [getattr(step, name) for step in steps] for name in legend}
    return legend, line_plot(series, seconds_text), *_in_words(steps, legend, seconds_text)


def _in_words(steps: list[UsageFigures], legend: dict[str, str], text: Callable[[float], str]) -> tuple[list[str], str]:
    """Each step, and the highest."""

    def words(step: UsageFigures) -> str:
        return ", ".join(f"{label}: {text(value)}" for name, label in legend.items() if (value := getattr(step, name)))

    highest = max(steps, key=lambda step: sum(getattr(step, name) or 0 for name in legend))
    return list(map(words, steps)), words(highest)


def seconds_text(seconds: float | None) -> str:
    """Two digits, since a tally knows no more."""
    if seconds is None:
        return "none"
    value, unit = (seconds * 1000, "ms") if seconds < 0.995 else (seconds, "s")
    return f"{float(f'{value:.2g}'):,g} {unit}"


def _short_count(count: float) -> str:
    size, suffix = next(each for each in ((10**9, "G"), (10**6, "M"), (10**3, "k"), (1, "")) if count >= each[0])
    return f"{count / size:g}{suffix}"


def _share(part: int, whole: int) -> str:
    percent = 100 * part / whole if whole else 0
    return "under 0.1%" if 0 < percent < 0.1 else f"{round(percent, 1):g}%"
