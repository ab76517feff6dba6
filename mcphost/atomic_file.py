"""Replacing a file in one step. As a program it writes the JSON on standard input, for a parent that gives up root."""

import contextlib
import errno
import json
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO


def replace_file(path: Path, data: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """A file keeps its mode and owner. A new one is readable by all, and belongs to its folder's owner.

    A `private` file belongs to this process's user and has mode 0600, whatever was there before.
    """
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file", str(path))
    path = path.resolve()
    model = (path if path.exists() else path.parent).stat()
    name = path.with_name(f".{path.name:.50}.{os.urandom(6).hex()}")
    nameless = _open_nameless(path.parent) if private else None
    descriptor = nameless or os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            if not private:
                os.fchmod(descriptor, stat.S_IMODE(model.st_mode) if stat.S_ISREG(model.st_mode) else 0o644)
                with contextlib.suppress(PermissionError):
                    os.fchown(descriptor, model.st_uid, model.st_gid)
            os.fsync(descriptor)
            if nameless:  # Python follows this link only if it is given a `dir_fd`, which an absolute path ignores.
                os.link(f"/proc/self/fd/{descriptor}", name, src_dir_fd=descriptor)
        name.replace(path)
    finally:
        name.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> int | None:
    """A file that vanishes if this process is killed, where the system has such files."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            Path("/proc/self/fd").stat()
            return os.open(folder, os.O_WRONLY | os.O_TMPFILE, 0o600)
    return None


def main() -> None:
    if data := sys.stdin.buffer.read():
        json.loads(data)  # a parent that died midway has sent only a part
        try:
            replace_file(Path(sys.argv[1]), data)
        except OSError as error:
            sys.exit(error.strerror)


if __name__ == "__main__":
    main()
