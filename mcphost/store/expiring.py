"""Expiring records of any kind. To add a kind, subclass `Record` and pass the class to `Store.records`."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Generic, TypeVar

import msgspec

from mcphost.store.errors import StoreError
from mcphost.store.records import UNEXPORTED, StoredRecord, deadline

_MOST_DECODED_ON_LOOP = 500


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """A field that is added to a kind later needs a default, so that the records already stored still read."""

    kind: ClassVar[str]  # lower-case letters and underscores; no two kinds may share it
    # An import brings back an exported record that has been deleted since. So a kind whose records must stay gone
    # is not exported, or else it ends a record by swapping in one that says so.
    exported: ClassVar[bool] = False

    key: str
    owner: str = ""
    expires: float | None = None  # None is never

    def __init_subclass__(cls) -> None:
        for rival in Record.__subclasses__():
            if rival.kind == cls.kind and not issubclass(cls, rival):
                raise TypeError(f"{cls.__name__} cannot have the kind {cls.kind!r}, which is {rival.__name__}'s")


class Holder(Record, frozen=True):
    """The plugin `owner` holds the item's name `key`."""

    kind = "holder"
    exported = True


class RecordTable(ABC):
    """What a store implements, once for all kinds. Reads may return expired records that are not yet swept."""

    @abstractmethod
    async def get(self, kind: str, key: str) -> StoredRecord | None: ...

    @abstractmethod
    async def find(self, kind: str, owner: str | None) -> list[StoredRecord]: ...

    @abstractmethod
    async def write(self, kind: str, changes: Mapping[str, StoredRecord | None]) -> None: ...

    @abstractmethod
    async def swap(self, kind: str, key: str, old: StoredRecord | None, new: StoredRecord | None) -> bool: ...


R = TypeVar("R", bound=Record)


class Records(Generic[R]):
    """The records of one kind. Each change is atomic over all hosts and processes. An expired record is absent."""

    def __init__(self, table: RecordTable, record_type: type[R]) -> None:
        self._table = table
        self._type = record_type
        self._kind = record_type.kind if record_type.exported else UNEXPORTED + record_type.kind

    async def get(self, key: str) -> R | None:
        return self._decode(await self._table.get(self._kind, key))

    async def list(self, owner: str | None = None) -> list[R]:
        """Those of `owner`, or all of them, ordered by key."""
        found = await self._table.find(self._kind, owner)

        def decode_all() -> list[R]:
            in_order = sorted(found, key=lambda each: each.key)
            return [record for record in map(self._decode, in_order) if record is not None]

        return await asyncio.to_thread(decode_all) if len(found) > _MOST_DECODED_ON_LOOP else decode_all()

    async def put(self, record: R) -> None:
        await self.write({record.key: record})

    async def delete(self, key: str) -> None:
        await self.write({key: None})

    async def write(self, changes: Mapping[str, R | None]) -> None:
        """Put several records in one step. None deletes a key's record."""
        if changes:
            await self._table.write(self._kind, {key: self._encode(key, new) for key, new in changes.items()})

    async def take(self, key: str) -> R | None:
        """Remove the record and return it. Of all who try, only one gets it."""
        if self._type.exported:
            raise TypeError(f"{self._type.__name__} is exported, so an import could bring back a taken record")
        while stored := await self._table.get(self._kind, key):
            record = self._decode(stored)
            if await self._table.swap(self._kind, key, stored, None):
                return record
        return None

    async def swap(self, key: str, old: R | None, new: R | None) -> bool:
        """Replace `old` with `new`, or return False if the record is not `old` now. None stands for no record."""
        # Decoded records are compared, because one stored before its kind gained a field has other JSON.
        while self._decode(stored := await self._table.get(self._kind, key)) == old:
            if await self._table.swap(self._kind, key, stored, self._encode(key, new)):
                return True
        return False

    def _encode(self, key: str, record: R | None) -> StoredRecord | None:
        if record is None:
            return None
        if record.key != key:
            raise ValueError("a record must be stored under its own key")
        try:
            fields = msgspec.to_builtins(record)
            common = {name: fields.pop(name, getattr(record, name)) for name in Record.__struct_fields__}
            body = msgspec.Raw(msgspec.json.encode(fields))
            return msgspec.convert({"kind": self._kind, **common, "fields": body}, StoredRecord)
        except (ValueError, RecursionError) as error:
            raise StoreError(f"a {self._type.kind} record cannot be stored: {error}") from None

    def _decode(self, stored: StoredRecord | None) -> R | None:
        if stored is None or deadline(stored.expires) <= time.time():
            return None
        common = {name: getattr(stored, name) for name in Record.__struct_fields__}
        try:
            return msgspec.convert(msgspec.json.decode(stored.fields, type=dict) | common, self._type, str_keys=True)
        except (ValueError, RecursionError) as error:
            raise StoreError(f"a stored {self._type.kind} record is damaged: {error}") from None
