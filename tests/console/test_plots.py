import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.console.overview.charts import seconds_text
from mcphost.console.overview.plots import bar_plot, line_plot


@given(st.lists(st.tuples(st.integers(0, 10**10), st.integers(0, 50)), min_size=1, max_size=60))
def test_every_count_has_a_bar_that_reads_true_against_the_axis(steps):
    first, second = zip(*steps, strict=True)
    plot = bar_plot({"first": first, "second": second}, str)
    top = float(plot.levels[-1].label)

    assert top >= max(map(sum, steps)) and 2 <= len(plot.levels) <= 5
    assert all(float(level.label).is_integer() for level in plot.levels)
    counts = [count for step in steps for count in step if count]
    assert [bar.height for bar in plot.bars] == pytest.approx([max(100 * n / top, 0.8) for n in counts], abs=0.01)


def test_a_line_breaks_where_nothing_was_measured():
    plot = line_plot({"median": [0.1, 0.2, None, 0.4]}, seconds_text)

    assert (plot.lines, plot.dots) == ({"median": "M12.5,75 37.5,50"}, [("median", 87.5, 0)])
    assert [level.label for level in plot.levels] == ["0", "100 ms", "200 ms", "300 ms", "400 ms"]


def test_times_are_given_to_two_digits():
    assert list(map(seconds_text, [0.000234, 0.0456, 0.9999, 1234])) == ["0.23 ms", "46 ms", "1 s", "1,200 s"]
