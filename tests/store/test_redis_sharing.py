"""Several stores on one Redis, and a Redis that stops, stalls or forgets."""

import asyncio
import time

import pytest

from mcphost.store import StoreError, records
from mcphost.store.notices import SessionEnded
from mcphost.store.redis import store as redis_store
from mcphost.store.redis import subscription
from tests.store.samples import notices_of, secret, session, token, until, working
from tests.support.redis import RedisServer

pytestmark = pytest.mark.anyio


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


async def test_hosts_share_one_limit(opened, empty_redis):
    hosts = [await opened(empty_redis.url) for _ in range(2)]
    waits = await asyncio.gather(*(hosts[number % 2].admit([("key", 100)]) for number in range(1000)))
    assert waits.count(0) == 100


async def test_a_window_rolls_and_stays_small(opened, empty_redis, monkeypatch):
    store = await opened(empty_redis.url)
    monkeypatch.setattr(redis_store, "_WINDOW_RULES", (60, 10, 60))
    assert (await asyncio.gather(*(store.admit([("big", 200)]) for _ in range(300)))).count(0) == 200
    assert empty_redis.command("LLEN", "mcphost:window:big") == 11
    assert empty_redis.command("TTL", "mcphost:window:big") > 0
    monkeypatch.setattr(redis_store, "_WINDOW_RULES", (1, records.EXACT_ENTRIES, records.TICK_SECONDS))
    started = time.time()
    assert await store.admit([("short", 1)]) == 0
    await until(lambda: store.admit([("short", 1)]), lambda wait: wait == 0)
    assert time.time() - started >= 1


async def test_notices_reach_every_host_of_a_database_and_no_other(opened, empty_redis):
    first, second = [await opened(empty_redis.url) for _ in range(2)]
    stranger = await opened(empty_redis.url.removesuffix("0") + "1")
    queues = [await notices_of(store) for store in (first, second, stranger)]
    empty_redis.command("PUBLISH", "mcphost:notices:0", "not JSON")
    await first.publish(SessionEnded("ours"))
    await stranger.publish(SessionEnded("theirs"))
    assert [(await queue.get()).session for queue in queues] == ["ours", "ours", "theirs"]


async def test_a_cancelled_call_does_not_shift_the_replies_of_others(opened, empty_redis):
    store = await opened(empty_redis.url)
    for name in "abc":
        await store.add_credential(*token(name))
    calls = [asyncio.create_task(store.credential(name)) for name in "abc"]
    await asyncio.sleep(0)
    calls.pop(1).cancel()
    assert [each.id for each in await asyncio.gather(*calls)] == ["a", "c"]


async def test_flushed_scripts_fail_no_call_and_run_none_twice(opened, empty_redis):
    store = await opened(empty_redis.url)
    empty_redis.command("SCRIPT", "FLUSH")
    assert (await asyncio.gather(*(store.admit([("key", 5)]) for _ in range(9)))).count(0) == 5


async def test_calls_fail_while_redis_is_down_and_everything_recovers(opened, server):
    store = await opened(server.url)
    notices = await notices_of(store)
    server.kill()
    for call in store.admit([("key", 1)]), store.find_secret("a"), store.session("s"), store.revocation_mark():
        with pytest.raises(StoreError, match=r"Redis at 127\.0\.0\.1"):
            await call
    server.start()
    await until(store.revocation_mark)
    await store.publish(SessionEnded("back"))
    assert await notices.get() == SessionEnded("back")
    assert await store.admit([("key", 1)]) == 0


async def test_every_caller_of_a_stalled_redis_gets_an_error_and_everything_recovers(opened, server, monkeypatch):
    monkeypatch.setattr(subscription, "QUIET_SECONDS", 0.05)
    store = await opened(server.url)
    notices = await notices_of(store)
    with server.frozen():
        calls = [store.admit([("key", 1)]) for _ in range(1000)] + [store.revocation_mark() for _ in range(200)]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        with pytest.raises(StoreError):
            await store.session("s")
    assert all(isinstance(each, StoreError) and "did not answer" in str(each) for each in outcomes)
    await until(store.revocation_mark)
    await store.publish(SessionEnded("back"))
    assert await notices.get() == SessionEnded("back")


async def test_a_full_redis_refuses_additions_and_still_revokes(opened, server):
    store = await opened(server.url)
    await store.add_credential(*token("a"))
    server.command("CONFIG", "SET", "maxmemory", "1")
    for call in store.add_credential(*token("b")), store.add_session(session("s"), 60, 9):
        with pytest.raises(StoreError, match="maxmemory"):
            await call
    assert await store.find_secret("a")
    await store.revoke_credential("a")
    assert (await store.credential("a")).revoked


async def revoke_after_a_snapshot(command, server):
    for name in "revoked", "rotated", "kept":
        await command.add_credential(*token(name, kind="client"))
    await command.add_access_token(secret("removed", "kept", "access_token", expires=time.time() + 600), 5)
    server.command("SAVE")
    await command.revoke_credential("revoked")
    await command.rotate_secret(secret("new", "rotated", "client_secret"), time.time())
    await command.remove_secret("removed")
    await command.close()
    return "revoked", "rotated", "removed", "kept"


async def test_a_running_host_puts_back_the_revocations_that_a_snapshot_lacks(opened, server):
    host = await opened(server.url, machine="host")
    digests = await revoke_after_a_snapshot(await opened(server.url, serving=False, machine="admin"), server)
    mark = await host.revocation_mark()
    server.restart()
    await until(host.has_credentials)
    assert await working(host, *digests) == ["kept"]
    assert await host.revocation_mark() != mark
    assert await working(await opened(server.url, machine="new"), *digests) == ["kept"]


@pytest.mark.parametrize("restarted", ["host", "admin"])
async def test_revocations_outlive_a_restart_of_redis_and_of_every_host(opened, server, restarted):
    host = await opened(server.url, machine="host")
    digests = await revoke_after_a_snapshot(await opened(server.url, serving=False, machine="admin"), server)
    await host.revocation_mark()
    await host.close()
    server.restart()
    await opened(server.url, machine=restarted)
    assert await working(await opened(server.url, machine="new"), *digests) == ["kept"]


async def test_evicting_any_one_key_revives_nothing(opened, empty_redis):
    store = await opened(empty_redis.url, serving=False)
    digests = (await revoke_after_a_snapshot(store, empty_redis))[:-1]
    for number, key in enumerate(empty_redis.command("KEYS", "*")):
        if (saved := empty_redis.command("DUMP", key)) is None:
            continue  # It has expired since it was listed, as the rotated secret does within a millisecond.
        empty_redis.command("DEL", key)
        assert await working(await opened(empty_redis.url, machine=str(number)), *digests) == []
        empty_redis.command("RESTORE", key, 0, saved, "REPLACE")


async def test_an_old_backup_into_an_emptied_redis_revives_nothing_that_a_host_remembers(opened, empty_redis):
    host = await opened(empty_redis.url)
    await host.add_credential(*token("a"))
    backup = await host.contents()
    await host.revoke_credential("a")
    await host.revocation_mark()
    empty_redis.command("FLUSHALL")
    await host.revocation_mark()
    admin = await opened(empty_redis.url, serving=False, machine="admin")
    await admin.merge(backup)
    assert (await admin.credential("a")).revoked


async def test_revocations_of_expired_tokens_are_cleared_away(opened, empty_redis):
    store = await opened(empty_redis.url)
    await store.add_credential(*token("app", kind="client"))
    for name in "abcde":
        expires = time.time() + 0.05
        await store.add_access_token(secret(name, "app", "access_token", expires=expires), 9)
        await store.remove_secret(name)
        await asyncio.sleep(expires - time.time() + 0.002)
    assert empty_redis.command("XLEN", "mcphost:revocations") <= 2
    assert empty_redis.command("HLEN", "mcphost:revocation-entries") <= 2


async def test_hosts_agree_on_the_sealing_key_after_redis_loses_it(opened, empty_redis):
    first, second = [await opened(empty_redis.url) for _ in range(2)]
    key = await first.sealing_key()
    await second.revocation_mark()
    empty_redis.command("FLUSHALL")
    assert await second.sealing_key() == key
    newcomer = await opened(empty_redis.url)
    empty_redis.command("FLUSHALL")
    empty_redis.command("SET", "mcphost:sealing-key", b"n" * 32)
    assert {await store.sealing_key() for store in (first, second, newcomer)} == {b"n" * 32}
