"""Confining a plugin process with Landlock.

Landlock only grants. To hide a path, everything beside it and beside each of its ancestors is granted in turn.
"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from mcphost.protocol.channel import Launch, Sandbox

_SHARED_DEVICES = ("/dev/null", "/dev/zero", "/dev/shm")  # multiprocessing keeps its semaphores in /dev/shm


def confine(launch: Launch, sandbox: Sandbox, temp_dir: str) -> None:
    """Do as much as this kernel can. The host names what is missing."""
    if sys.platform != "linux":
        return
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope, supported

    if not supported():
        return
    read = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.READ_DIR | AccessFS.RESOLVE_UNIX
    write = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
    for_files = (read & ~AccessFS.READ_DIR) | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
    closed = AccessNet.NONE if sandbox.network else AccessNet.BIND_TCP | AccessNet.CONNECT_TCP

    with Ruleset(handled_net=closed, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as rules:

        def allow(path: Path, access: AccessFS) -> None:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                rules.allow_path(path, access if path.is_dir() else access & for_files)

        hidden = {Path(path) for path in sandbox.hidden}
        for path in _all_but(Path("/"), hidden):
            allow(path, read)
        for folder in _listable_ancestors(launch, hidden):
            allow(folder, AccessFS.READ_DIR)
        if not hidden.isdisjoint(Path(sys.prefix).resolve().parents):  # its own environment, in the state folder
            allow(Path(sys.prefix), read)
        for name in (launch.data_dir, temp_dir, *_SHARED_DEVICES, *sandbox.writable):
            allow(Path(name), write)
        rules.restrict()


def _all_but(folder: Path, hidden: set[Path]) -> Iterator[Path]:
    """The largest trees under `folder` that hold nothing hidden. A link needs no grant: its target decides."""
    ancestors = {parent for path in hidden for parent in path.parents}
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path in ancestors and path not in hidden:
                yield from _all_but(path, hidden)
            elif path not in hidden and not path.is_symlink():
                yield path


def _listable_ancestors(launch: Launch, hidden: set[Path]) -> set[Path]:
    """Listing a folder implies listing all below it, so one above a hidden folder is listed only if imports need it."""
    import_roots = [*sys.path, *([str(Path(launch.path).parent)] if launch.path else [])]
    above_folders = {parent for path in hidden if path.is_dir() for parent in path.parents}
    needed = {Path(root).resolve() for root in import_roots}
    return {parent for path in hidden for parent in path.parents} - (above_folders - needed)
