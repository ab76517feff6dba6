"""Sessions and notices, on both stores."""

import asyncio
import random

import pytest

from mcphost.store import RefusedError
from mcphost.store.notices import ClientAnswered, SessionEnded
from tests.store.samples import notices_of, open_sessions, session, until

pytestmark = pytest.mark.anyio


async def test_a_session_and_its_changes_survive_a_restart(store, opened, url):
    capabilities = {"elicitation": {}, "list": [], "big": 2**70, "text": "é\0"}
    await store.add_session(session("s", capabilities=capabilities), 60, 10)
    await store.add_session(session("ended"), 60, 10)
    await store.bind_session("s", "alice")
    await store.set_log_level("s", "debug")
    await asyncio.gather(*(store.set_subscription("s", uri, True) for uri in ("a://1", "holder", "a://2")))
    await store.set_subscription("s", "a://2", False)
    await store.end_session("ended")
    await store.close()
    store = await opened(url)
    assert await store.session("ended") is None
    assert await store.session("s") == session(
        "s",
        "alice",
        capabilities=capabilities,
        principal_id="alice",
        log_level="debug",
        subscriptions=frozenset({"a://1", "holder"}),
    )


async def test_only_the_first_principal_gets_a_session(store):
    await store.add_session(session("s"), 60, 10)
    outcomes = await asyncio.gather(*(store.bind_session("s", name) for name in ("alice", "bob", "alice")))
    assert outcomes == [True, False, True]


async def test_nothing_revives_an_unknown_session(store):
    await store.touch_session("s", 60)
    await store.set_log_level("s", "debug")
    await store.set_subscription("s", "a://1", True)
    assert not await store.bind_session("s", "alice")
    assert await store.session("s") is None


async def test_an_idle_session_expires_and_frees_its_place_while_a_touched_one_stays(store, opened, url):
    await store.add_session(session("touched", "a"), 1, 2)
    await store.touch_session("touched", 60)
    await store.add_session(session("idle", "b"), 1, 2)
    await store.close()
    store = await opened(url)
    await until(lambda: store.session("idle"), lambda found: found is None)
    await store.touch_session("idle", 60)
    await store.add_session(session("new", "c"), 60, 2)
    assert await open_sessions(store, "touched", "idle", "new") == ["touched", "new"]


async def test_at_the_cap_the_greediest_holder_loses_its_longest_idle_session(store):
    notices = await notices_of(store)
    for name in "a1", "b1", "b2", "b3":
        await store.add_session(session(name, name[0]), 60, 4)
    await store.touch_session("b1", 60)
    await store.add_session(session("c1", "c"), 60, 4)
    assert await open_sessions(store, "a1", "b1", "b2", "b3", "c1") == ["a1", "b1", "b3", "c1"]
    assert await notices.get() == SessionEnded("b2")


async def test_a_flood_of_addresses_does_not_evict_a_session_in_use(store):
    await store.add_session(session("busy", "alice"), 60, 5)
    for number in range(20):
        await store.add_session(session(f"s{number}", f"10.0.0.{number}"), 60, 5)
        await store.touch_session("busy", 60)
    assert await store.session("busy")


async def test_whatever_happens_the_cap_holds_and_evicts_by_the_rule(store):
    choose, model = random.Random(1), {}  # id to holder, longest idle first
    for step in range(400):
        action = choose.choice(["add", "add", "add", "touch", "bind", "end"]) if model else "add"
        if action == "add":
            most, holder = choose.choice([8, 9]), choose.choice("abcd")
            await store.add_session(session(str(step), holder), 60, most)
            left = await open_sessions(store, *model)
            while len(model) >= most:
                counts = {each: list(model.values()).count(each) for each in model.values()}
                idlest = {each: key for key, each in reversed(model.items()) if counts[each] == max(counts.values())}
                del model[next(key for key in idlest.values() if key not in left)]
            assert left == list(model)
            model[str(step)] = holder
            continue
        key = choose.choice(list(model))
        if action == "end":
            await store.end_session(key)
            del model[key]
            continue
        if action == "bind" and await store.bind_session(key, principal := choose.choice("abe")):
            model[key] = principal
        await store.touch_session(key, 60)
        model[key] = model.pop(key)


@pytest.mark.parametrize("depth, text", [(300, ""), (5000, ""), (1, "x" * 20_000), (1, "\ud800")], ids=range(4))
async def test_outsize_capabilities_are_refused(store, depth, text):
    capabilities = text
    for _ in range(depth):
        capabilities = {"a": capabilities}
    with pytest.raises(RefusedError, match="capabilities"):
        await store.add_session(session("s", capabilities=capabilities), 60, 10)
    assert await store.session("s") is None


async def test_a_host_hears_its_own_notices_once_and_in_order(store):
    notices = await notices_of(store)
    await store.publish(ClientAnswered("first", {"value": [2**70, None]}))
    await store.end_session("s")
    await store.publish(SessionEnded("last"))
    assert [await notices.get() for _ in range(3)] == [
        ClientAnswered("first", {"value": [2**70, None]}),
        SessionEnded("s"),
        SessionEnded("last"),
    ]
