"""Replacing a file in one step. As a program it writes the JSON on standard input, for a parent that gives up root."""

import contextlib
import errno
import json
import os
import stat
import sys
import tempfile
from pathlib import Path


def replace_file(path: Path, data: bytes, *, private: bool = False) -> None:
    """A file keeps its mode and owner. A new one is readable by all, and belongs to its folder's owner.

    A `private` file belongs to this process's user and has mode 0600, whatever was there before.
    """
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file", str(path))
    path = path.resolve()
    model = (path if path.exists() else path.parent).stat()
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name:.50}.", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if not private:
                os.fchmod(descriptor, stat.S_IMODE(model.st_mode) if stat.S_ISREG(model.st_mode) else 0o644)
                with contextlib.suppress(PermissionError):
                    os.fchown(descriptor, model.st_uid, model.st_gid)
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def main() -> None:
    if data := sys.stdin.buffer.read():
        json.loads(data)  # a parent that died midway has sent only a part
        try:
            replace_file(Path(sys.argv[1]), data)
        except OSError as error:
            sys.exit(error.strerror)


if __name__ == "__main__":
    main()
