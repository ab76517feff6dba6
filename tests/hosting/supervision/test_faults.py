"""A plugin's fault fails its own calls and nothing else."""

import contextlib
import itertools
import os
import signal

import psutil
import pytest

from tests.support.operating import until
from tests.support.server import Server, merged
from tests.support.supervision import (
    FAULTS,
    FAULTY,
    FAULTY_CONFIG,
    HEALTHY,
    containing,
    hold,
    in_background,
    is_gone,
    release,
    steady_load,
    text_of,
)

MORE = """
import json, subprocess, sys, threading

@plugin.tool(timeout=0.2)
async def overrun():
    await asyncio.sleep(600)

@plugin.tool
async def block_until_released(ctx: Context) -> int:
    while not (ctx.data_dir / "unblock").exists():
        time.sleep(0.01)
    return os.getpid()

@plugin.tool
def spin_until_released(ctx: Context) -> int:
    print("spinning")
    while not (ctx.data_dir / "unspin").exists():
        sum(number * number for number in range(100_000))
    return os.getpid()

@plugin.tool
def large(size: int) -> str:
    return "x" * size

@plugin.tool
async def endless_reply():
    write_to_channel(b'{"jsonrpc":"2.0","id":%d,"result":"' % max(runner()._tasks))
    while True:
        write_to_channel(b"x" * 2**20)

def runner():
    return plugin.notify.__self__

@plugin.tool
def child_eats_memory():
    subprocess.run([sys.executable, "-c", "import time; kept = b'x' * 300_000_000; time.sleep(600)"])

@plugin.tool
def chatter(lines: int, width: int, then_exit: bool = False) -> int:
    for number in range(lines):
        print(f"{number:>{width}}")
    if then_exit:
        print("last words", file=sys.stderr)
        os._exit(1)
    return os.getpid()

@plugin.tool
def use_standard_streams() -> str:
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "result": {}}))
    os.write(2, b"raw \\xff bytes\\n")
    subprocess.run("echo from a child > /dev/stderr", shell=True, check=True)
    return repr([subprocess.run(["cat"], stdout=subprocess.PIPE).stdout, sys.stdin.read()])
"""


def faulty_server(folder):
    config = merged(FAULTY_CONFIG, {"server": {"max_result_bytes": 2**20}})
    return Server(folder, {"faulty": FAULTY + MORE, "healthy": HEALTHY}, config)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with faulty_server(tmp_path_factory.mktemp("faults")) as running:
        yield running


def provoke(server, tool, cause):
    """Checks the caller's answer, the log, and that the process is replaced."""
    client, since = server.client(), len(server.log)
    before = client.text("pid")
    response = client.call(tool)
    assert response.status_code == 500, response.text
    error = response.json()["error"]
    incident = error["data"]["incident"]
    logged = server.wait_for_log("incident", since=since, incident=incident, plugin="faulty", item=tool)
    what = "The call timed out" if logged["exception"].startswith("timed out") else "Internal error"
    assert error["message"] == f"{what} (incident {incident})"
    record = server.wait_for_log("incident", since=since, pid=int(before))
    assert cause in record["exception"]
    assert client.text("pid") != before
    until(lambda: is_gone(before))
    return record


@pytest.mark.parametrize(
    ("tool", "cause"), [*FAULTS.items(), ("endless_reply", "endless line"), ("child_eats_memory", "passed memory_mb")]
)
def test_a_fault_fails_its_call_with_an_incident_and_the_process_is_replaced(server, tool, cause):
    provoke(server, tool, cause)


def test_a_segfault_is_logged_with_its_python_stack(server):
    assert "in segfault" in provoke(server, "segfault", "Segmentation fault")["traceback"]


def test_a_hundred_faults_fail_no_call_of_a_healthy_plugin_and_leak_nothing(tmp_path):
    quick = ["exit", "segfault", "garbage", "long_line"]
    faults = [*FAULTS, *FAULTS, *FAULTS, *itertools.islice(itertools.cycle(quick), 100 - 3 * len(FAULTS))]
    with faulty_server(tmp_path) as server:
        host = psutil.Process(server.process.pid)
        descriptors = host.num_fds()
        with steady_load(server, "echo", text="fine") as answers:
            for tool in faults:
                provoke(server, tool, FAULTS[tool])
        assert len(answers) > len(faults) == 100
        assert set(answers) == {"fine"}
        assert not [record for record in server.log if record["event"] in ("library", "raw")]
        # A fork server, a keeper and a process for each of the two plugins.
        until(lambda: len(host.children(recursive=True)) == 6 and len(list((server.state / "tmp").iterdir())) == 2)
        until(lambda: host.num_fds() - len(host.net_connections()) <= descriptors)


def test_a_call_that_may_have_started_is_never_sent_again(serve):
    server = serve({"faulty": FAULTY}, {"plugins": {"faulty": {"processes": 2}}})
    assert server.client().call("exit").status_code == 500
    server.wait_for_log("plugin_started")
    server.stop()
    assert (server.state / "data/faulty/exits").read_text() == "."


def test_calls_that_share_a_dying_process_fail_with_it(server):
    neighbour = hold(server, "doomed")
    assert server.client().call("exit").status_code == 500
    assert "incident" in neighbour.result().json()["error"]["data"]


def test_a_timed_out_coroutine_is_cancelled_and_its_process_stays(server):
    before, neighbour = server.client().text("pid"), hold(server, "beside-coroutine")
    incident = server.client().call("overrun").json()["error"]["data"]["incident"]
    assert server.wait_for_log("incident", incident=incident)["exception"] == "timed out after 0.2 s"
    release(server, "faulty", "beside-coroutine")
    assert text_of(neighbour.result()) == server.client().text("pid") == before


def test_neighbours_of_a_stuck_thread_finish_in_the_old_process(server):
    before, neighbour = server.client().text("pid"), hold(server, "beside-thread")
    assert server.client().call("outlive_timeout").status_code == 500
    server.wait_for_log("incident", pid=int(before))
    assert server.client().text("pid") != before
    release(server, "faulty", "beside-thread")
    assert text_of(neighbour.result()) == before
    until(lambda: is_gone(before))


def test_a_blocked_loop_is_replaced_but_may_finish_while_a_busy_thread_is_left_alone(serve, server):
    busy = serve({"faulty": FAULTY + MORE})
    spinning = in_background(busy.client().call, "spin_until_released")
    busy.wait_for_log("plugin_output", line="spinning")

    before = server.client().text("pid")
    blocked = in_background(server.client().call, "block_until_released")
    server.wait_for_log("incident", pid=int(before), exception=containing("blocked its event loop for 5 s"))
    assert server.client().text("pid") != before
    release(server, "faulty", "unblock")
    assert text_of(blocked.result()) == before

    assert not [record for record in busy.log if record["event"] == "incident"]
    release(busy, "faulty", "unspin")
    assert text_of(spinning.result()) == busy.client().text("pid")


def test_processes_that_wait_to_leave_are_bounded(serve):
    server = serve({"faulty": FAULTY})
    client, held = server.client(), []
    for number in range(4):
        before = client.text("pid")
        held.append(hold(server, str(number)))
        client.call("outlive_timeout")
        server.wait_for_log("incident", pid=int(before))
    fifth = client.text("pid")
    for _ in range(4):  # longer than the time that a handler gets to stop
        assert client.call("outlive_timeout").status_code == 500
    assert client.text("pid") == fifth
    for number, call in enumerate(held):
        release(server, "faulty", str(number))
        assert call.result().status_code == 200
    server.wait_for_log("incident", pid=int(fifth))


def test_an_oversized_result_fails_only_its_call(server):
    client = server.client()
    before = client.text("pid")
    incident = client.call("large", size=2**21).json()["error"]["data"]["incident"]
    assert "max_result_bytes (1048576)" in server.wait_for_log("incident", incident=incident)["exception"]
    assert len(client.text("large", size=2**18)) == 2**18
    assert client.text("pid") == before


def test_prints_are_logged_and_stdin_is_empty(serve):
    server = serve({"faulty": FAULTY + MORE})
    assert server.client().text("use_standard_streams") == "[b'', '']"
    for line in ('{"jsonrpc": "2.0", "id": 1, "result": {}}', "raw \ufffd bytes", "from a child"):
        server.wait_for_log("plugin_output", plugin="faulty", line=line)
    server.client().text("chatter", lines=3000, width=40)
    server.wait_for_log("plugin_output", line=f"{2999:>40}")
    assert sum(record["event"] == "plugin_output" for record in server.log) == 3003


@pytest.mark.parametrize(("lines", "width"), [(1, 10_000_000), (100_000, 80)])
def test_a_large_burst_of_prints_is_no_fault(serve, lines, width):
    client = serve({"faulty": FAULTY + MORE}).client()
    assert client.text("pid") == client.text("chatter", lines=lines, width=width) == client.text("pid")


def test_last_words_reach_the_incident_even_when_lines_are_being_dropped(server):
    since = len(server.log)
    incident = server.client().call("chatter", lines=30_000, width=80, then_exit=True).json()["error"]["data"]
    server.wait_for_log("plugin_output_dropped", since=since, plugin="faulty")
    assert server.wait_for_log("incident", **incident)["traceback"].endswith("29999\nlast words")


def test_a_dead_fork_server_costs_no_start(serve):
    server = serve({"faulty": FAULTY})
    client = server.client()
    client.call("exit")
    client.text("pid")
    for fork_server in psutil.Process(server.process.pid).children():
        with contextlib.suppress(ProcessLookupError):  # An idle one may have just left by itself.
            os.kill(fork_server.pid, signal.SIGKILL)
        until(lambda pid=fork_server.pid: is_gone(pid))
    provoke(server, "exit", FAULTS["exit"])
