"""`mcphost stdio`, line by line. tests/clients drives it with the official clients."""

import contextlib
import json
import subprocess

import psutil
import pytest

from tests.support.server import MCPHOST, STATELESS, WAIT_SECONDS, Server
from tests.support.specimen import CAN_ANSWER, SECRET, SPECIMEN, said, tool_call

META = {"io.modelcontextprotocol/protocolVersion": STATELESS, "io.modelcontextprotocol/clientCapabilities": {}}
HELLO = "initialize", {"protocolVersion": "2025-11-25", "capabilities": CAN_ANSWER}


def line(id, method, params=None):
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params or {}} | ({"id": id} if id else {})) + "\n"


class Desktop:
    def __init__(self, process):
        self.process = process

    def send(self, *message):
        self.process.stdin.write(line(*message))
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, *message):
        self.send(*message)
        return self.receive()


@pytest.fixture
def setup(tmp_path):
    """The long drain makes a test fail if the host waits for what can never come."""
    return Server(tmp_path, SPECIMEN, {"server": {"drain_seconds": 600, "max_body_bytes": 1000}})


@contextlib.contextmanager
def desktop(setup):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*MCPHOST, "stdio"], env=setup.env, text=True, **pipes) as process:
        try:
            yield Desktop(process)
            process.stdin.close()
            assert process.wait(WAIT_SECONDS) == 0
        finally:
            process.kill()


def test_it_needs_no_token_opens_no_port_and_runs_beside_a_service(setup):
    with setup:
        del setup.env["MCP_TOKEN"]
        with desktop(setup) as client:
            assert said(client.ask(1, *tool_call("add", a=1, b=2))) == "3"
            host = psutil.Process(client.process.pid)
            assert not [found for each in (host, *host.children(recursive=True)) for found in each.net_connections()]
            assert psutil.Process(setup.process.pid).net_connections()


def test_a_piped_script_gets_every_reply_and_nothing_else(setup):
    script = [
        "\ufeff" + line(1, *HELLO).replace("\n", "\r\n"),
        line(None, "notifications/initialized"),
        "\r\n",
        "not json\n",
        line(9, *tool_call("echo", text="x" * 1000)),
        line(2, *tool_call("noisy")),
        line(3, *tool_call("leak")),
        line(4, *tool_call("add", a="x", b=2)),
        line(5, "server/discover", {"_meta": META}),
        line(6, *tool_call("squares", up_to=1)).strip(),
    ]
    done = setup.cli("stdio", input="".join(script), timeout=WAIT_SECONDS)
    replies = list(map(json.loads, done.stdout.splitlines()))
    assert {reply["error"]["code"] for reply in replies if reply["id"] is None} == {-32600, -32700}
    by_id = {reply["id"]: reply for reply in replies}
    assert len(replies) == 8 and set(by_id) == {None, 1, 2, 3, 4, 5, 6}
    assert said(by_id[2]) == "the child read b''" and "printed" in done.stderr
    assert SECRET in done.stderr and SECRET not in done.stdout
    assert by_id[4]["result"]["isError"] and "a: " in said(by_id[4])
    assert STATELESS in by_id[5]["result"]["supportedVersions"]
    assert by_id[6]["result"]["structuredContent"] == {"result": [1]}


@pytest.mark.parametrize("meta", [{}, META], ids=["session", "stateless"])
def test_a_cancelled_call_stops_and_gets_no_reply(setup, meta):
    method, params = tool_call("hold", key="k")
    with desktop(setup) as client:
        if not meta:
            client.ask(1, *HELLO)
        progress = client.ask(2, method, params | {"_meta": meta | {"progressToken": "p"}})
        assert progress["method"] == "notifications/progress"
        client.send(None, "notifications/cancelled", {"requestId": 2})
        assert client.ask(3, "tools/list", {"_meta": meta})["id"] == 3
        client.process.stdin.close()
        assert client.process.stdout.read() == ""


def test_both_eras_hear_of_changes_once(setup):
    with desktop(setup) as client:
        client.ask(1, *HELLO)
        client.ask(2, *HELLO)
        client.ask("ears", "subscriptions/listen", {"notifications": {"toolsListChanged": True}, "_meta": META})
        client.send(3, *tool_call("grow", kind="tool", key="new"))
        messages = [client.receive() for _ in range(3)]
        assert [each.get("method") for each in messages].count("notifications/tools/list_changed") == 2
        client.process.stdin.close()
        assert [json.loads(each)["id"] for each in client.process.stdout] == ["ears"]


def test_it_exits_when_its_input_ends_during_a_question(setup):
    with desktop(setup) as client:
        client.ask(1, *HELLO)
        assert client.ask(2, *tool_call("greet", key="k"))["method"] == "elicitation/create"


def test_a_signal_after_the_end_of_input_ends_the_calls_in_flight(setup):
    with desktop(setup) as client:
        client.ask(1, *tool_call("hold", progress=1, key="k"))
        client.ask("ears", "subscriptions/listen", {"notifications": {}, "_meta": META})
        client.process.stdin.close()
        assert client.receive()["id"] == "ears"  # so the drain has begun
        client.process.terminate()
