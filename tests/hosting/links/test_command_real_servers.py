"""Servers that other people's SDKs run, as command plugins."""

import sys
from pathlib import Path

import pytest

from tests.support.programs import NODE_PACKAGES, node, python_with
from tests.support.server import Server, events, reply_of

SERVERS = Path(__file__).parent / "servers"
COMMANDS = {
    "sdk1": lambda: [python_with("mcp1"), SERVERS / "sdk_server.py", "sdk1"],
    "sdk2": lambda: [sys.executable, SERVERS / "sdk_server.py", "sdk2"],
    "fastmcp": lambda: [python_with("peers"), SERVERS / "sdk_server.py", "fastmcp"],
    "everything": lambda: [node(), NODE_PACKAGES / "server-everything" / "dist" / "index.js", "stdio"],
}
PYTHON_SERVERS = ["sdk1", "sdk2", "fastmcp"]


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    """The host of one of COMMANDS, started on first use."""
    running = {}

    def host_of(name):
        if name not in running:
            table = {"command": list(map(str, COMMANDS[name]())), "start_seconds": 120, "network": False}
            running[name] = Server(tmp_path_factory.mktemp(name), config={"plugins": {name: table}}).start()
            running[name].wait_for_log("plugin_loaded", plugin=name)
        return running[name]

    yield host_of
    for server in running.values():
        server.stop()


def with_progress(client, tool, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": "mine"}}
    *notices, reply = events(client.post("tools/call", params))
    return [(each["params"]["progressToken"], each["params"]["progress"]) for each in notices], reply["result"]


@pytest.mark.parametrize("dialect", ["session", "stateless"])
@pytest.mark.parametrize("name", PYTHON_SERVERS)
def test_tools_resources_and_prompts_are_served_in_either_era(hosted, name, dialect):
    client = hosted(name).client(dialect)
    progress, result = with_progress(client, "add", a=1, b="2")
    assert (progress, result["structuredContent"]) == ([("mine", 1)], {"result": 3})
    assert client.result("resources/read", {"uri": "notes://a"})["contents"][0]["text"] == "a"
    prompt = client.result("prompts/get", {"name": "greet", "arguments": {"name": "Ada"}})
    assert prompt["messages"][0]["content"]["text"] == "Hello Ada"


@pytest.mark.parametrize("name", PYTHON_SERVERS)
def test_a_servers_exception_is_masked_and_logged(hosted, name):
    response = hosted(name).client().call("crash")
    assert response.status_code == 400 and "s3cret" not in response.text and "refused" in response.text
    assert "crash" in hosted(name).wait_for_log("tool_refused", request_id=lambda it: it in response.text)["message"]


@pytest.mark.parametrize("name", ["sdk1", "sdk2"])
def test_a_list_change_reaches_subscribers(hosted, name):
    client = hosted(name).client("stateless")
    with client.listen(toolsListChanged=True) as stream:
        notices = events(stream)
        next(notices)
        client.call("grow")
        assert next(notices)["method"] == "notifications/tools/list_changed"
    assert client.text("grown") == "new"


def test_a_stateless_servers_update_reaches_a_session_client(hosted):
    client = hosted("sdk2").client("session")
    with client.listen() as stream:
        client.result("resources/subscribe", {"uri": "notes://a"})
        client.call("add", a=1, b=1)  # a round trip, in which the server opens the subscription
        client.call("touch", uri="notes://a")
        assert next(events(stream))["params"] == {"uri": "notes://a"}


@pytest.mark.parametrize("name", ["sdk2", "fastmcp"])
def test_a_stateless_server_asks_clients_of_either_era(hosted, name):
    server, answer = hosted(name), {"action": "accept", "content": {"name": "Ada"}}
    client = server.client("stateless", capabilities={"elicitation": {}})
    state = client.result("tools/call", {"name": "ask"})["requestState"]
    result = client.result("tools/call", {"name": "ask", "requestState": state, "inputResponses": {"who": answer}})
    assert result["content"][0]["text"] == "asked Ada"

    client = server.client("session", capabilities={"elicitation": {}})
    with client.stream("tools/call", {"name": "ask"}) as response:
        messages = events(response)
        reply = {"jsonrpc": "2.0", "id": next(messages)["id"], "result": answer}
        server.http.post(server.url, json=reply, headers=client.headers)
        assert next(messages)["result"]["content"][0]["text"] == "asked Ada"


@pytest.mark.parametrize("dialect", ["session", "stateless"])
def test_server_everything_serves_each_kind_of_item(hosted, dialect):
    client = hosted("everything").client(dialect)
    assert client.text("echo", message="hi") == "Echo: hi"
    assert "image" in [block["type"] for block in reply_of(client.call("get-tiny-image"))["result"]["content"]]
    assert reply_of(client.call("get-structured-content", location="Chicago"))["result"]["structuredContent"]
    assert with_progress(client, "trigger-long-running-operation", duration=0.1, steps=2)[0] == [
        ("mine", 1),
        ("mine", 2),
    ]
    assert client.result("resources/read", {"uri": "demo://resource/dynamic/blob/1"})["contents"][0]["blob"]
    ref, argument = {"type": "ref/prompt", "name": "completable-prompt"}, {"name": "department", "value": "E"}
    assert client.result("completion/complete", {"ref": ref, "argument": argument})["completion"]["values"]


def test_server_everything_is_confined_checked_and_offered_no_capabilities(hosted):
    client = hosted("everything").client()
    assert "MCP_TOKEN" not in client.text("get-env")
    assert "message" in client.call("echo").json()["error"]["message"]
    assert not {"trigger-sampling-request", "get-roots-list", "simulate-research-query"} & set(client.tool_names())


def test_a_tool_that_is_left_out_is_logged_once(hosted):
    server = hosted("everything")
    server.client().text("echo", message="hi")
    server.wait_for_log("call", item="echo")
    assert sum("runs only as a task" in str(record.get("message")) for record in server.log) == 1


def test_a_session_servers_update_reaches_a_stateless_client(hosted):
    client, uri = hosted("everything").client("stateless"), "demo://resource/dynamic/text/1"
    with client.listen(resourceSubscriptions=[uri]) as stream:
        notices = events(stream)
        next(notices)
        hosted("everything").wait_for_log("plugin_log", message=lambda text: uri in text)
        client.text("toggle-subscriber-updates")
        assert next(notices)["params"]["uri"] == uri
        client.text("toggle-subscriber-updates")
