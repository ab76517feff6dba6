"""Paging back in time through a list that grows at its start, where a page's number would soon mean other rows."""

import math
from collections.abc import Sequence
from typing import TypeVar

from mcphost.console.frame.page import OpenPage, Paged, Problem

A = TypeVar("A")
_MOST_REMEMBERED = 20


class TimePages:
    """The query's `before` lists the time at which each page so far began, so that Previous can go back."""

    def __init__(self, page: OpenPage) -> None:
        self._page = page
        try:
            self._starts = [float(each) for each in page.get_query_argument("before", "").split()]
        except ValueError:
            self._starts = [math.nan]
        if not all(map(math.isfinite, self._starts)):
            raise Problem("This link is damaged: its `before` is not a time.")

    @property
    def before(self) -> float | None:
        return self._starts[-1] if self._starts else None

    def paged(self, rows: Sequence[A], next_before: float | None) -> Paged[A]:
        previous = self._url(self._starts[:-1]) if self._starts else None
        following = None if next_before is None else self._url([*self._starts, next_before])
        return Paged(rows, "The newest come first", previous, following)

    def _url(self, starts: list[float]) -> str:
        return self._page.here(before=" ".join(map(repr, starts[-_MOST_REMEMBERED:])))
