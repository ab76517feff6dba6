"""What one call may spend."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from mcphost import Context

_MAX_NOTES = 10


class Spent(Exception):
    """The call has reached a limit. The text tells the caller which."""


class Budget:
    def __init__(self, ctx: Context, results: int = 0) -> None:
        self.notes: list[str] = []
        self.truncated = False
        self._ctx = ctx
        self._deadline = time.monotonic() + ctx.settings.max_seconds
        self._characters: int = ctx.settings.max_characters
        self._results = results

    def check_time(self) -> None:
        if self._ctx.cancelled or time.monotonic() > self._deadline:
            raise Spent(f"Stopped at the time limit of {self._ctx.settings.max_seconds:g} seconds.")

    def spend_on_result(self, *texts: str) -> None:
        self._results -= 1
        self._characters -= sum(map(len, texts))
        if self._results < 0:
            raise Spent("There are more results than limit.")
        if self._characters < 0:
            raise Spent("There are more results than fit in one reply.")

    def note(self, text: str) -> None:
        if len(self.notes) <= _MAX_NOTES:
            self.notes.append(text if len(self.notes) < _MAX_NOTES else "More notes are left out.")

    @contextmanager
    def until_spent(self, advice: str) -> Iterator[None]:
        """Keep what was found before a limit, and say that it is not all."""
        try:
            yield
        except Spent as limit:
            self.truncated = True
            self.notes.append(f"{limit} {advice}")
