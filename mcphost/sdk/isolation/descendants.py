"""A keeper's descendants: the plugin process and all that it has started."""

import contextlib
import os
import signal
import time

import psutil

RECOUNT_SECONDS = 0.5  # Finding descendants means reading every process on the machine.


class Descendants:
    def __init__(self) -> None:
        self._members: list[psutil.Process] = []
        self._next_count = 0.0

    def exceeds(self, limit: int) -> bool:
        if time.monotonic() >= self._next_count:
            self._members = psutil.Process().children(recursive=True)
            self._next_count = time.monotonic() + RECOUNT_SECONDS
        # Forked workers share most of their pages; the exact figure is too slow to take on every look.
        return all(sum(_memory(member, exact=exact) for member in self._members) > limit for exact in (False, True))

    def kill(self, leader: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):  # Only this error proves that no child is left.
            while True:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    for member in psutil.Process().children(recursive=True):
                        with contextlib.suppress(psutil.Error):
                            member.kill()
                    time.sleep(0.002)


def _memory(member: psutil.Process, *, exact: bool) -> int:
    if exact:
        with contextlib.suppress(psutil.Error):
            info = member.memory_full_info()
            return int(getattr(info, "pss", info.uss) + getattr(info, "swap", 0))
    with contextlib.suppress(psutil.Error):
        return int(member.memory_info().rss)
    return 0
