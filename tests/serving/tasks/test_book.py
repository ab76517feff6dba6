"""Two hosts' books on one real store, racing each other, under a clock that the test moves."""

import asyncio
import time

import pytest

from mcphost.audit import Actor
from mcphost.config.tasks import TasksConfig
from mcphost.protocol.errors import Refusal
from mcphost.protocol.item_facts import ItemFacts
from mcphost.serving.tasks.book import LOST, TaskBook, new_task_id
from mcphost.serving.tasks.records import Ending, StoredTask, TaskLease
from tests.store.conftest import anyio_backend, empty_redis, opened, shared_redis, url  # noqa: F401

pytestmark = pytest.mark.anyio
DAY = 86_400
CANCELLED = Ending("cancelled")


@pytest.fixture
def books(opened, url):  # noqa: F811
    async def with_limits(**limits):
        config = TasksConfig(lease_seconds=600, **limits)
        return [TaskBook(await opened(url, serving=False), config) for _ in range(2)]

    return with_limits


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return skip


async def add(book, caller="ann"):
    key, now = new_task_id(), time.time()
    names = {"caller_name": caller, "plugin": "p", "tool": "t", "facts": ItemFacts(("p",)), "request_id": "r"}
    task = StoredTask(key=key, owner=caller, expires=book.expiry(), created=now, updated=now, **names)
    await book.add(task, TaskLease(key=key, owner=caller, expires=now + 600), Actor(caller))
    return task


async def admitted(attempts):
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    assert {type(each) for each in outcomes} <= {StoredTask, Ending, Refusal}, outcomes
    return [each for each in outcomes if not isinstance(each, Refusal)]


async def test_racing_ends_leave_one(books):
    first, second = await books()
    for _ in range(10):
        task = await add(first)
        done = await first.keep_result(task, b"{}")
        ended = await asyncio.gather(first.end(task.key, done), second.end(task.key, CANCELLED))
        assert ended[0] == ended[1] == await second.end(task.key, LOST)


async def test_a_task_without_a_lease_is_lost_unless_it_runs_here(books, skip_ahead):
    first, second = await books()
    task = await add(first)
    first.running_here = {task.key}
    assert (await second.get(task.key)).status == "working"
    skip_ahead(601)
    assert (await first.get(task.key)).status == "working"
    [lost] = await second.list()
    assert lost.message.startswith(LOST.message)
    assert await first.end(task.key, await first.keep_result(task, b"{}")) == lost


async def test_a_task_that_is_said_not_to_have_run_can_no_longer_begin(books):
    first, second = await books()
    for order in (1, -1) * 5:
        key = (await add(first)).key
        racers = [first.review(key, may_begin=True), second.end(key, LOST)]
        reviewed, ended = (await asyncio.gather(*racers[::order]))[::order]
        assert ("has not run" if reviewed.ending else "may have run") in ended.message


async def test_racing_hosts_keep_a_caller_within_its_running_tasks(books):
    both = await books(max_running_per_caller=4)
    running = await admitted(add(book) for book in both * 8)
    running += await admitted(add(both[0]) for _ in range(2))  # Two that race for the last place may both be refused.
    assert len(running) == 4
    await both[1].end(running[0].key, CANCELLED)
    assert len(await admitted(add(both[0]) for _ in range(2))) == 1


async def test_racing_hosts_keep_to_the_numbers_for_a_caller_and_for_all(books):
    both = await books(max_per_caller=5, max_total=16)
    assert len(await admitted(add(book) for book in both * 8)) == 5
    assert len(await admitted(add(book, f"caller {number}") for number, book in enumerate(both * 10))) == 11


async def test_racing_hosts_keep_to_the_sizes_and_one_caller_leaves_room(books):
    both = await books(max_bytes_per_caller=100_000, max_total_bytes=20_000)
    own, other = await add(both[0]), await add(both[0], "bob")
    assert 5 <= len(await admitted(book.keep_result(own, b"1" * 2000) for book in both * 8)) <= 6
    assert (await both[1].keep_result(other, b"1" * 2000)).parts == 1


async def test_an_ended_task_expires_and_frees_its_room_but_a_running_one_stays(books, skip_ahead):
    book, _ = await books(max_per_caller=2)
    running, ended = await add(book), await add(book)
    book.running_here = {running.key}
    await book.end(ended.key, ending := await book.keep_result(ended, b"1" * 2000))
    skip_ahead(0.9 * DAY)
    await book.review(running.key)
    assert bytes(await book.result(ended.key, ending)) == b"1" * 2000
    with pytest.raises(Refusal, match="max_per_caller is 2"):
        await add(book)
    skip_ahead(0.2 * DAY)
    assert [task.key for task in await book.list()] == [running.key]
    assert await book.result(ended.key, ending) is None
    await add(book)
