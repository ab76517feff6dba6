"""Reading plugins' data folders. A plugin may change anything there meanwhile, so each step is from an open folder."""

import contextlib
import errno
import os
import re
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from mcphost.config.plugin import PLUGIN_NAME
from mcphost.manage.backup.archive import MAX_DEPTH, MAX_NAME_BYTES, ArchiveWriter
from mcphost.manage.backup.sqlite_copy import MAGIC, SIDE_FILES, copy_database

# Where programs keep what they download, since a plugin's data folder is its HOME.
CACHES = (".cache", ".npm", ".local/share/uv/python", "Library/Caches")
MAX_HOLE_BYTES = 2**30
MAX_LOST_SECONDS = 60  # waiting for one plugin's databases, in vain
SMALL_FILE_BYTES = 4 * 2**20

_CACHE_TAG, _CACHE_SIGNATURE = "CACHEDIR.TAG", b"Signature: 8a477f597d28d172789f06886806bc55"
_ATTEMPTS = 3
_HAS_CHANGED = "it changed while it was read, so its copy may be inconsistent"


def add_data_folders(archive: ArchiveWriter, data: Path, scratch: Path) -> None:
    archive.add_folder("data")
    for folder in sorted(data.resolve().glob("*")):
        if not re.fullmatch(PLUGIN_NAME, folder.name):
            continue
        if folder.is_symlink():
            archive.omissions.append(f"data/{folder.name}: it is a link, which is not followed")
        elif folder.is_dir():
            _DataFolder(archive, folder, scratch).add()


class _DataFolder:
    def __init__(self, archive: ArchiveWriter, path: Path, scratch: Path) -> None:
        self._archive = archive
        self._path = path
        self._name = f"data/{path.name}"
        self._database_copy = scratch / "database"
        self._seconds_lost = 0.0
        self._linked: dict[tuple[int, int, int], str] = {}  # the first name of each file that has several

    def add(self) -> None:
        with self._opened(None, str(self._path), self._name) as folder:
            if folder is not None:
                self._add_folder(folder, self._name)

    def _omit(self, name: str, cause: str) -> None:
        self._archive.omissions.append(f"{name}: {cause}")

    @contextlib.contextmanager
    def _opened(self, folder: int | None, entry: str, name: str) -> Iterator[int | None]:
        """None if it is neither a file nor a folder, has gone, or cannot be read. A symlink is added as one."""
        descriptor = target = None
        try:
            mode = os.lstat(entry, dir_fd=folder).st_mode
            if stat.S_ISLNK(mode):
                target = os.readlink(entry, dir_fd=folder)
            elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                descriptor = _open(folder, entry)
        except OSError as error:
            if error.errno != errno.ENOENT:
                self._omit(name, f"it cannot be read: {error.strerror}")
        if target is not None:
            self._archive.add_symlink(name, target)
        try:
            yield descriptor
        finally:
            if descriptor is not None:
                os.close(descriptor)

    def _add_folder(self, folder: int, name: str) -> None:
        self._archive.add_folder(name, os.fstat(folder))
        done: set[str] = set()
        for entry in sorted(os.listdir(folder)):  # A database comes before its side files.
            inner = f"{name}/{entry}"
            if entry in done:
                continue
            if inner.count("/") >= MAX_DEPTH or len(os.fsencode(inner)) > MAX_NAME_BYTES - len("-journal"):
                self._omit(inner, "its path is too long")
                continue
            with self._opened(folder, entry, inner) as opened:
                if opened is None:
                    continue
                status = os.fstat(opened)
                if stat.S_ISDIR(status.st_mode) and not self._is_cache(opened, inner):
                    self._add_folder(opened, inner)
                elif stat.S_ISREG(status.st_mode) and self._needs_content(status, inner):
                    if (start := os.pread(opened, len(MAGIC), 0)) == MAGIC:
                        self._add_database(folder, entry, opened, inner)
                        done.update(entry + ending for ending in SIDE_FILES)
                    elif not start:  # It may be about to become a database, which must not be read as a file.
                        self._archive.add_bytes(inner, b"", status)
                    elif not self._add_file(opened, inner, status):
                        self._omit(inner, _HAS_CHANGED)

    def _is_cache(self, folder: int, name: str) -> bool:
        if name.removeprefix(f"{self._name}/") in CACHES or name.endswith("/__pycache__"):
            return True
        with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
            opened.callback(os.close, tag := _open(folder, _CACHE_TAG))
            return os.pread(tag, len(_CACHE_SIGNATURE), 0) == _CACHE_SIGNATURE
        return False

    def _needs_content(self, status: os.stat_result, name: str) -> bool:
        """Holes and hard links cost a plugin nothing, and must not make the backup endless."""
        if status.st_size > MAX_HOLE_BYTES + 10 * 512 * status.st_blocks:  # A file system may compress tenfold.
            self._omit(name, "it is a sparse file, with over 1 GiB of holes")
            return False
        if status.st_nlink > 1:
            first = self._linked.setdefault((status.st_dev, status.st_ino, status.st_ctime_ns), name)
            if first != name:
                self._archive.add_hard_link(name, first)
                return False
        return True

    def _add_file(self, file: int, name: str, status: os.stat_result) -> bool:
        """Returns whether the copy is what the file held at one moment. One that only grows is taken to be a log."""
        if status.st_size > SMALL_FILE_BYTES:
            content = _PaddedFile(file)
            self._archive.add_file(name, cast(IO[bytes], content), status.st_size, status)
            after = os.fstat(file)
            return content.is_whole and (after.st_mtime_ns == status.st_mtime_ns or after.st_size > status.st_size)
        for _ in range(_ATTEMPTS):
            data = os.pread(file, min(size := os.fstat(file).st_size, 2 * SMALL_FILE_BYTES), 0)
            if is_steady := len(data) == size and os.pread(file, size, 0) == data:
                break
        self._archive.add_bytes(name, data, status)
        return is_steady

    def _add_database(self, folder: int, entry: str, file: int, name: str) -> None:
        path, started = self._path / name.removeprefix(f"{self._name}/"), time.monotonic()
        try:
            if self._seconds_lost < MAX_LOST_SECONDS and copy_database(path, self._path, self._database_copy):
                with self._database_copy.open("rb") as copy:
                    self._archive.add_file(name, copy, self._database_copy.stat().st_size, os.fstat(file))
                return
        finally:
            self._database_copy.unlink(missing_ok=True)
        self._seconds_lost += time.monotonic() - started
        # If they all stand still, these files are what a crash would leave, and SQLite recovers from that.
        journals = {entry + ending: name + ending for ending in SIDE_FILES if ending != "-shm"}
        before = _versions(folder, entry, *journals)
        self._add_file(file, name, os.fstat(file))
        for journal, journal_name in journals.items():
            with self._opened(folder, journal, journal_name) as opened:
                if opened is None:
                    continue
                if stat.S_ISREG((status := os.fstat(opened)).st_mode) and self._needs_content(status, journal_name):
                    self._add_file(opened, journal_name, status)
        if _versions(folder, entry, *journals) != before:
            self._omit(name, f"SQLite could not copy it, and {_HAS_CHANGED}")


def _open(folder: int | None, entry: str) -> int:
    """It may have become a link or a FIFO since it was listed."""
    return os.open(entry, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)


def _versions(folder: int, *entries: str) -> dict[str, tuple[int, int, int]]:
    found = {}
    for entry in entries:
        with contextlib.suppress(OSError):
            status = os.lstat(entry, dir_fd=folder)
            found[entry] = status.st_ino, status.st_size, status.st_mtime_ns
    return found


class _PaddedFile:
    """A member's size is written before its content, so a file that shrinks is filled up."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.is_whole = True

    def read(self, size: int) -> bytes:
        data = os.read(self._descriptor, size)
        self.is_whole &= len(data) == size
        return data.ljust(size, b"\0")
