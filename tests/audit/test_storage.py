"""Searching, merging, trimming and copying, on both stores."""

import asyncio
import random
import time

import pytest
from msgspec import structs

from mcphost.audit import HOST, Actor, AuditFilter, AuditRecord, AuditTrail, open_trail, upkeep
from mcphost.audit.blocks import pack, read_headers
from mcphost.audit.copying import dump_blocks, load_blocks
from mcphost.audit.lanes import Lane
from mcphost.audit.search import find_page
from mcphost.store import StoreError
from tests.support.audit import everything_in, trail_config

pytestmark = pytest.mark.anyio

DAY = 86_400
SMALLEST = 16 * 2**20
REPEATABLE = ("call", "task.started", "approval.requested", "approval.withdrawn", "access_token.issued")
VALUES = {
    "caller": ["token:1", "token:2", "person:3", None],
    "caller_name": ["ada", "token:1", "é\n.*", None],
    "plugin": ["git", "sql", None],
    "subject": [*(f"tool{n}" for n in range(30)), None],
    "outcome": ["ok"] * 50 + ["failed"],
    "action": ["call"] * 20 + ["token.created", "token.revoked"],
}


def random_records(draw, count, since=None):
    """Many share their time with another."""
    since = since or (time.time() // DAY - 1) * DAY
    return [
        AuditRecord(
            time=since + draw.randrange(5000) / 10,
            host="h",
            request_id=draw.randbytes(8).hex(),
            **{name: draw.choice(values) for name, values in VALUES.items()},
        )
        for _ in range(count)
    ]


async def store_at_random(trail, draw, sizes):
    records = []
    for size in sizes:
        records += (batch := random_records(draw, size))
        await trail.table.replace([], pack(Lane.CALLS, batch))
    return records


def ids_of(records):
    return sorted(each.request_id for each in records)


def is_wanted(record, wanted):
    checks = {
        "since": lambda since: record.time >= since,
        "until": lambda until: record.time < until,
        "caller": lambda who: who in (record.caller, record.caller_name),
        "caller_id": lambda who: who == record.caller,
        "action": lambda action: f"{record.action}.".startswith(f"{action}."),
    }
    return all(
        checks[name](value) if name in checks else getattr(record, name) == value for name, value in wanted.items()
    )


async def test_pages_hold_just_what_matches_once_and_newest_first(tmp_path, url):
    draw = random.Random(1)
    async with open_trail(trail_config(tmp_path, url)) as trail:
        records = await store_at_random(trail, draw, [5000, 300, *[7] * 20, 1])
        times = [each.time for each in records]
        choices = {name: [*filter(None, dict.fromkeys(values)), "absent"] for name, values in VALUES.items()}
        choices["caller"] += choices.pop("caller_name")
        choices |= {"caller_id": choices["caller"], "since": times, "until": times}
        choices["action"].append("token")
        for _ in range(60):
            wanted = {name: draw.choice(choices[name]) for name in draw.sample(sorted(choices), draw.randrange(4))}
            expected = [each for each in records if is_wanted(each, wanted)]
            found, asked = [], AuditFilter(**wanted)
            while asked:
                page = await trail.page(asked, len(expected) // 3 + 1)
                found += page.records
                asked = page.next_until and structs.replace(asked, until=page.next_until)
            assert ids_of(found) == ids_of(expected), wanted
            assert [each.time for each in found] == sorted((each.time for each in found), reverse=True)


async def test_a_rare_value_is_found_without_reading_the_other_records(tmp_path, url, monkeypatch):
    async with open_trail(trail_config(tmp_path, url)) as trail:
        await store_at_random(trail, random.Random(2), [4000] * 3)
        trail.record("call", Actor("token:9", "rare"), "seldom", "odd", plugin="lone")
        await trail.flush()
        parts, chunks_read = trail.table.parts, []

        async def counting(wanted):
            chunks_read.extend(number for _, number in wanted if number < 16)
            return await parts(wanted)

        monkeypatch.setattr(trail.table, "parts", counting)
        for wanted in ({"caller": "rare"}, {"subject": "seldom"}, {"outcome": "odd"}, {"plugin": "lone"}):
            assert len(await everything_in(trail, **wanted)) == 1
        assert await everything_in(trail, caller="ada", subject="seldom") == []
        assert len(chunks_read) == 4


async def merge_all(table):
    while await upkeep.merge_some(table):
        pass


async def test_hosts_merge_at_once_and_neither_a_search_nor_a_backup_loses_or_doubles_a_record(tmp_path, url):
    config, copy = trail_config(tmp_path / "state", url), trail_config(tmp_path / "copy")

    async def dump():
        return [data async for data in dump_blocks(config)]

    async with open_trail(config) as first, open_trail(config) as second:
        records = await store_at_random(first, random.Random(3), [3000, *[5] * 300])
        page, dumped, *_ = await asyncio.gather(
            find_page(first.table, AuditFilter(), 10_000), dump(), merge_all(first.table), merge_all(second.table)
        )
        assert len(await read_headers(first.table)) < upkeep.WORTH_MERGING
        assert ids_of(page.records) == ids_of(await everything_in(second)) == ids_of(records)
    await load_blocks(copy, dumped)
    async with open_trail(copy) as trail:
        assert ids_of(await everything_in(trail)) == ids_of(records)


async def test_restoring_adds_only_what_is_lacking_even_after_a_merge(tmp_path, url):
    source, target, draw = trail_config(tmp_path / "source"), trail_config(tmp_path / "target", url), random.Random(4)
    async with open_trail(source) as trail:
        records = await store_at_random(trail, draw, [5] * 4)
        await load_blocks(target, [data async for data in dump_blocks(source)])
        records += await store_at_random(trail, draw, [5] * 4)
        await merge_all(trail.table)
    dumped = [data async for data in dump_blocks(source)]
    for _ in range(2):
        await load_blocks(target, dumped)
    async with open_trail(target) as trail:
        assert ids_of(await everything_in(trail)) == ids_of(records)
    with pytest.raises(StoreError, match="damaged"):
        await load_blocks(target, [dumped[0][:-9]])


async def test_records_past_their_days_are_dropped(tmp_path, url):
    config, draw = trail_config(tmp_path, url, days=3), random.Random(5)
    old, recent = (random_records(draw, 10, time.time() - days * DAY) for days in (3.1, 2.9))
    async with open_trail(config) as trail:
        await trail.table.replace([], pack(Lane.CHANGES, old) + pack(Lane.CALLS, recent))
        await upkeep.trim(trail.table, config.audit)
        assert ids_of(await everything_in(trail)) == ids_of(recent)


@pytest.mark.parametrize("who", [Actor.stranger("192.0.2.1"), Actor("token:1")], ids=["stranger", "caller"])
async def test_a_flood_keeps_to_the_bytes_and_pushes_out_only_its_own_kind(tmp_path, url, who, request):
    config, draw = trail_config(tmp_path, url, max_bytes=SMALLEST), random.Random(6)
    precious = {"token.created", "sign_in.client", "approval.approved"} | (set() if who.id else {"call"})
    async with AuditTrail(config, pytest.fail).kept() as trail:
        for each in precious:
            trail.record(each, Actor("person:1"), "precious")
        for number in range(2200):  # These outcomes differ, so none is folded, and the details do not compress.
            trail.record(REPEATABLE[number % 5], who, "flood", str(number), {"text": draw.randbytes(8000).hex()})
            if number % 200 == 199:
                assert await trail.flush()
                assert sum(each.stat().st_size for each in tmp_path.iterdir()) <= SMALLEST
        assert {each.action for each in await everything_in(trail, subject="precious")} == precious
        kept = [int(each.outcome) for each in await everything_in(trail, subject="flood")]
        assert kept == list(range(2200 - len(kept), 2200)) and len(kept) < 2200
        if url:
            redis = request.getfixturevalue("empty_redis")
            assert (
                sum(redis.command("MEMORY USAGE", key, "SAMPLES", 0) for key in redis.command("KEYS", "*")) < SMALLEST
            )


@pytest.mark.parametrize(
    ("in_a_write", "writes", "argument_bytes"), [(100, 24, 8000), (1, 1300, 8000), (5000, 60, 0)], ids=str
)
async def test_a_busy_caller_pushes_out_only_its_own_calls(tmp_path, in_a_write, writes, argument_bytes):
    draw = random.Random(9)

    def call(caller):
        made = trail.event("call", Actor(caller, client=draw.randbytes(25).hex()), "tool", "ok", None)
        made.request_id = draw.randbytes(8).hex()
        made.arguments = draw.randbytes(argument_bytes).hex() if caller == "busy" else None
        trail.add(made)
        return made

    async with open_trail(trail_config(tmp_path, max_bytes=SMALLEST)) as trail:
        others, busy = [], []
        for number in range(writes):
            others.append(call(f"quiet{number % 5}"))
            busy += [call("busy") for _ in range(in_a_write)]
            await trail._flush(with_upkeep=True)
        for _ in range(2):
            await trail._trim()
        found = [each for number in range(5) for each in await everything_in(trail, caller=f"quiet{number}")]
        assert ids_of(found) == ids_of(others)
        assert (await trail.page(AuditFilter(caller="busy"), 1)).records[0] == busy[-1]
        assert 8 * 2**20 < sum(each.size for each in await read_headers(trail.table)) < 0.75 * SMALLEST
        [gap] = await everything_in(trail, action="gap")
        assert (gap.outcome, gap.subject) == ("crowded_out", "busy")


async def test_long_arguments_that_compress_well_make_blocks_that_are_quick_to_read_and_stay_merged(tmp_path):
    records = random_records(random.Random(8), 600)
    for each in records:
        each.arguments = "x" * 2**14
    async with open_trail(trail_config(tmp_path)) as trail:
        await trail.table.replace([], pack(Lane.CALLS, records))
        assert max(each.count for each in await read_headers(trail.table)) * 2**14 <= 4 * 2**20
        assert not await upkeep.merge_some(trail.table)


async def test_a_flood_of_refusals_is_counted_in_a_few_records(tmp_path):
    async with open_trail(trail_config(tmp_path)) as trail:
        for number in range(5000):
            trail.record("sign_in.refused", Actor.stranger(f"10.0.0.{number % 200}"), "same", "invalid_client")
        *first, rest = await everything_in(trail)
    assert [each.address for each in first] == [f"10.0.0.{number}" for number in range(20)]
    assert (rest.count, rest.address, rest.subject) == (4980, None, "same")


async def test_odd_values_cost_no_record(tmp_path):
    async with open_trail(trail_config(tmp_path)) as trail:
        trail.record("a.odd", Actor("id", "lone \ud800"), "x" * 10_000, details={"text": "\udfff"})
        trail.record("a.large", HOST, details={"number": 2**80})
        trail.record("a.long", HOST, details={"text": "y" * 10**6})
        odd, large, long = await everything_in(trail)
    assert odd.caller_name == "lone ?" and len(odd.subject) < 600
    assert str(2**80) in large.details["text"] and len(long.details["text"]) < 20_000


async def test_a_write_that_is_repeated_after_a_timeout_is_stored_once(tmp_path, url, monkeypatch):
    async with open_trail(trail_config(tmp_path, url)) as trail:
        append = trail.table.append

        async def unconfirmed(*arguments):
            await append(*arguments)
            raise StoreError("timed out")

        trail.record("token.created", HOST)
        with monkeypatch.context() as patch:
            patch.setattr(trail.table, "append", unconfirmed)
            assert not await trail.flush()
        assert await trail.flush()
        assert [each.action for each in await everything_in(trail)] == ["token.created", "gap"]


async def test_records_beyond_what_can_wait_for_a_write_are_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr("mcphost.audit.trail.MAX_WAITING", 10)
    async with open_trail(trail_config(tmp_path)) as trail:
        for action in ["call"] * 13 + ["token.created"]:
            trail.record(action, HOST)
    async with open_trail(trail_config(tmp_path)) as trail:
        *kept, gap = await everything_in(trail)
    assert [each.action for each in kept] == ["call"] * 10 + ["token.created"]
    assert (gap.outcome, gap.details["lost"]) == ("overflow", 3)


async def test_a_host_on_another_machine_is_taken_for_dead_only_after_rounds_of_silence(tmp_path, url, monkeypatch):
    config = trail_config(tmp_path, url)
    async with open_trail(config) as watcher:
        monkeypatch.setattr("mcphost.audit.writer._pid_space", lambda: "elsewhere")
        async with open_trail(config) as other:
            for _ in range(3):
                other.record("call", HOST)
                await other.flush()
                for _ in range(3):
                    await watcher.look_for_gaps()
            assert await everything_in(watcher, action="gap") == []
            await watcher.look_for_gaps()
            assert [each.outcome for each in await everything_in(watcher, action="gap")] == ["unclean_stop"]


async def test_a_long_outage_gives_up_calls_before_changes_and_says_how_many(tmp_path, empty_redis):
    draw = random.Random(7)
    async with open_trail(trail_config(tmp_path, empty_redis.url)) as trail:
        empty_redis.kill()
        for _ in range(2200):
            trail.record("call", HOST, details={"text": draw.randbytes(8000).hex()})
        trail.record("token.revoked", HOST)
        assert not await trail.flush()
        empty_redis.start()
        while not await trail.flush():
            await asyncio.sleep(0.05)
        [gap], calls = await everything_in(trail, action="gap"), await everything_in(trail, action="call")
        assert len(await everything_in(trail, action="token")) == 1
    assert gap.outcome == "store_outage" and 0 < gap.details["lost"] == 2200 - len(calls)
