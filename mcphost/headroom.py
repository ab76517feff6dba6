"""Sharing a limit among callers, so that a busy one waits behind itself."""

_SPARE_PER_HELD = 4


def has_headroom(limit: int, used: int, held: int) -> bool:
    """Whether a caller that holds `held` of all that is `used` may take more.

    Anyone may use up `limit`. As much again is spare, and a caller gets some only while it holds less than a quarter
    of what is left. So a lone caller has the whole limit, and busy callers leave room for a newcomer.
    """
    return used < limit or held * _SPARE_PER_HELD < 2 * limit - used
