"""An unmarked tool that reports progress outlives its timeout, whether or not its client asks for progress."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.server import Server, reply_of

NATIVE = """
import asyncio, time
from mcphost import Context, Plugin
plugin = Plugin()

@plugin.tool
async def work(ctx: Context, seconds: float, then_hang: bool = False) -> str:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        ctx.progress(time.monotonic())
        await asyncio.sleep(0.02)
    if then_hang:
        await asyncio.Event().wait()
    return "done"

@plugin.tool(timeout=0.2)
async def bounded(ctx: Context, seconds: float) -> str:
    return await work(ctx, seconds)
"""
COMMAND = """
import json, sys, time
def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        for step in range(60):
            token = request["params"]["_meta"]["progressToken"]
            say(method="notifications/progress", params={"progressToken": token, "progress": step})
            time.sleep(0.05)
    result = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "command_work", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "done"}]},
    }.get(request["method"], {})
    if "id" in request:
        say(id=request["id"], result=result)
"""
PROLONGED = {"timeout_seconds": 2, "task_seconds": 600}
PLUGINS = {
    "native": PROLONGED,
    "command": PROLONGED | {"command": [sys.executable, "-c", COMMAND]},
    "firm": {"prefix": "firm_", "timeout_seconds": 0.3},
    "capped": {"prefix": "capped_", "timeout_seconds": 2, "task_seconds": 2.5},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    sources = dict.fromkeys(("native", "firm", "capped"), NATIVE)
    with Server(tmp_path_factory.mktemp("long"), sources, {"plugins": PLUGINS}) as running:
        yield running


def test_progress_prolongs_a_call(server):
    calls = [("plain", "work"), ("session", "work"), ("stateless", "work"), ("stateless", "command_work")]
    with ThreadPoolExecutor(len(calls)) as threads:
        texts = threads.map(lambda each: server.client(each[0]).text(each[1], seconds=3), calls)
    assert list(texts) == ["done"] * len(calls)


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("work", {"seconds": 0.1, "then_hang": True}, "timed out 2 s after its last progress"),
        ("capped_work", {"seconds": 600}, "timed out at task_seconds"),
        ("firm_work", {"seconds": 600}, "timed out after 0.3 s"),
        ("bounded", {"seconds": 600}, "timed out after 0.2 s"),
    ],
)
def test_silence_and_chosen_limits_still_end_a_call(server, tool, arguments, cause):
    error = reply_of(server.client().call(tool, **arguments))["error"]
    assert server.wait_for_log("incident", incident=error["data"]["incident"])["exception"] == cause
