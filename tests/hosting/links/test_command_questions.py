"""Servers whose libraries can ask midway only in the session era, with and without `era`."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.operating import until
from tests.support.ports import free_port, is_listening
from tests.support.programs import python_with
from tests.support.server import Server, events

SCRIPT = str(Path(__file__).parent / "servers" / "asking_server.py")
ANSWER = {"action": "accept", "content": {"name": "Ada"}}
CAN_ANSWER = {"elicitation": {}}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    port = free_port()
    sources = {
        "sdk2": {"command": [sys.executable, SCRIPT, "sdk2"]},
        "fastmcp": {"command": [str(python_with("peers")), SCRIPT, "fastmcp"]},
        "remote": {"url": f"http://127.0.0.1:{port}/mcp"},
    }
    tables = {f"{name}-auto": table for name, table in sources.items()}
    tables |= {name: table | {"era": "session"} for name, table in sources.items()}
    tables["shared"] = tables["sdk2"] | {"pass_errors": True}
    tables = {name: table | {"prefix": f"{name}_", "start_seconds": 120} for name, table in tables.items()}
    with subprocess.Popen([sys.executable, SCRIPT, "sdk2", str(port)]) as remote:
        try:
            until(lambda: is_listening(port))
            with Server(tmp_path_factory.mktemp("host"), config={"plugins": tables}) as server:
                yield server
        finally:
            remote.kill()


def answered(client, tool, question):
    [key] = question["inputRequests"]
    params = {"name": tool, "requestState": question["requestState"], "inputResponses": {key: ANSWER}}
    return client.result("tools/call", params)["content"][0]["text"]


@pytest.mark.parametrize(("name", "event"), [("sdk2", "incident"), ("fastmcp", "tool_refused"), ("remote", "incident")])
def test_the_log_names_the_key_when_a_server_cannot_ask(host, name, event):
    host.client("stateless", capabilities=CAN_ANSWER).call(f"{name}-auto_ask")
    assert 'era = "session"' in host.wait_for_log(event, plugin=f"{name}-auto")["hint"]


@pytest.mark.parametrize("name", ["sdk2", "fastmcp", "remote"])
def test_in_the_session_era_a_question_reaches_clients_of_either_era(host, name):
    client, tool = host.client("stateless", capabilities=CAN_ANSWER), f"{name}_ask"
    assert answered(client, tool, client.result("tools/call", {"name": tool})) == "Hello Ada"

    client = host.client("session", capabilities=CAN_ANSWER)
    with client.stream("tools/call", {"name": tool}) as response:
        messages = events(response)
        reply = {"jsonrpc": "2.0", "id": next(messages)["id"], "result": ANSWER}
        host.http.post(host.url, json=reply, headers=client.headers)
        assert next(messages)["result"]["content"][0]["text"] == "Hello Ada"


def test_a_commands_question_is_refused_with_the_reason_unless_only_one_call_can_be_meant(host):
    first = host.client("stateless", capabilities=CAN_ANSWER)
    question = first.result("tools/call", {"name": "shared_ask"})
    assert "2 calls are in flight" in first.call("shared_ask").text
    assert answered(first, "shared_ask", question) == "Hello Ada"

    token = host.cli_json("tokens", "create", "second", "--scope", "shared")["token"]
    second = host.client("stateless", capabilities=CAN_ANSWER, token=token)
    for client in (second, first):
        text = client.call("shared_ask").text
        assert "has had several callers" in text and "Who?" not in text
