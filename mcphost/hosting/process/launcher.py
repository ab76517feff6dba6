"""The host's side of the fork server, which is kept only while plugins are starting, or may be woken.

It is outside the sandbox, so it always runs the host's Python, and never that of a plugin's environment.
"""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence

from mcphost.hosting.process.sandbox_plan import base_environment

IDLE_SECONDS = 2


class Launcher:
    def __init__(self) -> None:
        self._server: socket.socket | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._stays_ready = False
        self._is_loading = False

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """One server forks all of a load's plugins, however far apart: those of a second would share no pages."""
        self._is_loading = True
        try:
            yield
        finally:
            self._is_loading = False
            self._close_when_idle()

    def keep_ready(self, is_wanted: bool) -> None:
        """Starting the server takes several times as long as starting a small plugin, so no call should wait for it."""
        self._stays_ready = is_wanted
        if is_wanted:
            with contextlib.suppress(OSError):  # The next launch tries again, and reports it.
                self._running_server()
        self._close_when_idle()

    def _running_server(self) -> socket.socket:
        if self._server is None:
            ours, theirs = socket.socketpair()
            with theirs, contextlib.ExitStack() as on_failure:
                on_failure.enter_context(ours)
                server = subprocess.Popen(
                    [sys.executable, "-P", "-m", "mcphost.sdk.isolation.forkserver", str(theirs.fileno())],
                    env=base_environment("PYTHONPATH") | {"HOME": os.environ.get("HOME", "/")},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the host, which drains its plugins
                )
                on_failure.pop_all()
            threading.Thread(target=server.wait, name="reaper", daemon=True).start()
            self._server = ours
        return self._server

    def fork(self, ends: Sequence[int]) -> None:
        """Start a keeper on `ends`: its lifeline, channel and output."""
        try:
            socket.send_fds(self._running_server(), [b"."], ends)
        except ConnectionError:  # it has died since it was last used
            self.close()
            socket.send_fds(self._running_server(), [b"."], ends)
        self._close_when_idle()

    def _close_when_idle(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._server and not (self._stays_ready or self._is_loading):
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.close)

    def close(self) -> None:
        """The server starts what it has been asked to, then exits. Later plugins get a fresh one."""
        if self._server:
            self._server.close()
            self._server = None
