"""A keeper's descendants: the plugin process and all that it has started."""

import contextlib
import os
import signal
import time
from collections import defaultdict

import psutil

from mcphost.sdk.isolation import kernel

BUSY_SECONDS, IDLE_SECONDS = 0.1, 1  # between looks at their memory, while it grows and while it does not
RECOUNT_SECONDS = 0.5
LEAST_WORK_SECONDS = 0.002  # In less processor time than this, memory grows by a few megabytes at most.
FORGET_SECONDS = 60  # A stranger's process id may be used again, by a descendant.


class Descendants:
    def __init__(self) -> None:
        self.pause = BUSY_SECONDS  # until the next look
        self._members: dict[int, psutil.Process] = {}
        self._strangers: set[int] = set()
        self._resident = 0
        self._worked = 0.0
        self._newest: bytes | None = None
        self._next_count = self._forget_at = self._busy_until = 0.0

    def exceeds(self, limit: int) -> bool:
        if (now := time.monotonic()) >= self._next_count:
            newest, self._newest = self._newest, kernel.newest_process()
            if newest is None or newest != self._newest:
                self._recount(now)
        self.pause = BUSY_SECONDS if now < self._busy_until else IDLE_SECONDS
        if (worked := kernel.processor_seconds(self._members)) is not None:
            if abs(worked - self._worked) < LEAST_WORK_SECONDS:
                return False
            self._worked = worked
        before, self._resident = self._resident, sum(_memory(each, exact=False) for each in self._members.values())
        if self._resident > before + limit // 100:
            self.pause, self._busy_until = BUSY_SECONDS, now + 1
        # Forked workers share most of their pages; the exact figure is too slow to take on every look.
        return self._resident > limit and sum(_memory(each, exact=True) for each in self._members.values()) > limit

    def _recount(self, now: float) -> None:
        """Only new processes are read, since a stranger never becomes a descendant."""
        self._next_count, own, running = now + RECOUNT_SECONDS, os.getpid(), set(psutil.pids())
        if now >= self._forget_at:
            self._strangers, self._forget_at = set(), now + FORGET_SECONDS
        self._strangers = self._strangers & running | {0}
        self._members = {pid: member for pid, member in self._members.items() if pid in running}
        children = defaultdict(list)
        for pid in running - self._strangers - self._members.keys() - {own}:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                children[process.ppid()].append(process)
        # A process whose parent has just ended is in neither group, and is read again next time.
        parents = [pid for pid in children if pid == own or pid in self._members or pid in self._strangers]
        for parent in parents:
            for child in children.pop(parent, []):
                parents.append(child.pid)
                if parent in self._strangers:
                    self._strangers.add(child.pid)
                else:
                    self._members[child.pid] = child
        if children:
            self._newest = None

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
