"""A bound on how fast something may be used."""

import time


class Allowance:
    """A token bucket that can be overdrawn."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._seconds_saved = burst / per_second
        self._paid_until = float("-inf")

    def spend(self, amount: float) -> float:
        """Returns the seconds until the debt is paid, which are negative if there is none."""
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now - self._seconds_saved) + amount / self._per_second
        return self._paid_until - now
