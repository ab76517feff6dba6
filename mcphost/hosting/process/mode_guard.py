"""Puts back the modes of the host's private files. No sandbox without privileges can refuse `chmod` by path."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

from mcphost.config import Config

CHECK_SECONDS = 1


class ModeGuard:
    def __init__(self, config: Callable[[], Config], report: Callable[[str], object]) -> None:
        self._config = config
        self._report = report
        self._modes: dict[tuple[Path, int], int] = {}  # by path and inode, since no plugin can replace these files
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        """Enter before any plugin runs: the modes that it finds are the right ones."""
        self._keep_checking()

    def _keep_checking(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(CHECK_SECONDS, self._keep_checking)
        self.check()

    def __exit__(self, *exception: object) -> None:
        if self._timer:
            self._timer.cancel()
        self.check()

    def check(self) -> None:
        config = self._config()
        self._check(config.state_dir, is_state=True)  # First, since it may bar the way to the rest.
        with contextlib.suppress(OSError):
            for path in config.private_paths:
                self._check(path, is_state=False)
            for path in config.state_dir.iterdir():
                if not path.name.startswith("."):  # Those are files that are being written.
                    self._check(path, is_state=True)

    def _check(self, path: Path, *, is_state: bool) -> None:
        with contextlib.suppress(OSError):
            status = path.stat()
            if status.st_uid != os.geteuid():
                return
            key, mode = (path, status.st_ino), stat.S_IMODE(status.st_mode)
            needed = 0o700 if stat.S_ISDIR(status.st_mode) else 0o600 if is_state else 0o400
            # A plugin may get to a new file of the state before we do.
            right = self._modes.get(key, mode | needed if is_state else mode)
            # An operator may tighten a mode, as long as the host keeps what it needs.
            if mode & ~right & 0o077 or right & ~mode & needed:
                path.chmod(right)
                self._report(f"the mode of {path} was changed from {right:03o} to {mode:03o}, and has been put back")
            else:
                self._modes[key] = mode
