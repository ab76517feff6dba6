"""Rate windows: on both stores, then in memory with a clock of our own."""

import asyncio
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.store.sqlite.windows import RateWindows


@pytest.mark.anyio
@pytest.mark.parametrize("limit", [1, 100, 1500])
async def test_exactly_the_limit_is_admitted(store, limit):
    waits = []
    for _ in range(4):
        waits += await asyncio.gather(*(store.admit([("key", limit)]) for _ in range(500)))
    assert waits.count(0) == limit
    assert all(0 < wait <= 60.001 for wait in waits[limit:])
    assert await store.admit([("other", limit)]) == await store.admit([]) == 0


@pytest.mark.anyio
async def test_a_refused_request_counts_in_no_window(store):
    both = [("requests", 3), ("tools", 1)]
    assert [not await store.admit(both) for _ in range(5)] == [True, False, False, False, False]
    assert [not await store.admit(both[:1]) for _ in range(3)] == [True, True, False]


@pytest.mark.anyio
async def test_under_a_lowered_limit_the_wait_is_for_enough_hits_to_leave(store):
    await store.admit([("key", 5)])
    await asyncio.sleep(0.01)  # so that the two leave at different times
    await store.admit([("key", 5)])
    for_oldest = await store.admit([("key", 2)])
    await store.admit([("key", 5)])
    assert await store.admit([("key", 3)]) <= for_oldest
    for_newest = await store.admit([("key", 1)])
    assert await store.admit([("key", 3)]) < for_newest - 0.005


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 35), st.dictionaries(st.sampled_from("ab"), st.integers(1, 4))), max_size=40))
def test_windows_agree_with_a_list_of_every_hit(requests):
    windows, hits, now = RateWindows(), {"a": [], "b": []}, 0
    for pause, limits in requests:
        now += pause
        full = [hits[key][-limit] + 60 - now for key, limit in limits.items() if len(hits[key]) >= limit]
        expected = max([0, *full])
        assert windows.admit(list(limits.items()), now) == expected
        for key in () if expected else limits:
            hits[key].append(now)
        if pause % 2:
            windows.drop_idle(now)


def test_a_huge_limit_takes_little_memory_and_still_rolls():
    windows = RateWindows()
    tracemalloc.start()
    admitted = sum(not windows.admit([("key", 90_000)], hit / 2000) for hit in range(100_000))
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert admitted == 90_000
    assert size < 200_000
    assert 19_980 <= sum(not windows.admit([("key", 90_000)], 70) for _ in range(21_000)) <= 20_001


@pytest.mark.parametrize("limit", [1, 5])
def test_a_flood_of_keys_neither_frees_a_limited_key_nor_locks_out_a_new_one(limit):
    windows = RateWindows(most_keys=100)
    for _ in range(limit):
        windows.admit([("limited", limit)], 0)
    assert not any(windows.admit([(f"flood {number}", limit)], 1) for number in range(5000))
    assert len(windows) <= 100
    assert windows.admit([("limited", limit)], 2) == 58
    assert [windows.admit([("new", limit)], 2) for _ in range(limit + 1)] == [0] * limit + [60]
    windows.drop_idle(62)
    assert len(windows) == 0
