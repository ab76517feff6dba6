"""Whom a server's question is for, when it comes on a stream that all callers share."""

from collections.abc import Collection


class QuestionOwner:
    """A question may quote its call, and a server may go on with a call long after it was cancelled or answered.

    So once a second caller has come, no wait makes it certain whom a question is for.
    """

    def __init__(self) -> None:
        self._first_caller: str | None = None
        self.is_shared = False

    def note_caller(self, caller: str) -> None:
        self._first_caller = self._first_caller or caller
        self.is_shared |= caller != self._first_caller

    def call_among(self, in_flight: Collection[int]) -> int | None:
        """The call that asks, if no other can be meant."""
        return next(iter(in_flight)) if len(in_flight) == 1 and not self.is_shared else None
