"""The host's side of the fork servers: one for each Python interpreter, kept only while plugins are starting."""

import asyncio
import contextlib
import os
import socket
import subprocess
import threading
from collections.abc import Sequence

from mcphost.hosting.process.sandbox_plan import base_environment

IDLE_SECONDS = 2


class Launcher:
    def __init__(self) -> None:
        self._servers: dict[str, socket.socket] = {}
        self._idle_timer: asyncio.TimerHandle | None = None

    def _server_for(self, python: str) -> socket.socket:
        if python not in self._servers:
            ours, theirs = socket.socketpair()
            with theirs, contextlib.ExitStack() as on_failure:
                on_failure.enter_context(ours)
                server = subprocess.Popen(
                    [python, "-P", "-m", "mcphost.sdk.isolation.forkserver", str(theirs.fileno())],
                    env=base_environment(python) | {"HOME": os.environ.get("HOME", "/")},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the host, which drains its plugins
                )
                on_failure.pop_all()
            threading.Thread(target=server.wait, name="reaper", daemon=True).start()
            self._servers[python] = ours
        return self._servers[python]

    def fork(self, python: str, ends: Sequence[int]) -> None:
        """Start a keeper on `ends`: its lifeline, channel and output."""
        try:
            socket.send_fds(self._server_for(python), [b"."], ends)
        except ConnectionError:  # it has died since it was last used
            self._servers.pop(python).close()
            socket.send_fds(self._server_for(python), [b"."], ends)
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.close)

    def close(self) -> None:
        """Each server starts what it has been asked to, then exits. Later plugins get a fresh one."""
        while self._servers:
            self._servers.popitem()[1].close()
