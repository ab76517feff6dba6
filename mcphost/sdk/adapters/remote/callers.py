"""Guessing whom a server's question is for, when it comes on a stream that all callers share."""

import time

ALONE_SECONDS = 60


class RecentCallers:
    """A question may quote its call, so a wrong guess would show it to a stranger. So it guesses rarely."""

    def __init__(self) -> None:
        self._in_flight: dict[int, str] = {}  # the caller of each call
        self._last_caller: str | None = None  # whose call ended last
        self._last_ended = self._another_ended = float("-inf")

    def begin(self, call_id: int, caller: str) -> None:
        self._in_flight[call_id] = caller

    def end(self, call_id: int) -> None:
        if (caller := self._in_flight.pop(call_id, None)) is not None:
            if caller != self._last_caller:
                self._last_caller, self._another_ended = caller, self._last_ended
            self._last_ended = time.monotonic()

    def only_call(self) -> int | None:
        """The one call in flight, if nobody else has had one lately that the server could still be working on."""
        if len(self._in_flight) != 1:
            return None
        [(call_id, caller)] = self._in_flight.items()
        others_ended = self._another_ended if caller == self._last_caller else self._last_ended
        return call_id if time.monotonic() - others_ended > ALONE_SECONDS else None
