"""Plugins' own environments in the state folder: which are installed, which are in use, and removing the rest.

An environment is never changed by an upgrade: a new one is built, and the record is switched to it. Whoever runs or
builds one holds a lease on it (a shared lock on its folder), which the kernel ends if they die.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from mcphost.atomic_file import replace_file
from mcphost.config import ConfigError
from mcphost.store.folder import preparing

_RECORD = "installed.json"
_FOLDER_PATTERN = "[0-9a-f]" * 12


class Installation(msgspec.Struct, frozen=True):
    distribution: str
    version: str
    plugins: list[str]
    source: str  # may hold credentials
    folder: Annotated[str, msgspec.Meta(pattern=f"^{_FOLDER_PATTERN}$")]
    scripts: list[str] | None = None  # its console scripts, if it has no entry point and so runs as a command
    added: list[str] = []  # the requirements that the operator has added to its own


class Environments:
    def __init__(self, state_dir: Path) -> None:
        self.root = state_dir.absolute() / "environments"
        self._leases: dict[str, int] = {}

    def installed(self) -> dict[str, Installation]:
        """By distribution."""
        record = self.root / _RECORD
        try:
            return {
                each.distribution: each for each in msgspec.json.decode(record.read_bytes(), type=list[Installation])
            }
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise ConfigError(f"{record}: {error.strerror}") from None
        except ValueError as error:
            raise ConfigError(f"{record} is damaged ({error}); restore it, or delete it and install again") from None

    def lease_installed(self) -> dict[str, Installation]:
        """What is installed now, which stays on disk until `keep_only` leaves it out."""
        if not self.root.is_dir():
            return {}
        with preparing(self.root):
            installed = self.installed()
            for installation in installed.values():
                with contextlib.suppress(FileNotFoundError):  # discovery reports it
                    self._lease(installation.folder)
            return installed

    def create(self) -> Path:
        """An empty folder, leased."""
        with preparing(self.root):
            (folder := self.root / secrets.token_hex(6)).mkdir()
            self._lease(folder.name)
            return folder

    def record(self, installed: Collection[Installation]) -> None:
        with preparing(self.root):
            replace_file(self.root / _RECORD, msgspec.json.format(msgspec.json.encode(list(installed))))

    def keep_only(self, folders: Collection[str] = ()) -> None:
        """End our other leases, and remove every environment that is neither installed nor leased by anyone."""
        if not self.root.is_dir():
            return
        with contextlib.ExitStack() as afterwards, preparing(self.root):
            for name in self._leases.keys() - set(folders):
                os.close(self._leases.pop(name))
            installed = {each.folder for each in self.installed().values()}
            for folder in self.root.glob(_FOLDER_PATTERN):
                if folder.name not in installed:
                    with contextlib.suppress(BlockingIOError, FileNotFoundError):
                        afterwards.enter_context(exclusively(folder))
                        afterwards.callback(shutil.rmtree, folder, ignore_errors=True)

    def share_with(self, state_dir: Path) -> None:
        """Let a host on a throw-away `state_dir` run these plugins, if they are this user's, and hide our state."""
        if os.path.isdir(self.root.parent):  # noqa: PTH112 (it never raises)
            (state_dir / "hidden").mkdir(mode=0o700, exist_ok=True)
            (state_dir / "hidden" / "shared").symlink_to(self.root.parent)
        if os.path.isdir(self.root) and self.root.stat().st_uid == os.geteuid():  # noqa: PTH112 (it never raises)
            Environments(state_dir).root.symlink_to(self.root)

    def _lease(self, folder: str) -> None:
        if folder not in self._leases:
            self._leases[folder] = os.open(self.root / folder, os.O_RDONLY)
            fcntl.flock(self._leases[folder], fcntl.LOCK_SH)


@contextlib.contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Raises BlockingIOError if another holds a lock on `path`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
