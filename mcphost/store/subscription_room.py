"""How much sessions' subscriptions may hold. sessions.lua applies the same rule, with these numbers."""

from collections.abc import Iterable

ENTRY_BYTES = 100  # what a subscription costs beside its URI
CALLER_BYTES = 8 * 2**20
TOTAL_BYTES = 48 * 2**20
# The last part of the total is only for callers who hold little, so that a few greedy ones cannot shut out the rest.
KEPT_BACK_BYTES = 8 * 2**20
SMALL_CALLER_BYTES = 2**16


def weight(uris: Iterable[str]) -> int:
    """One wide character makes Python keep up to four bytes for every character of a string."""
    return sum(ENTRY_BYTES + (len(uri) if uri.isascii() else 4 * len(uri.encode(errors="replace"))) for uri in uris)


def lack_of_room(of_caller: int, of_all: int) -> str | None:
    """The reason for a RefusedError, if these amounts are too much to hold."""
    if of_caller > CALLER_BYTES:
        return "caller's subscriptions"
    if of_all > TOTAL_BYTES - (KEPT_BACK_BYTES if of_caller > SMALL_CALLER_BYTES else 0):
        return "all subscriptions"
    return None
