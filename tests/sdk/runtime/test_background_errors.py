"""An exception in a plugin's background work is an incident, unless the plugin deals with it."""

import pytest

from tests.support.server import Server
from tests.support.supervision import containing

PLUGIN = """
import asyncio, contextlib, os, threading

kept = []

def fail(text):
    raise ValueError(text)

async def fail_soon(text):
    fail(text)

early = threading.Thread(target=fail, args=["at import"])
early.start()
early.join()

@plugin.lifespan
async def life():
    kept.append(asyncio.create_task(fail_soon("in the lifespan")))
    yield

@plugin.tool
async def start(kind: str) -> int:
    match kind:
        case "kept task":
            kept.append(asyncio.create_task(fail_soon(kind)))
        case "dropped task" | "last":
            asyncio.create_task(fail_soon(kind))
        case "callback":
            asyncio.get_running_loop().call_soon(fail, kind)
        case "thread":
            threading.Thread(target=fail, args=[kind]).start()
    return os.getpid()

@plugin.tool
async def deal_with_failures():
    async def await_late():
        task = asyncio.create_task(fail_soon("handled"))
        await asyncio.sleep(1.2)
        await task

    await asyncio.gather(fail_soon("handled"), await_late(), return_exceptions=True)
    with contextlib.suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail_soon("handled"))
    kept.append(asyncio.create_task(fail_soon("handled")))
    kept[-1].add_done_callback(lambda task: task.exception())
    asyncio.create_task(asyncio.sleep(60)).cancel()

@plugin.tool
async def fail_often():
    for _ in range(500):
        asyncio.get_running_loop().call_soon(fail, "often")
    await asyncio.sleep(0)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("background"), {"app": PLUGIN}) as running:
        yield running


def incidents(server, text):
    return [record for record in server.log if record["event"] == "incident" and text in record["exception"]]


def test_each_kind_of_background_failure_is_one_incident_with_its_traceback(server):
    kinds = ["kept task", "dropped task", "callback", "thread"]
    [pid] = {server.client().text("start", kind=kind) for kind in kinds}
    for text in ["at import", "in the lifespan", *kinds]:
        record = server.wait_for_log("incident", plugin="app", exception=containing(f"ValueError: {text}"))
        assert "in fail\n" in record["traceback"]
    assert server.client().text("start", kind="nothing") == pid
    assert len(incidents(server, "ValueError")) == 6


def test_a_failure_that_is_awaited_or_handled_is_no_incident(server):
    assert server.client().call("deal_with_failures").status_code == 200
    server.client().text("start", kind="last")
    server.wait_for_log("incident", exception=containing("ValueError: last"))
    assert not incidents(server, "handled") + incidents(server, "Cancelled")


def test_a_stream_of_failures_does_not_flood_the_log(server):
    since = len(server.log)
    server.client().call("fail_often")
    server.wait_for_log("call", since=since, item="fail_often")
    assert 1 < len(incidents(server, "often")) < 50
