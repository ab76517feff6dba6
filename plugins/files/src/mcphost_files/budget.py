"""What one call may spend."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from mcphost import Context

_PLACES_IN_A_NOTE = 10


class Spent(Exception):
    """The call has reached a limit. The text tells the caller which."""


class Budget:
    def __init__(self, ctx: Context, results: int = 0) -> None:
        self._places: dict[str, dict[str, str]] = {}  # by problem, then by path
        self._limit_reached: list[str] = []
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

    def note(self, problem: str, path: str, line: int | None = None) -> None:
        """Each problem gets one note, so that a folder of images cannot crowd out the other problems."""
        self._places.setdefault(problem, {}).setdefault(path, f"{path}:{line}" if line else path)

    @property
    def notes(self) -> list[str]:
        notes = []
        for problem, places in self._places.items():
            named = list(places.values())[:_PLACES_IN_A_NOTE]
            rest = f" and {len(places) - len(named)} more" if len(places) > len(named) else ""
            notes.append(f"{problem}: {', '.join(named)}{rest}.")
        return notes + self._limit_reached

    @property
    def truncated(self) -> bool:
        return bool(self._limit_reached)

    @contextmanager
    def until_spent(self, advice: str) -> Iterator[None]:
        """Keep what was found before a limit, and say that it is not all."""
        try:
            yield
        except Spent as limit:
            self._limit_reached.append(f"{limit} {advice}")
