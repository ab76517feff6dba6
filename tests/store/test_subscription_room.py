"""Subscriptions hold a bounded total, for each caller and for all."""

import asyncio

import pytest

from mcphost.store import RefusedError, subscription_room
from tests.store.samples import session, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def small_room(monkeypatch):
    """In URIs from `fill`: 5 for a caller and 10 for all, of which the last 2 are for callers with no other."""
    for name, uris in {"CALLER": 5, "TOTAL": 10, "KEPT_BACK": 2, "SMALL_CALLER": 1}.items():
        monkeypatch.setattr(subscription_room, f"{name}_BYTES", uris * 1000)


def uri(number, letter="x"):
    return f"a://{number}".ljust(1000 - subscription_room.ENTRY_BYTES, letter)


async def fill(store, name, holder, letter="x"):
    """Open a session, and return how many subscriptions it is given."""
    await store.add_session(session(name, holder), 60, 100)
    for count in range(100):
        try:
            await store.set_subscription(name, uri(count, letter), True)
        except RefusedError:
            assert len((await store.session(name)).subscriptions) == count
            return count
    raise AssertionError("there is no bound")


async def test_a_caller_has_one_share_across_sessions_and_gets_it_back(store, small_room):
    assert [await fill(store, name, "ann") for name in "ab"] == [5, 0]
    await store.set_subscription("a", uri(0), True)
    for _ in range(2):
        await store.set_subscription("a", uri(0), False)
    assert await fill(store, "c", "ann") == 1
    await store.end_session("a")
    assert await fill(store, "d", "ann") == 4
    await store.touch_session("d", 1)
    await until(lambda: store.session("d"), lambda found: found is None)
    assert await fill(store, "e", "ann") == 4


async def test_greedy_callers_leave_room_for_modest_ones_within_the_total(store, small_room):
    assert [await fill(store, name, name) for name in "abcde"] == [5, 3, 1, 1, 0]


async def test_the_charge_follows_a_session_that_is_bound_or_evicted(store, small_room):
    assert await fill(store, "a", "10.0.0.1") == 5
    await store.bind_session("a", "ann")
    assert await fill(store, "b", "ann") == 0
    await store.add_session(session("c", "bob"), 60, 1)
    assert await fill(store, "d", "ann") == 5


async def test_wide_characters_cost_what_they_hold(store, small_room):
    assert await fill(store, "a", "ann", "é") == 0


async def test_a_restart_forgets_no_charge(opened, url, small_room):
    async with await opened(url) as store:
        assert await fill(store, "a", "ann") == 5
    assert await fill(await opened(url), "b", "ann") == 0


async def test_a_session_from_before_the_bound_is_counted_at_its_next_change(opened, empty_redis, small_room):
    store = await opened(empty_redis.url)
    await store.add_session(session("old", "ann"), 60, 100)
    for number in range(4):
        empty_redis.command("HSET", "mcphost:session:old", f"uri:{uri(number)}", "")
    await store.set_subscription("old", uri(0), False)
    assert await fill(store, "new", "ann") == 2
    await asyncio.gather(store.end_session("old"), store.end_session("new"))
    assert empty_redis.command("KEYS", "mcphost:subscri*") == []


def test_a_caller_has_room_for_hundreds_of_sessions_with_a_hundred_short_uris_each():
    held = 500 * subscription_room.weight(f"file:///home/ann/projects/site/notes/{n}.md" for n in range(100))
    assert subscription_room.lack_of_room(held, 5 * held) is None


def test_a_client_is_told_why_and_can_make_room(serve):
    server = serve({"notes": "@plugin.resource('note://n/{name}')\ndef note(name: str) -> str:\n    return name"})
    long = "😀" * 8000
    replies = []
    for client in (server.client("session") for _ in range(2)):
        replies += [client.post("resources/subscribe", {"uri": f"note://n/{n}{long}"}).json() for n in range(33)]
    assert ["result" in each for each in replies] == [True] * 65 + [False]
    assert replies[-1]["error"]["code"] == -32602
    assert "too many subscriptions" in replies[-1]["error"]["message"]
    client.result("resources/unsubscribe", {"uri": f"note://n/0{long}"})
    client.result("resources/subscribe", {"uri": f"note://n/99{long}"})
