"""Confining a plugin process with Landlock.

Landlock only grants. To hide a path, everything beside it and beside each of its ancestors is granted in turn.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from mcphost.protocol.channel import Launch, Sandbox
from mcphost.sdk.isolation import kernel, seccomp

_SHARED_MEMORY = Path("/dev/shm")


def confine(launch: Launch, sandbox: Sandbox, temp_dir: Path) -> None:
    """Apply each rule that this kernel supports; the host reports the rest. This process owns `temp_dir.parent`."""
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    read = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.READ_DIR | AccessFS.RESOLVE_UNIX
    write = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
    use_files = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
    for_files = (read & ~AccessFS.READ_DIR) | use_files | AccessFS.IOCTL_DEV
    closed = AccessNet.NONE if sandbox.network else AccessNet.BIND_TCP | AccessNet.CONNECT_TCP

    hidden = {*map(Path, sandbox.hidden), *_disks()}
    has_shared_memory = not any(path.is_relative_to(_SHARED_MEMORY) for path in hidden)
    hidden |= {_SHARED_MEMORY} if has_shared_memory else set()
    ancestors = {parent for path in hidden for parent in path.parents}
    # The right to list a folder covers all below it.
    unlistable = {parent for path in hidden if path.is_dir() for parent in path.parents}
    _mirror_import_roots(launch, unlistable, temp_dir.parent)

    with Ruleset(handled_net=closed, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as rules:

        def allow(path: Path, access: AccessFS) -> None:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                rules.allow_path(path, access if path.is_dir() else access & for_files)

        for path in _all_but(Path("/"), hidden, ancestors):
            allow(path, read)
        allow(temp_dir.parent, read)
        for folder in ancestors - unlistable:
            allow(folder, AccessFS.READ_DIR)
        for prefix in (Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()):
            if not hidden.isdisjoint(prefix.parents):  # The plugin's own environment is in the hidden state folder.
                allow(prefix, read)
        if has_shared_memory:  # multiprocessing keeps its semaphores there, under random names.
            allow(_SHARED_MEMORY, use_files | AccessFS.MAKE_REG | AccessFS.REMOVE_FILE)
        for name in (launch.data_dir, str(temp_dir), "/dev/null", "/dev/zero", *sandbox.writable):
            allow(Path(name), write)
        rules.restrict()
    kernel.drop_capabilities()
    seccomp.restrict(network=sandbox.network)


def _disks() -> Iterator[Path]:
    """The block devices, from which root could read the hidden files directly."""
    for path in (*Path("/dev").glob("*"), *Path("/dev/mapper").glob("*")):
        if not path.is_symlink() and path.is_block_device():
            yield path


def _all_but(folder: Path, hidden: set[Path], ancestors: set[Path]) -> Iterator[Path]:
    """The largest trees under `folder` that hold nothing hidden. A link needs no grant: its target decides."""
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path in ancestors and path not in hidden:
                yield from _all_but(path, hidden, ancestors)
            elif path not in hidden and not path.is_symlink():
                yield path


def _mirror_import_roots(launch: Launch, unlistable: set[Path], mirrors: Path) -> None:
    """Python imports only from folders that it can list, so it gets a folder of links for each that it cannot."""
    beside_plugin = Path(launch.path).parents[1 if launch.path.endswith("/__init__.py") else 0] if launch.path else None
    for number, root in enumerate([*sys.path, *([str(beside_plugin)] if beside_plugin else [])]):
        if (folder := Path(root).resolve()) in unlistable and os.access(folder, os.R_OK):
            (mirror := mirrors / f"imports-{number}").mkdir()
            for entry in folder.iterdir():
                (mirror / entry.name).symlink_to(entry)
            sys.path[number : number + 1] = [str(mirror)]
