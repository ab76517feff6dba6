"""Linux process controls that the standard library lacks. Elsewhere they do nothing."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Iterable
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 22, 2
_PR_SET_CHILD_SUBREAPER = 36
_LANDLOCK_ADD_RULE, _LANDLOCK_RULE_NET_PORT = 445, 2
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_OVERRIDE, _CAP_NET_BIND_SERVICE = 1, 10
_LIBC = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> None:
    if sys.platform == "linux" and getattr(_LIBC, function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function} failed")


def _prctl(option: int, *values: int) -> None:
    _call("prctl", option, *map(ctypes.c_ulong, (*values, 0, 0, 0)[:4]))


def adopt_orphans() -> None:
    """Descendants that lose their parent, as daemons do on purpose, become this process's children."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def die_first_when_memory_runs_out() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")


def newest_process() -> bytes | None:
    """The id that the machine gave out last. While it stays the same, no process has started."""
    try:
        descriptor = os.open("/proc/loadavg", os.O_RDONLY)
    except OSError:
        return None
    try:
        return os.read(descriptor, 128).split()[-1]
    finally:
        os.close(descriptor)


def processor_seconds(pids: Iterable[int]) -> float | None:
    """What they have used between them, which is far cheaper to learn than their memory."""
    if sys.platform != "linux":
        return None
    total = 0.0
    for pid in pids:
        with contextlib.suppress(OSError):
            total += time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid names
    return total


def drop_capabilities() -> None:
    """Root's capabilities let a process read any other's environment despite Landlock. The two kept here do not."""
    kept = 1 << _CAP_DAC_OVERRIDE | 1 << _CAP_NET_BIND_SERVICE
    header, held = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    _call("capget", header, held)
    if any(held):  # A hardened service has none, and may be forbidden to call capset.
        _call("capset", header, (ctypes.c_uint32 * 6)(*(each & kept for each in held[:3])))


def allow_ports(ruleset: int, access: int, *, but: int) -> None:
    """Landlock has no ranges, so this adds 65,535 rules, in a fraction of the time that landlockpy would take."""
    syscall, rule = ctypes.CDLL(None, use_errno=True).syscall, (ctypes.c_uint64 * 2)(access, 0)
    for rule[1] in (*range(but), *range(but + 1, 2**16)):
        if syscall(_LANDLOCK_ADD_RULE, ruleset, _LANDLOCK_RULE_NET_PORT, rule, 0):
            raise OSError(ctypes.get_errno(), "landlock_add_rule failed")


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def install_filter(instructions: list[bytes]) -> None:
    program = _Program(len(instructions), b"".join(instructions))
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))
