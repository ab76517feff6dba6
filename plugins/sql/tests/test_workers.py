import asyncio
import sqlite3
from contextlib import closing

import psutil
import pytest
from mcphost_sql import workers
from mcphost_sql.worker.job import Job

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


class Pool(workers.Workers):
    def __init__(self, path):
        super().__init__()
        self.path = str(path)

    async def rows(self, query):
        return (await self.run(Job("sqlite", self.path, query, [], 10, 1000, 50)))["table"]["rows"]

    async def warm(self):
        """The process of the worker that takes the next query."""
        assert await self.rows("SELECT 1") == [[1]]
        [worker] = self._idle
        return psutil.Process(worker.process.pid)

    async def busy(self):
        """A worker, its endless query, and the process of that."""
        worker = await self.warm()
        query = asyncio.create_task(self.rows(ENDLESS))
        [child] = await until(worker.children)
        return worker, query, child


async def until(condition):
    async with asyncio.timeout(40):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


@pytest.fixture
def with_pool(tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as connection:
        connection.execute("CREATE TABLE t (x)")

    async def run(test):
        await test(pool := Pool(tmp_path / "app.db"))
        while worker := pool._take_idle():
            await worker.stop()

    return lambda test: asyncio.run(run(test))


def test_a_worker_is_used_again_and_keeps_nothing_of_a_query(with_pool):
    async def test(pool):
        worker = await pool.warm()
        assert await pool.warm() == worker
        assert not worker.children()
        assert pool.path not in [each.path for each in worker.open_files()]
        assert await pool.rows("SELECT hex(randomblob(16))") != await pool.rows("SELECT hex(randomblob(16))")

    with_pool(test)


def test_queries_at_once_each_get_their_own_answer(with_pool):
    async def test(pool):
        assert await asyncio.gather(*(pool.rows(f"SELECT {n}") for n in range(40))) == [[[n]] for n in range(40)]

    with_pool(test)


def test_cancelling_a_query_kills_its_process(with_pool):
    async def test(pool):
        worker, query, child = await pool.busy()
        query.cancel()
        await asyncio.wait([query])
        assert not child.is_running()
        assert await pool.warm() != worker

    with_pool(test)


def test_a_query_whose_process_dies_fails_alone(with_pool):
    async def test(pool):
        _, query, child = await pool.busy()
        child.kill()
        with pytest.raises(RuntimeError, match="status 9"):
            await query
        assert await pool.rows("SELECT 2") == [[2]]

    with_pool(test)


def test_an_idle_worker_stops(with_pool, monkeypatch):
    async def test(pool):
        monkeypatch.setattr(workers, "_IDLE_SECONDS", 0)
        await pool.warm()
        [worker] = pool._idle
        assert await asyncio.wait_for(worker.process.wait(), 40) == 0
        assert not pool._idle

    with_pool(test)
