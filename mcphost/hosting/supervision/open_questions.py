"""Questions that a plugin has ended a round with. No request is in flight, but its process may remember them."""

import contextlib
import time
from collections.abc import Iterator


class OpenQuestions:
    """True while any is open."""

    def __init__(self) -> None:
        self._awaited = 0
        # These are only counted, since callers may leave any number unanswered, or answer through another host.
        self._handed_back = 0
        self._last_expiry = 0.0

    def __bool__(self) -> bool:
        return self._awaited > 0 or self._unexpired() > 0

    def _unexpired(self) -> int:
        return self._handed_back if time.monotonic() < self._last_expiry else 0

    @contextlib.contextmanager
    def asking(self) -> Iterator[None]:
        """The host waits for an answer inside this."""
        self._awaited += 1
        try:
            yield
        finally:
            self._awaited -= 1

    def asked(self, seconds_to_answer: float) -> None:
        """A stateless client has been handed a question, and may come back with the answer."""
        self._handed_back = self._unexpired() + 1
        self._last_expiry = max(self._last_expiry, time.monotonic() + seconds_to_answer)

    def answered(self) -> None:
        self._handed_back = max(0, self._handed_back - 1)
