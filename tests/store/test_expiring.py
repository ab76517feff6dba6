"""Expiring records, on either store."""

import asyncio
import io
import time

import pytest
from msgspec.structs import replace

from mcphost.store import Record, StoreError
from mcphost.store.backup import encode_backup, read_backup
from mcphost.store.redis import record_table
from mcphost.store.sqlite import store as sqlite_store
from tests.store.programs import run_together
from tests.store.samples import Code, query, until
from tests.support.redis import RedisServer

pytestmark = pytest.mark.anyio


class Note(Record, frozen=True):
    kind = "note"
    exported = True
    text: str


async def test_records_are_put_listed_by_owner_and_deleted_within_their_kind(store):
    codes, notes = store.records(Code), store.records(Note)
    first = Code(1, b"\xff", frozenset("xyz"), key="é :1", owner="ann", expires=int(time.time()) + 600)
    second, note = Code(key="2", owner="ann"), Note("", key="2", owner="ann")
    await codes.write({first.key: first, "2": second})
    await notes.put(note)
    assert (await codes.get(first.key), await codes.get("unknown")) == (first, None)
    assert await codes.list("ann") == [second, first]
    await codes.put(moved := replace(second, owner=""))
    assert [await codes.list(owner) for owner in ("ann", "", None)] == [[first], [moved], [moved, first]]
    await codes.delete("2")
    assert (await codes.list(), await notes.list()) == ([first], [note])
    assert await codes.take(first.key) == first


async def test_an_expired_record_is_absent(store):
    codes, expired = store.records(Code), Code(key="a", expires=time.time() - 1)
    await codes.write({"a": expired, "b": replace(expired, key="b")})
    assert (await codes.get("a"), await codes.list(), await codes.take("b")) == (None, [], None)
    assert not await codes.swap("a", expired, Code(key="a"))
    assert await codes.swap("a", None, Code(key="a"))
    assert not await codes.swap("a", None, Code(1, key="a"))


async def test_of_several_processes_one_takes_each_record(store, url, tmp_path):
    await store.records(Code).write({key: Code(key=key) for key in map(str, range(100))})
    taken = " ".join(run_together([("take_on_cue", tmp_path / "state", url or "")] * 3)).split()
    assert sorted(map(int, taken)) == list(range(100))


async def test_racing_swaps_lose_no_update(opened, url):
    faces = [(await opened(url, serving=False)).records(Code) for _ in range(2)]

    async def count(codes):
        while not await codes.swap("a", old := await codes.get("a"), Code(old.uses + 1 if old else 1, key="a")):
            pass

    await asyncio.gather(*map(count, faces * 10))
    assert (await faces[0].get("a")).uses == 20


def test_two_kinds_cannot_have_one_name():
    with pytest.raises(TypeError, match="Memo cannot have the kind 'note', which is Note's"):

        class Memo(Record, frozen=True):
            kind = "note"


async def test_a_kind_can_gain_a_field(store):
    class LaterCode(Code, frozen=True):
        label: str = "none"

    await store.records(Code).put(Code(3, key="a"))
    assert await store.records(LaterCode).swap("a", LaterCode(3, key="a"), LaterCode(4, key="a", label="new"))
    assert await store.records(Code).get("a") == Code(4, key="a")


@pytest.mark.parametrize("bad", [Code(key="\ud800"), Code(key="b", expires=float("nan"))])
async def test_a_write_with_a_bad_record_changes_nothing(store, bad):
    with pytest.raises(StoreError):
        await store.records(Code).write({"a": Code(key="a"), bad.key: bad})
    assert await store.records(Code).list() == []


async def test_an_import_adds_exported_kinds_and_never_brings_back_what_was_taken(store):
    codes, notes = store.records(Code), store.records(Note)
    kept = {key: Note("old", key=key, expires=time.time() + 600) for key in ("changed", "deleted", "expired")}
    await notes.write(kept)
    await codes.put(Code(key="once"))
    data = encode_backup(await store.contents())
    assert b"once" not in data and await codes.take("once")
    changed = Note("new", key="changed")
    await notes.write({"changed": changed, "deleted": None, "expired": Note("", key="expired", expires=1)})
    await store.merge(read_backup(io.BytesIO(data)))
    assert await notes.list() == [changed, kept["deleted"], kept["expired"]]
    await store.merge(read_backup(io.BytesIO(data.replace(b'"note"', b'"code"'))))
    assert await codes.list() == []
    with pytest.raises(TypeError, match="an import could bring back"):
        await notes.take("changed")


async def test_expired_records_leave_nothing_behind(opened, url, empty_redis, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_store, "FLUSH_SECONDS", 0.01)
    monkeypatch.setattr(record_table, "SWEEP_SECONDS", 0.01)
    codes, soon = (await opened(url)).records(Code), time.time() + 0.2

    def stored():
        if not url:
            return query(tmp_path / "state/state.db", "SELECT key FROM records")
        sizes = ("HLEN", "record-owners:~code"), ("HLEN", "record-bodies:~code"), ("ZCARD", "record-expiry")
        return set(empty_redis.command("KEYS", "*")), [empty_redis.command(ask, f"mcphost:{key}") for ask, key in sizes]

    await codes.put(Code(key="kept", expires=soon))
    await codes.put(Code(key="kept"))
    before = stored()
    await codes.write({key: Code(key=key, owner=key, expires=soon) for key in map(str, range(250))})
    await until(lambda: asyncio.to_thread(stored), before.__eq__)
    assert await codes.get("kept")


async def test_a_full_redis_refuses_a_put_and_still_takes(opened, tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        codes = (await opened(server.url)).records(Code)
        await codes.put(Code(key="a"))
        server.command("CONFIG", "SET", "maxmemory", "1")
        with pytest.raises(StoreError, match="maxmemory"):
            await codes.write({"a": None, "b": Code(key="b")})
        assert (await codes.take("a"), await codes.list()) == (Code(key="a"), [])


async def test_the_revocation_mark_can_be_changed_alone_again_and_again(store):
    marks = {await store.revocation_mark()}
    for _ in range(2):
        await store.change_revocation_mark()
        marks.add(await store.revocation_mark())
    assert len(marks) == 3
