"""The backup file: a gzipped tar that opens with its format's version, and ends with what had to be left out."""

import gzip
import io
import os
import shutil
import tarfile
import time
import zlib
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from mcphost.store.errors import StoreError, check_format

FORMAT = "mcphost-backup"
VERSION = 1
MAX_DEPTH = 100  # of a member's name
MAX_NAME_BYTES = 2048
PIECE_BYTES = 2**18

_HEAD, _END = "backup.json", "end.json"
_MAX_HEADER_BYTES = 2**20
_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, OverflowError, RecursionError)
_NOT_A_BACKUP = "it is not a file from `mcphost backup`"


class BackupError(StoreError):
    """The text names the cause."""


class _Head(msgspec.Struct):
    format: str
    version: int


class ArchiveWriter:
    """A folder must be added before what is in it. Without `finish`, the output is no backup."""

    def __init__(self, output: IO[bytes]) -> None:
        self.omissions: list[str] = []
        self._output = output
        self._compressed = gzip.GzipFile("", "wb", 1, output)
        self._tar = tarfile.TarFile(mode="w", fileobj=self._compressed, encoding="utf-8", copybufsize=PIECE_BYTES)
        self.add_bytes(_HEAD, msgspec.json.encode(_Head(FORMAT, VERSION)))

    def add_bytes(self, name: str, data: bytes, like: os.stat_result | None = None) -> None:
        self.add_file(name, io.BytesIO(data), len(data), like)

    def add_file(self, name: str, content: IO[bytes], size: int, like: os.stat_result | None = None) -> None:
        self._add(name, tarfile.REGTYPE, like, size=size, content=content)

    def add_folder(self, name: str, like: os.stat_result | None = None) -> None:
        self._add(name, tarfile.DIRTYPE, like)

    def add_symlink(self, name: str, target: str) -> None:
        self._add(name, tarfile.SYMTYPE, None, target=target)

    def add_hard_link(self, name: str, earlier_name: str) -> None:
        self._add(name, tarfile.LNKTYPE, None, target=earlier_name)

    def _add(
        self,
        name: str,
        kind: bytes,
        like: os.stat_result | None,
        *,
        size: int = 0,
        target: str = "",
        content: IO[bytes] | None = None,
    ) -> None:
        member = tarfile.TarInfo(name)
        member.type, member.size, member.linkname = kind, size, target
        member.mode = like.st_mode & 0o777 if like else 0o700 if member.isdir() else 0o600
        member.mtime = int(like.st_mtime if like else time.time())
        self._tar.addfile(member, content)
        self._tar.getmembers().clear()  # Otherwise memory grows with the number of files.

    def finish(self) -> None:
        self.add_bytes(_END, msgspec.json.encode([ascii_line(each) for each in self.omissions]))
        self._tar.close()
        self._compressed.close()
        self._output.flush()


def ascii_line(text: str) -> str:
    """A file's name may hold anything."""
    return text.encode("unicode_escape").decode()


def unpack(source: IO[bytes], folder: Path) -> list[str]:
    """Fill the empty `folder`, which nobody else may write to. Returns the backup's omissions."""
    try:
        stream = _RationedStream(gzip.GzipFile(fileobj=source, mode="rb"))
        with tarfile.open(mode="r|", fileobj=cast(IO[bytes], stream), encoding="utf-8") as tar:
            _check_head(tar, tar.next())
            made = _Tree(folder)
            while member := stream.next_member(tar):
                made.add(tar, member)
        while stream.read(PIECE_BYTES):  # The checksum is at the very end.
            pass
        return msgspec.json.decode(read_member(folder, _END), type=list[str])
    except _DAMAGE as error:
        raise BackupError(f"it is damaged or cut short, or {_NOT_A_BACKUP}: {error}") from None


def read_member(folder: Path, name: str) -> bytes:
    if not (folder / name).is_file():
        raise BackupError(f"it is incomplete: it has no {name}")
    return (folder / name).read_bytes()


def _check_head(tar: tarfile.TarFile, member: tarfile.TarInfo | None) -> None:
    content = member and member.name == _HEAD and member.isreg() and tar.extractfile(member)
    if not content or (head := msgspec.json.decode(content.read(PIECE_BYTES), type=_Head)).format != FORMAT:
        raise BackupError(_NOT_A_BACKUP)
    check_format("it", head.version, VERSION)


class _RationedStream:
    """tarfile reads a header into memory, however long that says it is. So it gets only as much as it can need."""

    def __init__(self, source: gzip.GzipFile) -> None:
        self._source = source
        self._ration = _MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        self._ration -= len(data := self._source.read(size))
        if self._ration < 0:
            raise ValueError("a header is too long")
        return data

    def next_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo | None:
        self._ration = _MAX_HEADER_BYTES
        cast(Any, tar).members.clear()  # Otherwise memory grows with the number of files.
        tar.pax_headers = {}
        if member := tar.next():
            self._ration = _MAX_HEADER_BYTES + member.size
        return member


class _Tree:
    """Each member is new, and its parent is a folder that was made here. So no path can lead through a link."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders = {""}

    def add(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        path = self._path_of(member.name)
        is_plugins_own = (owner := _data_folder_of(member.name)) is not None
        try:
            if member.isdir():
                path.mkdir(mode=member.mode & 0o777 | 0o700)
                self._folders.add(member.name)
            elif member.isreg() and not member.issparse():
                self._write(tar, member, path)
            elif member.issym() and is_plugins_own:
                path.symlink_to(member.linkname)
            elif member.islnk() and is_plugins_own and _data_folder_of(member.linkname) == owner:
                if (earlier := self._path_of(member.linkname)).is_symlink() or not earlier.is_file():
                    raise _refusal(member.name, "is a link to no file of the backup")
                path.hardlink_to(earlier)
            else:
                raise _refusal(member.name, "is a link or a special file that no backup has")
        except FileExistsError:
            raise _refusal(member.name, "is there twice") from None

    def _path_of(self, name: str) -> Path:
        parent, _, last = name.rpartition("/")
        if name.startswith("/") or parent not in self._folders or last in ("", ".", ".."):
            raise _refusal(name, "is outside the backup's folders")
        if name.count("/") >= MAX_DEPTH or len(os.fsencode(name)) > MAX_NAME_BYTES:
            raise _refusal(name, "has too long a name")
        return self._root / name

    def _write(self, tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
        if member.size > PIECE_BYTES and member.size > shutil.disk_usage(self._root).free:
            raise BackupError(f"the disk has no room for the {member.size:,} bytes of {member.name!r:.200}")
        content = tar.extractfile(member)
        assert content is not None
        with path.open("xb") as file:
            shutil.copyfileobj(content, file, PIECE_BYTES)
            os.fchmod(file.fileno(), member.mode & 0o777)
        os.utime(path, (member.mtime, member.mtime))


def _data_folder_of(name: str) -> str | None:
    """The plugin whose data folder has this member in it."""
    steps = name.split("/", 2)
    return steps[1] if len(steps) == 3 and steps[0] == "data" else None


def _refusal(name: str, fault: str) -> BackupError:
    return BackupError(f"it is damaged: {name!r:.200} {fault}")
