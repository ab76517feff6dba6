"""What a backup takes from the store, in a form that is the same for SQLite and Redis."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import GenericAlias
from typing import Any, Self

import msgspec

from mcphost.access.oauth.accounts.records import Disconnection, StoredAccount
from mcphost.access.oauth.sign_in.records import Person
from mcphost.audit.copying import decode_block, dump_blocks, load_blocks
from mcphost.config import Config
from mcphost.history.incidents import Incident, IncidentIndex
from mcphost.history.usage import UsageStep
from mcphost.manage.backup.archive import ArchiveWriter, read_member
from mcphost.store import Record, Store, open_store
from mcphost.store.backup import encode_backup, read_backup
from mcphost.store.expiring import Holder, R, Records
from mcphost.store.records import Contents

# Beside what an export holds. No kind here lets a caller in or a call run, as an old sign-in or approval would.
LASTING_KINDS: tuple[type[Record], ...] = (Incident, IncidentIndex, UsageStep, Person, StoredAccount, Disconnection)

_EXPORT = "store.json"
_RECORDS_PER_WRITE = 100


async def add_stored_state(archive: ArchiveWriter, config: Config) -> None:
    async with await open_store(config, serving=False) as store:
        export = encode_backup(await store.contents())
        lasting = {kind.kind: await store.records(kind).list() for kind in LASTING_KINDS}
    read_backup(io.BytesIO(export))  # What could not be restored must not replace an earlier backup.
    archive.add_bytes(_EXPORT, export)
    archive.add_folder("records")
    for kind, records in lasting.items():
        archive.add_bytes(f"records/{kind}.json", msgspec.json.encode(records))
    archive.add_folder("audit")
    count = 0
    async for block in dump_blocks(config):
        archive.add_bytes(f"audit/{(count := count + 1):08}", block)


@dataclass
class StoredState:
    contents: Contents
    lasting: dict[type[Record], list[Any]]
    audit_blocks: list[Path]

    @classmethod
    def read(cls, unpacked: Path) -> Self:
        """Check all of it. Raises StoreError or ValueError."""
        lasting = {kind: _read_records(unpacked, kind) for kind in LASTING_KINDS}
        for block in (blocks := sorted(unpacked.glob("audit/*"))):
            decode_block(block.read_bytes())
        return cls(read_backup(io.BytesIO(read_member(unpacked, _EXPORT))), lasting, blocks)

    async def add_to(self, store: Store, config: Config) -> None:
        """What the store has stays, and so do its revocations. Repeating this is harmless."""
        # A host that has run here without the plugins may have given their names to others.
        if not await self._came_from(store):
            holders = [each for each in self.contents.records if each.kind == Holder.kind]
            await store.record_holders({each.key: each.owner for each in holders})
        await store.merge(self.contents)
        for kind in (Incident, UsageStep, Person):
            await _add_lacking(store.records(kind), self.lasting[kind])
        await _merge_incident_index(store.records(IncidentIndex), self.lasting[IncidentIndex])
        await _merge_accounts(store, self.lasting[StoredAccount], self.lasting[Disconnection])
        await load_blocks(config, (block.read_bytes() for block in self.audit_blocks))

    async def _came_from(self, store: Store) -> bool:
        """Whether `store` is the one that was backed up, and has lasted. Hosts put their key in an emptied Redis."""
        present = await store.contents()
        is_used = present.credentials or present.revocations or await store.records(Person).list()
        return bool(is_used) and present.sealing_key == self.contents.sealing_key


def _read_records(unpacked: Path, kind: type[Record]) -> list[Any]:
    """A backup that is older than the kind has none of it."""
    if not (file := unpacked / "records" / f"{kind.kind}.json").exists():
        return []
    records: list[Any] = msgspec.json.decode(file.read_bytes(), type=GenericAlias(list, kind))
    return records


async def _add_lacking(records: Records[Record], saved: list[Record]) -> None:
    present = {each.key for each in await records.list()}
    await _write(records, {each.key: each for each in saved if each.key not in present})


async def _merge_incident_index(records: Records[IncidentIndex], saved: list[IncidentIndex]) -> None:
    """An incident that is not in the index is not listed. The next host to add one drops any excess."""
    for index in saved:
        present = await records.get(index.key) or index
        entries = sorted({*present.entries, *index.entries}, key=attrgetter("time"))
        await records.put(msgspec.structs.replace(present, entries=entries))


async def _merge_accounts(store: Store, saved: list[StoredAccount], disconnections: list[Disconnection]) -> None:
    """Of two copies of an account, the one in use more lately wins. A disconnection on either side ends it."""
    accounts, ends = store.records(StoredAccount), store.records(Disconnection)
    ended = {each.key: each for each in sorted([*disconnections, *await ends.list()], key=attrgetter("at"))}
    await _write(ends, ended)
    present = {each.key: each for each in await accounts.list()}
    latest: dict[str, StoredAccount | None] = dict.fromkeys(present)
    for each in sorted([*saved, *present.values()], key=lambda account: account.expires or 0):
        if each.key not in ended or ended[each.key].at < each.connected:
            latest[each.key] = each
    await _write(accounts, {key: each for key, each in latest.items() if each != present.get(key)})


async def _write(records: Records[R], changes: Mapping[str, R | None]) -> None:
    pairs = list(changes.items())
    for start in range(0, len(pairs), _RECORDS_PER_WRITE):
        await records.write(dict(pairs[start : start + _RECORDS_PER_WRITE]))
