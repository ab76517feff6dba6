"""How long to wait before replacing a process."""

import time

FIRST_SECONDS = 0.1
STEADY_SECONDS = 10  # a process that served this long was not part of a crash loop
# The longest waits. A crash that a call may have caused gets a short one, or a caller could keep a plugin down.
AFTER_ANSWERING_SECONDS, AFTER_A_CALL_SECONDS, MAX_SECONDS = 0.1, 1, 30


class Backoff:
    def __init__(self) -> None:
        self._next_delay = 0.0
        self._failed_at = self._ends = float("-inf")

    @property
    def remaining(self) -> float:
        return max(0, self._ends - time.monotonic())

    def failed(self, *, at_least: float = 0, at_most: float = MAX_SECONDS) -> None:
        delay = min(max(self._next_delay, at_least), at_most)
        self._failed_at = time.monotonic()
        self._ends = self._failed_at + delay
        self._next_delay = max(FIRST_SECONDS, 2 * delay)

    def crashed(self, started: float, *, was_called: bool, has_answered: bool) -> None:
        if started < self._failed_at:
            return  # Processes that fail together, as when they lose one database, count as one failure.
        if time.monotonic() - started > STEADY_SECONDS:
            self._next_delay = 0
        self.failed(
            at_most=AFTER_ANSWERING_SECONDS if has_answered else AFTER_A_CALL_SECONDS if was_called else MAX_SECONDS
        )
