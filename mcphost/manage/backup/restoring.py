"""Restoring a backup. All of it is unpacked, checked and built before anything changes."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import msgspec

from mcphost.access.oauth.accounts.master_key import KEY_FILE
from mcphost.access.oauth.accounts.records import StoredAccount
from mcphost.atomic_file import replace_file
from mcphost.audit import actor_at_shell, open_trail
from mcphost.config import Config, ConfigError
from mcphost.config.plugin import PLUGIN_NAME
from mcphost.hosting.catalog.pins import Pin, read_pins
from mcphost.hosting.environments.installations import Environments, Installation
from mcphost.hosting.errors import PluginFailure
from mcphost.manage.backup.archive import BackupError, read_member, unpack
from mcphost.manage.backup.installed_plugins import LIST, SavedPlugin, rebuild
from mcphost.manage.backup.saving import PINS
from mcphost.manage.backup.stored_state import StoredState
from mcphost.manage.build import Progress
from mcphost.manage.scratch import scratch_folder
from mcphost.operations.control import NoService
from mcphost.operations.status import Status
from mcphost.store import Store, open_store
from mcphost.store.errors import InUseError
from mcphost.store.folder import RESTORE_MARK, claim
from mcphost.store.temporary import has_private_host


@dataclass
class Backup:
    """Unpacked and checked."""

    folder: Path
    stored: StoredState
    plugins: list[SavedPlugin]
    pins: dict[str, Pin] | None
    accounts_key: bytes | None
    data_folders: list[Path]
    omissions: list[str]

    @classmethod
    def read(cls, source: IO[bytes], folder: Path) -> Self:
        omissions = unpack(source, folder)
        try:
            plugins = msgspec.json.decode(read_member(folder, LIST), type=list[SavedPlugin])
            pins = read_pins(folder / PINS) if (folder / PINS).exists() else None
            accounts_key = read_member(folder, KEY_FILE) if (folder / KEY_FILE).exists() else None
            data_folders = sorted(folder.glob("data/*"))
            if not all(each.is_dir() and re.fullmatch(PLUGIN_NAME, each.name) for each in data_folders):
                raise ValueError("data/ holds something that is no plugin's folder")
            return cls(folder, StoredState.read(folder), plugins, pins, accounts_key, data_folders, omissions)
        except (ValueError, RecursionError, ConfigError) as error:
            raise BackupError(f"it is damaged: {error}") from None


class Restorer:
    def __init__(self, config: Config, write_pins: Callable[[Mapping[str, Pin]], None], progress: Progress) -> None:
        self._config = config
        self._state = config.state_dir
        self._mark = config.state_dir / RESTORE_MARK
        self._write_pins = write_pins
        self._progress = progress
        self._environments = Environments(config.state_dir)
        self._replaced: Path | None = None

    async def restore(self, source: IO[bytes], *, force: bool, skipped: Collection[str]) -> Backup:
        """`skipped` names plugins or distributions that are not to be installed."""
        await self._refuse_beside_host()
        with _alone_in(self._state), scratch_folder(self._state, "restore") as scratch, contextlib.ExitStack() as after:
            backup = Backup.read(source, scratch)
            if not (force or self._mark.exists()) and (found := await self._existing_state(backup)):
                raise BackupError(f"there is state here already ({', '.join(found)}); --force restores over it")
            after.callback(self._environments.keep_only)
            built = [await self._rebuild(each, scratch) for each in _without(skipped, backup.plugins)]
            async with await open_store(self._config, serving=False) as store:
                await self._put_in_place(backup, built, store)
            self._tell_what_is_left(backup)
        async with open_trail(self._config) as audit:
            audit.record("backup.restored", actor_at_shell())
        return backup

    async def _put_in_place(self, backup: Backup, built: list[Installation], store: Store) -> None:
        """No host starts while the mark is there, and each step can be repeated."""
        was_marked = self._mark.exists()
        self._mark.touch(mode=0o600)
        try:
            await self._refuse_beside_host()  # On Redis, one may have started since the first look.
            await store.check_writable()
            os.sync()  # The mark and the unpacked files must reach the disk before any change does.
            if backup.pins is not None:
                self._replace_pins(backup.pins)
        except BaseException:
            if not was_marked:  # Nothing has changed.
                self._mark.unlink()
            raise
        if backup.accounts_key and backup.stored.lasting[StoredAccount]:
            self._replace_accounts_key(backup.accounts_key)
        await backup.stored.add_to(store, self._config)
        self._replace_installations(built)
        self._replace_data(backup.data_folders)
        os.sync()
        self._mark.unlink()

    async def _refuse_beside_host(self) -> None:
        with contextlib.suppress(NoService):
            await Status().ask(self._state, every_host=False)
            raise BackupError(f"a service is running on the state in {self._state}; stop it first")
        if has_private_host(self._state):
            raise BackupError(f"`mcphost stdio` or `call` is running on the state in {self._state}; stop it first")

    async def _existing_state(self, backup: Backup) -> list[str]:
        async with await open_store(self._config, serving=False) as store:
            found = {
                "tokens or clients": bool(await store.credentials()),
                "people's accounts": bool(await store.records(StoredAccount).list()),
                "installed plugins": bool(self._environments.installed()),
                "plugins' data": any(self._state.glob("data/*/*")),
                "other pins": backup.pins is not None and read_pins(self._config.pin_file) not in ({}, backup.pins),
            }
        return [name for name, is_there in found.items() if is_there]

    async def _rebuild(self, plugin: SavedPlugin, unpacked: Path) -> Installation:
        try:
            return await rebuild(plugin, unpacked, self._environments, self._config, self._progress)
        except PluginFailure as failure:
            advice = f"--without {plugin.installation.distribution} restores the rest"
            raise BackupError(f"{failure.cause}; nothing has changed, and {advice}") from None

    def _place_for_replaced(self, name: str) -> Path:
        """Nothing that a restore replaces is deleted."""
        if self._replaced is None:
            (parent := self._state / "replaced").mkdir(mode=0o700, exist_ok=True)
            self._replaced = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=parent))
        (place := self._replaced / name).parent.mkdir(mode=0o700, exist_ok=True)
        return place

    def _replace_pins(self, pins: dict[str, Pin]) -> None:
        if (file := self._config.pin_file).exists():
            with contextlib.suppress(ConfigError):  # A damaged file is replaced.
                if read_pins(file) == pins:
                    return
            shutil.copyfile(file, self._place_for_replaced(PINS))
        self._write_pins(pins)

    def _replace_accounts_key(self, key: bytes) -> None:
        if (file := self._state / KEY_FILE).exists() and file.read_bytes() != key:
            shutil.move(file, self._place_for_replaced(KEY_FILE))
        replace_file(file, key, private=True)

    def _replace_installations(self, built: list[Installation]) -> None:
        installed = self._environments.installed()
        restored = installed | {each.distribution: each for each in built}
        if replaced := [each for each in installed.values() if each not in restored.values()]:
            self._place_for_replaced("installed.json").write_bytes(msgspec.json.encode(replaced))
        self._environments.record(restored.values())

    def _replace_data(self, folders: list[Path]) -> None:
        """Only whole folders move, so nothing that a plugin has left in its old one is followed."""
        (data := self._state / "data").mkdir(mode=0o700, exist_ok=True)
        for folder in folders:
            with contextlib.suppress(OSError):
                (data / folder.name).rmdir()
            if os.path.lexists(place := data / folder.name):
                shutil.move(place, self._place_for_replaced(f"data/{folder.name}"))
            shutil.move(folder, place)

    def _tell_what_is_left(self, backup: Backup) -> None:
        for omission in backup.omissions:
            self._progress(f"Warning: when the backup was made, {omission}")
        if backup.stored.lasting[StoredAccount] and bool(backup.accounts_key) == bool(self._config.server.accounts_key):
            key = f"the key in {self._state / KEY_FILE}" if backup.accounts_key else "what it was on the old machine"
            self._progress(f"People's accounts open only if server.accounts_key is {key}.")
        if self._replaced:
            self._progress(f"What was replaced is in {self._replaced}.")


@contextlib.contextmanager
def _alone_in(state_dir: Path) -> Iterator[None]:
    try:
        lock = claim(state_dir)
    except InUseError:
        raise BackupError(f"a host or another restore is using the state in {state_dir}; stop it first") from None
    try:
        yield
    finally:
        os.close(lock)


def _without(names: Collection[str], plugins: list[SavedPlugin]) -> list[SavedPlugin]:
    named = [({each.installation.distribution, *each.installation.plugins}, each) for each in plugins]
    if unknown := set(names).difference(*(own for own, _ in named)):
        raise BackupError(f"it has no installed plugin called {min(unknown)}")
    return [each for own, each in named if own.isdisjoint(names)]
