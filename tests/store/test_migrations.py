"""From format 1 to 2: races, SIGKILL, no room, a format 1 host that is still running, and newer formats."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace

import pytest
import redis

from mcphost.store import StoreError
from mcphost.store.expiring import Holder
from mcphost.store.sqlite import state_file
from mcphost.store.sqlite.database import Database
from tests.store.programs import on_a_small_disk, run_together, start
from tests.store.samples import query, token, until, working
from tests.support.ports import free_port
from tests.support.redis import RedisServer

pytestmark = pytest.mark.anyio

MANY = 100_000  # enough holders for a migration to be caught half-way


async def format_1_file(folder, holders):
    database = await Database.open(folder, replace(state_file.LAYOUT, migrations=state_file.LAYOUT.migrations[:1]))
    await database.write(state_file.add_credential, *token("old"))
    await database.write(lambda db: db.executemany("INSERT INTO holders VALUES (?, 'p')", zip(range(holders))))
    await database.close()
    return folder / "state.db"


def format_1_redis(server, holders):
    fill = "for i = 0, ARGV[1] - 1 do redis.call('HSET', 'mcphost:holders', i, 'p') end"
    server.command("EVAL", fill, 0, holders)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "always") as server:
        yield server


async def test_commands_that_start_together_migrate_once(opened, url, empty_redis, tmp_path):
    await format_1_file(tmp_path / "state", 500)
    format_1_redis(empty_redis, 500)
    empty_redis.command("CONFIG", "RESETSTAT")
    run_together(("add_on_cue", tmp_path / "state", name, url or "") for name in "abc")
    if url:  # a second SQLite migration would have failed, on a table that exists
        assert empty_redis.command("INFO", "commandstats")["cmdstat_hgetall"]["calls"] == 1
    store = await opened(url)
    assert await working(store, *"abc") == [*"abc"]
    assert {each.key for each in await store.records(Holder).list("p")} == set(map(str, range(500)))


async def test_sigkill_in_the_midst_of_a_sqlite_migration_loses_nothing(opened, tmp_path):
    path = await format_1_file(tmp_path / "state", MANY)
    log = path.with_name("state.db-wal")
    with start("add_on_cue", path.parent, "new") as process:
        process.stdin.close()
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            pass
        process.kill()
    assert log.stat().st_size  # part of the transaction has reached the disk
    assert query(path, "SELECT *, (SELECT count(*) FROM holders) FROM pragma_user_version") == [(1, MANY)]
    assert await working(await opened(), "old") == ["old"]
    assert query(path, "SELECT *, (SELECT count(*) FROM records) FROM pragma_user_version") == [(2, MANY)]


@pytest.mark.parametrize("victim", ["command", "redis"])
async def test_sigkill_in_the_midst_of_a_redis_migration_loses_nothing(opened, server, tmp_path, victim):
    def state():
        asks = ("GET", "mcphost:format"), ("HLEN", "mcphost:holders"), ("SCARD", "mcphost:records-of:holder:p")
        with suppress(redis.RedisError):  # still busy, or loading
            return [server.command(*ask) for ask in asks]

    format_1_redis(server, MANY)
    server.command("CONFIG", "SET", "lua-time-limit", 1)  # from then on, Redis answers BUSY while a script runs
    with start("add_on_cue", tmp_path / "state", "new", server.url) as process:
        process.stdin.close()
        with redis.Redis.from_url(server.url, protocol=2) as watcher, pytest.raises(redis.ResponseError, match="BUSY"):
            while process.poll() is None:
                watcher.ping()
        process.kill()
        if victim == "redis":
            server.restart()
    await until(lambda: asyncio.to_thread(state))
    assert state() == ([None, MANY, 0] if victim == "redis" else [b"2", MANY, MANY])
    await opened(server.url, serving=False)
    assert state() == [b"2", MANY, MANY]


async def test_a_full_disk_stops_the_migration_and_changes_nothing(tmp_path):
    path = await format_1_file(tmp_path / "original", 3000)
    (disk := tmp_path / "disk").mkdir()
    with start("migrate_on_a_full_disk", disk, path.parent, under=on_a_small_disk(disk)) as process:
        assert process.stdout.read() == "3000\n"


@pytest.mark.parametrize("cause", ["maxmemory", "read only"])
async def test_a_redis_that_takes_no_writes_stops_the_migration_and_changes_nothing(opened, server, cause):
    format_1_redis(server, 3)
    if cause == "maxmemory":
        server.command("CONFIG", "SET", "maxmemory", 1)
    else:
        server.command("REPLICAOF", "127.0.0.1", free_port())
    with pytest.raises(StoreError, match=f"cannot upgrade its format: .*{cause}"):
        await opened(server.url)
    assert server.command("KEYS", "*") == [b"mcphost:holders"]
    server.restart()
    assert await (await opened(server.url)).holders() == dict.fromkeys("012", "p")


async def test_a_format_1_host_goes_on_using_a_migrated_file(opened, tmp_path):
    with closing(sqlite3.connect(await format_1_file(tmp_path / "state", 2), isolation_level=None)) as old_host:
        read = "SELECT item, plugin FROM holders"
        assert dict(old_host.execute(read)) == {"0": "p", "1": "p"}
        command = await opened(serving=False)
        await command.record_holders({"2": "new"})
        old_host.executemany("DELETE FROM holders WHERE item = ?", [["0"], ["1"]])
        old_host.executemany("INSERT INTO holders VALUES (?, ?)", [("1", "old")])
        assert dict(old_host.execute(read)) == await command.holders() == {"1": "old", "2": "new"}


async def test_hosts_of_both_formats_share_the_holders_in_redis(opened, empty_redis):
    format_1_redis(empty_redis, 1)
    host = await opened(empty_redis.url)
    await host.record_holders(dict.fromkeys("123", "new"))
    empty_redis.command("HSET", "mcphost:holders", "1", "old", "4", "old")
    empty_redis.command("HDEL", "mcphost:holders", "2")
    expected = {"0": "p", "1": "old", "3": "new", "4": "old"}
    assert await host.holders() == {each.key: each.owner for each in (await host.contents()).records} == expected
    assert empty_redis.command("HGETALL", "mcphost:holders") == {k.encode(): v.encode() for k, v in expected.items()}


async def test_a_newer_redis_format_is_refused_at_the_start_and_on_reconnecting(opened, empty_redis):
    host, refusal = await opened(empty_redis.url), "has format 3, and this mcphost reads up to 2; upgrade mcphost"
    empty_redis.command("SET", "mcphost:format", 3)
    with pytest.raises(StoreError, match=refusal):
        await opened(empty_redis.url)
    empty_redis.command("CLIENT", "KILL", "TYPE", "normal")
    with suppress(StoreError):  # this may only find the old connection closed
        await host.has_credentials()
    with pytest.raises(StoreError, match=refusal):
        await host.add_credential(*token("a"))
    assert empty_redis.command("GET", "mcphost:format") == b"3"
    assert not empty_redis.command("KEYS", "*credential*")
