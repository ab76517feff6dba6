"""The geometry of the plots, in percent of their area. So they stretch to any width while their text keeps its size."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

Values = Sequence[float | None]  # one for each step; None where nothing was measured
_MOST_GRID_LINES = 4
_BAR_SHARE = 0.72  # of its step's width


class Tick(NamedTuple):
    position: float  # from the top or from the left
    label: str


class Bar(NamedTuple):
    series: str
    x: float
    y: float
    width: float
    height: float


class Dot(NamedTuple):
    series: str
    x: float
    y: float


class Plot(NamedTuple):
    levels: list[Tick]
    bars: list[Bar]
    lines: dict[str, str]  # each series' path
    dots: list[Dot]


def bar_plot(series: Mapping[str, Sequence[int]], label: Callable[[float], str]) -> Plot:
    """The series are stacked, the first at the bottom."""
    stacks = list(zip(*series.values(), strict=True))
    top, levels = _scale(max(map(sum, stacks)), 1, label)
    step, bars = 100 / len(stacks), []
    for position, stack in enumerate(stacks):
        x, y = step * (position + (1 - _BAR_SHARE) / 2), 100.0
        for name, value in zip(series, stack, strict=True):
            if value:
                y -= (height := max(100 * value / top, 0.8))  # One call among thousands must still show.
                bars.append(Bar(name, *(round(each, 2) for each in (x, y, step * _BAR_SHARE, height))))
    return Plot(levels, bars, {}, [])


def line_plot(series: Mapping[str, Values], label: Callable[[float], str]) -> Plot:
    """A line breaks where there is no value, and a value with no neighbour is a dot."""
    top, levels = _scale(max(value or 0 for values in series.values() for value in values), 0.001, label)
    lines, dots = dict.fromkeys(series, ""), []
    for name, values in series.items():
        points = [
            None if value is None else (round(100 * (step + 0.5) / len(values), 2), round(100 - 100 * value / top, 2))
            for step, value in enumerate(values)
        ]
        for run in (list(filter(None, group)) for has_value, group in groupby(points, bool) if has_value):
            if len(run) == 1:
                dots.append(Dot(name, *run[0]))
            else:
                lines[name] += "M" + " ".join(f"{x:g},{y:g}" for x, y in run)
    return Plot(levels, [], lines, dots)


def _scale(highest: float, finest: float, label: Callable[[float], str]) -> tuple[float, list[Tick]]:
    """The top of the axis, and round levels up to it that are at least `finest` apart."""
    rough = max(highest / _MOST_GRID_LINES, finest)
    magnitude = 10 ** math.floor(math.log10(rough))
    gap = next(magnitude * each for each in (1, 2, 5, 10) if magnitude * each >= rough)
    count = max(1, math.ceil(highest / gap))
    levels = [Tick(round(100 - 100 * each / count, 2), label(each * gap) if each else "0") for each in range(count + 1)]
    return count * gap, levels
