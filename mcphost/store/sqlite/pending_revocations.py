"""Revocations that state.db had no room for, kept until it has.

The file is made at its full size while there is room, and is only ever overwritten. So recording a revocation needs
no block and no inode, and frees none that a plugin could take first. It holds JSON lines, and then zeros.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from mcphost.store.errors import StoreError
from mcphost.store.records import Revocation

FILE_BYTES = 2**17  # about a thousand revocations


class PendingRevocations:
    """Every method blocks."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "pending-revocations"

    def set_aside(self) -> None:
        """Bring the file to its full size, if the disk allows."""
        with suppress(StoreError), self._changing() as descriptor:
            size = os.fstat(descriptor).st_size
            os.pwrite(descriptor, bytes(max(0, FILE_BYTES - size)), size)

    def read(self) -> list[Revocation]:
        """This takes no lock. Read it before state.db, since a revocation leaves here only after it is there."""
        found = []
        for line in self._lines().splitlines():
            with suppress(ValueError):  # a write that a power cut tore, and that therefore never returned
                found.append(msgspec.json.decode(line, type=Revocation))
        return found

    def add(self, revocation: Revocation) -> None:
        line = msgspec.json.encode(revocation) + b"\n\0"
        with self._changing() as descriptor:
            if os.pwrite(descriptor, line, len(self._lines())) < len(line):
                raise StoreError(f"{self._path}: the disk is full, and so is the room kept for revocations")
            os.fsync(descriptor)

    def clear(self, stored: list[Revocation]) -> None:
        """Forget them all, unless there are more by now than were `stored`."""
        with self._changing() as descriptor:
            if self.read() == stored:
                os.pwrite(descriptor, bytes(len(self._lines())), 0)

    def _lines(self) -> bytes:
        try:
            with self._path.open("rb") as file:
                data = file.read().partition(b"\0")[0] if file.peek(1)[:1] != b"\0" else b""
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise StoreError(f"{self._path}: {error.strerror}") from None
        return data[: data.rfind(b"\n") + 1]

    @contextmanager
    def _changing(self) -> Iterator[int]:
        try:
            with os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                yield file.fileno()
        except OSError as error:
            raise StoreError(f"{self._path}: {error.strerror}") from None
