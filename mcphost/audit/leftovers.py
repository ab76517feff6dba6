"""What a process could not write to the trail, kept in the state folder until another process can.

The file is made, empty, at the first failure, and filled when its process ends. So after a kill, or on a full disk,
its name alone still tells of the gap. Its process holds a lock on it, as does the one that takes it up.
"""

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Self

from msgspec import DecodeError, Struct, msgpack

from mcphost.audit.writer import Gap
from mcphost.store import StoreError
from mcphost.store.audit_table import Block
from mcphost.store.folder import preparing

_PREFIX = "audit-unwritten-"
_NAME = re.compile(_PREFIX + r"[0-9a-f]+-(?P<since>[0-9]{1,10}\.[0-9]+)-(?P<host>.+)")


class Leftovers(Struct):
    blocks: list[Block]
    gaps: list[Gap]
    writer: str | None = None  # given if nothing else is missing, so that its mark may go


class LeftoverFile:
    """Everything here blocks, so it belongs in a thread."""

    def __init__(self, path: Path, flags: int = 0) -> None:
        self._path = path
        self._file = os.fdopen(os.open(path, os.O_RDWR | flags, 0o600), "r+b")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.stat()  # The process that held the lock may have just removed it.
        except OSError:
            self.close()
            raise

    @classmethod
    def create(cls, folder: Path, writer: str, since: float, host: str) -> Self | None:
        with suppress(StoreError), preparing(folder):
            return cls(folder / f"{_PREFIX}{writer}-{since:.6f}-{host}", os.O_CREAT)
        return None

    @classmethod
    def take_abandoned(cls, folder: Path) -> Self | None:
        for path in folder.glob(f"{_PREFIX}*"):
            if _NAME.fullmatch(path.name):
                # Its maker locks it before letting go of the folder.
                with suppress(StoreError), preparing(folder):
                    return cls(path)
        return None

    def fill(self, leftovers: Leftovers) -> bool:
        """Whether there was room."""
        with suppress(OSError):
            self._file.write(msgpack.encode(leftovers))
            self._file.flush()
            os.fsync(self._file)
            return True
        return False

    def read(self) -> Leftovers:
        with suppress(OSError, DecodeError):
            return msgpack.decode(self._file.read(), type=Leftovers)
        name = _NAME.fullmatch(self._path.name)
        assert name
        return Leftovers([], [Gap("store_outage", float(name["since"]), name["host"])])

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def close(self) -> None:
        with suppress(OSError):  # It tries again to write what found no room.
            self._file.close()
