import asyncio
import random
import statistics
import time
from typing import NamedTuple

import msgspec
import pytest

from mcphost.history.call_buffer import CallBuffer
from mcphost.history.periods import PERIODS
from mcphost.history.usage import Usage, UsageStep
from mcphost.protocol.principal import Principal
from mcphost.store import StoreError

pytestmark = pytest.mark.anyio


class Tool(NamedTuple):
    key: str
    plugin: str = "shop"
    kind = type("Kind", (), {"noun": "tool"})


def calls(seconds, tool="order", caller="ann", outcome="ok"):
    return {(Tool(tool), Principal(f"token:{caller}", caller, ()), outcome): sorted(seconds)}


async def test_the_calls_of_all_hosts_are_summed_even_when_they_save_at_once(store, other_store):
    hosts = [Usage(store), Usage(other_store), Usage(store)]
    for _ in range(4):
        for usage in hosts:
            usage.count(calls([0.01] * 5) | calls([0.02], outcome="failed") | calls([0.02], "pay", "bo", "tool_error"))
            usage.count(calls([0.001] * 2, outcome="invalid_arguments") | calls([1], outcome="cancelled"))
        await asyncio.gather(*(usage.save() for usage in hosts))

    for period in PERIODS:
        report = await Usage(other_store).report(period)
        total = report.total
        assert (total.calls, total.failed, total.tool_errors, total.refused) == (120, 12, 12, 24)
        assert sum(step.calls for step in report.steps) == 120
        assert [(each.key, each.calls, each.errors) for each in report.items] == [
            ("shop/order", 108, 36),
            ("shop/pay", 12, 12),
        ]
        assert [(each.key, each.label) for each in report.callers] == [("token:ann", "ann"), ("token:bo", "bo")]


async def test_each_period_shows_only_its_own_time(store):
    usage, now = Usage(store), time.time()
    for ago, count in [(8 * 86400, 1000), (3 * 86400, 100), (5 * 3600, 10), (1200, 1)]:
        usage.count(calls([0.01] * count), now - ago)
    reports = {period: await usage.report(period) for period in PERIODS}

    assert {period: each.total.calls for period, each in reports.items()} == {"hour": 1, "day": 11, "week": 111}
    [busy] = [step for step in reports["hour"].steps if step.calls]
    assert busy.start <= now - 1200 < busy.start + 60
    assert reports["hour"].steps[-1].median_seconds is None


@pytest.mark.parametrize("url", [None])
async def test_latency_is_within_a_tenth_of_the_truth_and_leaves_out_refusals(store):
    draw, usage, seconds = random.Random(1), Usage(store), []
    for minute in range(10):
        seconds += (more := [draw.lognormvariate(minute / 3 - 5, 1) for _ in range(1000)])
        usage.count(calls(more) | calls([0] * 5000, outcome="tool_limited"), time.time() - 60 * minute)
    total = (await usage.report("hour")).total

    assert total.median_seconds == pytest.approx(statistics.median(seconds), rel=0.1)
    assert total.p95_seconds == pytest.approx(statistics.quantiles(seconds, n=20)[-1], rel=0.1)


@pytest.mark.parametrize("url", [None])
async def test_a_crowd_takes_no_more_room_and_a_steady_latecomer_still_ranks(store):
    usage, moment = Usage(store), time.time()
    for number in range(3000):
        usage.count(calls([0.01] * 10, f"{number}\ud800{'é' * 400}", f"{number}\ud800{'é' * 400}"), moment)
    for _ in range(20):
        usage.count(calls([0.01] * 3, "late", "late"), moment)
        await usage.save()
    report = await usage.report("week")

    assert report.total.calls == 30_060
    assert (report.items[0].key, report.callers[0].label) == ("shop/late", "late")
    assert 50 < report.items[0].calls <= 60  # Its first calls may go uncounted, until it is ranked.
    stored = await store.records(UsageStep).list()
    assert len(stored) == len(PERIODS)
    assert all(len(msgspec.json.encode(each)) < 50_000 for each in stored)


async def test_what_a_store_refuses_is_saved_once_when_it_is_back(store, monkeypatch):
    async def refuse(*_):
        raise StoreError("full")

    usage, buffer = Usage(store), CallBuffer()
    usage.follow(buffer)
    with monkeypatch.context() as outage:
        outage.setattr(store._record_table, "swap", refuse)
        for _ in range(3):
            buffer.durations[Tool("order"), None, "ok"].append(0.01)
            assert (await usage.report("hour")).total.calls == 0

    assert [(await usage.report(period)).total.calls for period in PERIODS] == [3, 3, 3]
