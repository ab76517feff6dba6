"""A busy caller waits behind itself, and no handler is blamed for the wait."""

import contextlib
import json
import sys
from concurrent.futures import as_completed
from http.client import HTTPConnection

import pytest

from tests.support.operating import until
from tests.support.server import WAIT_SECONDS, Server
from tests.support.supervision import FAULTY, HOLDING, SLOW_TO_RESTART, in_background, release

TENANTS = {name: f"token-of-tenant-{name}-0123456789" for name in "ABCD"}
TOKENS = {"auth": {"token_env": list(TENANTS)}}

BUSY = (
    HOLDING
    + """
import threading, time

gates, inside, lock = {}, [], threading.Lock()

def enter(gate):
    with lock:
        inside.append(gate)
        print(gate, inside.count(gate))

@plugin.tool
async def hold_async(gate: str) -> int:
    event = gates.setdefault(gate, asyncio.Event())
    enter(gate)
    await event.wait()
    return os.getpid()

@plugin.tool
def hold_sync(gate: str) -> int:
    event = gates.setdefault(gate, threading.Event())
    enter(gate)
    event.wait()
    return os.getpid()

@plugin.tool
async def count(gate: str) -> int:
    return inside.count(gate)

@plugin.tool
async def open_gate(gate: str):
    gates[gate].set()

@plugin.tool
def sync_pid() -> int:
    return os.getpid()

@plugin.tool(timeout=0.3)
def impatient():
    inside.append("impatient")

@plugin.tool(timeout=5)
def takes_most_of_its_time() -> int:
    time.sleep(2.7)
    return os.getpid()
"""
)

# It lists one tool, and answers only the calls that do not say `hold`.
COMMAND = """
import json, sys
for request in map(json.loads, sys.stdin):
    params = request.get("params", {})
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "outside", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "served"}]},
    }
    if params.get("arguments", {}).get("hold"):
        print("holding", file=sys.stderr, flush=True)
    elif "id" in request:
        found = results.get(request["method"])
        reply = {"result": found} if found else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plugins = {"outside": {"command": [sys.executable, "-c", COMMAND], "max_pending": 2}}
    with Server(tmp_path_factory.mktemp("shares"), {"busy": BUSY}, TOKENS | {"plugins": plugins}, TENANTS) as running:
        yield running
    assert not [record for record in running.log if record["event"] == "incident"]


def tenant(server, name):
    return server.client(token=TENANTS[name])


@contextlib.contextmanager
def sending(server, name, times, tool, **arguments):
    """Yields a function that reads the status and body of each of these calls. It needs no thread for each."""
    request = tenant(server, name).prepare("tools/call", {"name": tool, "arguments": arguments})
    headers = request["headers"] | {"Content-Type": "application/json"}
    with contextlib.ExitStack() as stack:
        connections = [HTTPConnection("127.0.0.1", server.port, timeout=WAIT_SECONDS) for _ in range(times)]
        for each in connections:
            stack.callback(each.close)
            each.request("POST", "/_mcp", json.dumps(request["json"]), headers)
        yield lambda: [(reply.status, json.load(reply)) for reply in (each.getresponse() for each in connections)]


def texts(replies):
    assert {status for status, _ in replies} == {200}, replies
    return {body["result"]["content"][0]["text"] for _, body in replies}


def wait_until_inside(server, gate, calls):
    server.wait_for_log("plugin_output", line=f"{gate} {calls}")


def test_callers_who_fill_a_plugin_with_calls_leave_room_for_another(server):
    newcomer = tenant(server, "D")
    pid = newcomer.text("pid")
    with sending(server, "A", 256, "hold_async", gate="first") as first:
        wait_until_inside(server, "first", 256)
        assert tenant(server, "A").call("pid").status_code == 503
        with sending(server, "B", 52, "hold_async", gate="second") as second:
            wait_until_inside(server, "second", 52)
            assert tenant(server, "B").call("pid").status_code == 503
            assert newcomer.text("pid") == pid
            for gate in ("first", "second"):
                newcomer.call("open_gate", gate=gate)
            assert texts(first() + second()) == {pid}


def test_callers_who_fill_the_threads_leave_one_for_another(server):
    newcomer = tenant(server, "D")
    pid = newcomer.text("pid")
    with contextlib.ExitStack() as stack:
        replies = []
        for name, threads in {"A": 40, "B": 8, "C": 7}.items():
            replies.append(stack.enter_context(sending(server, name, 45, "hold_sync", gate=name)))
            wait_until_inside(server, name, threads)
        assert newcomer.text("sync_pid") == pid
        for name in "ABC":
            newcomer.call("open_gate", gate=name)
        assert texts([reply for read in replies for reply in read()]) == {pid}


def test_a_call_that_waits_too_long_for_a_thread_is_refused_and_never_runs(server):
    busy = tenant(server, "A")
    with sending(server, "A", 40, "hold_sync", gate="long") as held:
        wait_until_inside(server, "long", 40)
        refused = busy.call("impatient")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert "overloaded" in refused.json()["error"]["message"]
        busy.call("open_gate", gate="long")
        assert texts(held()) == {busy.text("sync_pid")}
    assert busy.text("count", gate="impatient") == "0"


def test_a_timeout_runs_from_when_the_handler_starts(server):
    with sending(server, "A", 41, "takes_most_of_its_time") as replies:
        assert texts(replies()) == {tenant(server, "A").text("pid")}


def test_the_calls_of_a_command_plugin_are_shared_too(server):
    with sending(server, "A", 2, "outside", hold=True):
        until(lambda: sum(record.get("line") == "holding" for record in server.log) == 2)
        assert tenant(server, "A").call("outside").status_code == 503
        assert tenant(server, "B").text("outside") == "served"


def test_the_queue_for_a_restarting_process_is_shared(serve):
    config = TOKENS | {"plugins": {"faulty": {"max_pending": 1}}}
    server = serve({"faulty": FAULTY + SLOW_TO_RESTART}, config, env=TENANTS)
    tenant(server, "A").call("exit")
    queued = []
    for name in "AB":
        calls = {in_background(tenant(server, name).call, "pid") for _ in range(2)}
        refused = next(as_completed(calls))
        assert refused.result().status_code == 503
        queued += calls - {refused}
    release(server, "faulty", "go")
    assert [call.result().status_code for call in queued] == [200, 200]
