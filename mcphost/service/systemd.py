"""What systemd gives a service and expects of it: sd_listen_fds(3) and sd_notify(3). Elsewhere these do nothing."""

import asyncio
import contextlib
import os
import socket

from mcphost.config import ConfigError

_FIRST_DESCRIPTOR = 3


def passed_sockets() -> list[socket.socket]:
    """The listening sockets of a socket unit."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    count = int(os.environ.get("LISTEN_FDS", "0"))
    sockets = [socket.socket(fileno=_FIRST_DESCRIPTOR + index) for index in range(count)]
    for each in sockets:
        if each.type != socket.SOCK_STREAM or not each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            raise ConfigError("the socket unit must have only ListenStream= sockets, and Accept=no")
        each.set_inheritable(False)
        each.setblocking(False)
    return sockets


def notify(*assignments: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
            sender.settimeout(0.1)
            sender.sendto("\n".join(assignments).encode(), "\0" + address[1:] if address[0] == "@" else address)


async def feed_watchdog() -> None:
    """Runs until cancelled, on the loop that serves calls, so that systemd restarts a host whose loop is stuck."""
    own_pid = str(os.getpid())
    seconds = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6
    while seconds and os.environ.get("WATCHDOG_PID", own_pid) == own_pid:
        notify("WATCHDOG=1")
        await asyncio.sleep(seconds / 4)
