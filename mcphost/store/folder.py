"""The state folder: private to its owner, and served by one host when SQLite is the store."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mcphost.store.errors import InUseError, StoreError

RESTORE_MARK = "unfinished-restore"


@contextmanager
def preparing(folder: Path) -> Iterator[None]:
    """Make `folder`, and keep other processes from setting up files in it meanwhile."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            status = os.fstat(descriptor)
            # A sticky folder such as /tmp is shared on purpose.
            if status.st_mode & 0o077 and status.st_uid == os.geteuid() and not status.st_mode & stat.S_ISVTX:
                os.fchmod(descriptor, 0o700)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise StoreError(f"cannot use the state folder {folder}: {cause}") from None


def claim(folder: Path) -> int:
    """Take the serving host's lock. Closing the returned descriptor releases it."""
    with preparing(folder):
        descriptor = os.open(folder / "host.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise InUseError(
                f"another host is serving the state in {folder}; give this one its own server.state_dir, "
                "or let several hosts share Redis with [store] url (see docs/scaling.md)"
            ) from None
        return descriptor


def refuse_unfinished_restore(folder: Path) -> None:
    """Half of a state could serve with no pins, or let a plugin start on an empty data folder."""
    if os.path.lexists(folder / RESTORE_MARK):
        raise StoreError(f"a restore into {folder} has not finished; run `mcphost restore` again with the same file")
