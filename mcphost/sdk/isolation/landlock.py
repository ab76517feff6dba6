"""Confining a plugin process, or a build, with Landlock.

Landlock only grants. To hide a path, everything beside it and beside each of its ancestors is granted in turn.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from mcphost.protocol.channel import Launch, Sandbox
from mcphost.sdk.isolation import kernel, seccomp

_SHARED_MEMORY = Path("/dev/shm")


def confine(sandbox: Sandbox, fillable: Iterable[Path] = ()) -> None:
    """Apply each rule that this kernel supports; the host reports the rest.

    In a `fillable` folder files can be made and written, but nothing can be linked, renamed or removed.
    """
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    read = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.READ_DIR
    write = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
    use_files = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
    for_files = use_files | AccessFS.EXECUTE | AccessFS.RESOLVE_UNIX | AccessFS.IOCTL_DEV
    closed = AccessNet.NONE if sandbox.network else AccessNet.BIND_TCP | AccessNet.CONNECT_TCP
    host_port = sandbox.host_port if sandbox.network else None

    hidden = set(map(Path, sandbox.hidden))
    has_shared_memory = not any(path.is_relative_to(_SHARED_MEMORY) for path in hidden)
    hidden |= {_SHARED_MEMORY} if has_shared_memory else set()
    unreachable = hidden - set(map(Path, sandbox.socketless))
    hidden |= set(_disks())
    roots = [Path("/"), *map(Path, sandbox.readable)]

    handled = closed | AccessNet.BIND_TCP if host_port else closed
    with Ruleset(handled_net=handled, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as rules:

        def allow(path: Path, access: AccessFS) -> None:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                rules.allow_path(path, access if path.is_dir() else access & for_files)

        for access, barred in ((read, hidden), (AccessFS.RESOLVE_UNIX, unreachable)):
            if access & rules.handled_fs:
                ancestors = _ancestors(barred)
                for root in roots:
                    for path in _all_but(root, barred, ancestors) if root in ancestors else [root]:
                        allow(path, access)
        for folder in _ancestors(hidden) - _unlistable(hidden):
            if is_readable(folder, sandbox):
                allow(folder, AccessFS.READ_DIR)
        if has_shared_memory:  # multiprocessing keeps its semaphores there, under random names.
            allow(_SHARED_MEMORY, use_files | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE)
        for folder in fillable:
            allow(folder, use_files | AccessFS.MAKE_REG)
        for name in ("/dev/null", "/dev/zero", *sandbox.writable):
            allow(Path(name), write)
        if host_port and rules.handled_net:
            kernel.allow_ports(rules.fileno(), AccessNet.BIND_TCP, but=host_port)
        rules.restrict()
    kernel.drop_capabilities()
    seccomp.restrict(network=sandbox.network, guards_port=bool(host_port))


def is_readable(path: Path, sandbox: Sandbox) -> bool:
    for step in map(str, (path, *path.parents)):
        if step in sandbox.readable or step in sandbox.hidden:
            return step in sandbox.readable
    return True


def _ancestors(paths: Iterable[Path]) -> set[Path]:
    return {parent for path in paths for parent in path.parents}


def _unlistable(hidden: Iterable[Path]) -> set[Path]:
    """The right to list a folder covers all below it."""
    return _ancestors(filter(os.path.isdir, hidden))


def _disks() -> Iterator[Path]:
    """The block devices, from which root could read the hidden files directly."""
    for folder in ("/dev", "/dev/mapper"):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if stat.S_ISBLK(entry.stat(follow_symlinks=False).st_mode):
                        yield Path(entry.path)


def _all_but(folder: Path, hidden: set[Path], ancestors: set[Path]) -> Iterator[Path]:
    """The largest trees under `folder` that hold nothing hidden. A link needs no grant: its target decides."""
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path in ancestors and path not in hidden:
                yield from _all_but(path, hidden, ancestors)
            elif path not in hidden and not path.is_symlink():
                yield path


def mirror_import_roots(launch: Launch, sandbox: Sandbox, mirrors: Path) -> list[str]:
    """Python imports only from folders that it can list, so it gets a folder of links for each that it cannot.

    Returns what this adds to the end of `sys.path`, for the folder of a plugin's file. Another Python needs that too.
    """
    known = len(sys.path)
    unlistable = _unlistable(map(Path, sandbox.hidden))
    beside_plugin = Path(launch.path).parents[1 if launch.path.endswith("/__init__.py") else 0] if launch.path else None
    for number, root in enumerate([*sys.path, *([str(beside_plugin)] if beside_plugin else [])]):
        if (folder := Path(root).resolve()) in unlistable and os.access(folder, os.R_OK):
            (mirror := mirrors / f"imports-{number}").mkdir()
            for entry in folder.iterdir():
                (mirror / entry.name).symlink_to(entry)
            sys.path[number : number + 1] = [str(mirror)]
    return sys.path[known:]
