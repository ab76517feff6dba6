"""Worker processes: what comes back from them, how they are shared, and that they can be stopped."""

import asyncio
import os
import re

import msgspec
import psutil
import pytest

from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.messages import decode_json
from mcphost.workers import pool
from mcphost.workers.pool import TooCostly, Workers, WorkersBusy
from tests.support.operating import until

pytestmark = pytest.mark.anyio

ENDLESS = re.fullmatch, "(a+)+b", "a" * 100


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def workers():
    yield (workers := Workers())
    workers.close()


async def test_a_refusal_comes_back_whole_and_its_worker_is_used_again(workers):
    first = await workers.run("a", 0, os.getpid)
    with pytest.raises(Refusal, match=r"^Parse error") as raised:
        await workers.run("a", 0, decode_json, b"{")
    assert raised.value.fault is Fault.INVALID_JSON
    assert await workers.run("b", 0, os.getpid) == first != os.getpid()


@pytest.mark.parametrize("size", [3, 3_000_000])
async def test_undecoded_text_reaches_a_worker_whole(workers, size):
    text = msgspec.Raw(memoryview(b'ignored"%b"ignored' % (b"x" * size))[7:-7])
    assert await workers.run("a", size, decode_json, text) == "x" * size


async def test_a_worker_gets_none_of_the_hosts_secrets(workers, monkeypatch):
    monkeypatch.setenv("MCP_TOKEN", "secret")
    assert await workers.run("a", 0, os.getenv, "MCP_TOKEN") is None


async def test_a_job_is_stopped_when_its_processor_time_is_up(workers):
    with pytest.raises(TooCostly, match=r"0\.1 s"):
        await workers.run("a", 0, *ENDLESS, cpu_seconds=0.1)
    assert await workers.run("a", 0, abs, -1) == 1


@pytest.mark.parametrize("size", [0, pool.LARGE_JOB_BYTES])
async def test_a_busy_owner_waits_behind_itself_and_cancelling_stops_its_job(workers, size):
    pid = await workers.run("busy", 0, os.getpid)
    stuck = [asyncio.create_task(workers.run("busy", size, *ENDLESS, cpu_seconds=600)) for _ in range(20)]
    await asyncio.sleep(0)
    assert await workers.run("other", size, abs, -1) == 1
    for task in stuck:
        task.cancel()
    await asyncio.wait(stuck)
    until(lambda: not psutil.pid_exists(pid))


async def test_an_idle_worker_exits(workers, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0)
    pid = await workers.run("a", 0, os.getpid)
    await asyncio.to_thread(until, lambda: not psutil.pid_exists(pid))


async def test_a_job_is_stopped_when_its_memory_is_used_up(workers):
    with pytest.raises(TooCostly, match="100 MiB"):
        await workers.run("a", 0, decode_json, b"[%b1]" % (b"{}," * 3_000_000), memory_bytes=100 * 2**20)
    assert await workers.run("a", 0, abs, -1) == 1


async def test_a_small_job_that_needs_much_memory_gets_it_but_only_one_job_at_a_time_does(workers):
    hungry = re.fullmatch, "(?:(a)|b)*c", "a" * 700_000  # It remembers each repetition, in about 70 MB.
    assert await workers.run("a", 0, *hungry, memory_bytes=150 * 2**20) is None
    stuck = asyncio.create_task(workers.run("busy", pool.LARGE_JOB_BYTES + 1, *ENDLESS, cpu_seconds=600))
    await asyncio.sleep(0)
    with pytest.raises(WorkersBusy):
        await workers.run("a", 0, *hungry, cpu_seconds=0.5, memory_bytes=150 * 2**20)
    assert await workers.run("a", 0, abs, -1) == 1
    stuck.cancel()
    await asyncio.wait([stuck])


@pytest.mark.parametrize("owner", ["busy", "other"])
async def test_waiting_for_a_worker_has_a_deadline(workers, owner):
    large = pool.LARGE_JOB_BYTES + 1
    stuck = asyncio.create_task(workers.run("busy", large, *ENDLESS, cpu_seconds=600))
    await asyncio.sleep(0)
    with pytest.raises(WorkersBusy, match="waited too long"):
        await workers.run(owner, large, abs, -1, cpu_seconds=0.01)
    stuck.cancel()
    await asyncio.wait([stuck])
    assert await workers.run(owner, large, abs, -1) == 1
