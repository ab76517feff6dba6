"""Command plugins that do what real servers should not, or do only now and then."""

import json
import sys
from pathlib import Path

import pytest

from mcphost.hosting.links.server_memory import MAX_WATCHED
from mcphost.testing import PluginFailed, Refused, caller
from tests.support.server import Server, events, reply_of
from tests.support.sleep import until_asleep

ODD_SERVER = Path(__file__).parent / "servers" / "odd_server.py"
ERAS = ["session", "stateless"]


def command(*quirks):
    return [sys.executable, str(ODD_SERVER), *quirks]


@pytest.fixture(scope="module", params=ERAS)
def server(request, tmp_path_factory):
    config = {"server": {"max_result_bytes": 100_000}, "plugins": {"odd": {"command": command(request.param)}}}
    with Server(tmp_path_factory.mktemp("odd"), config=config) as running:
        running.era = request.param
        yield running


def heard(client, method=None):
    return [each for each in json.loads(client.text("heard")) if method in (None, each.get("method"))]


@pytest.mark.parametrize(
    "quirks", ["ignores_discover", "exits_on_discover", "hangs_on_discover", "slow", "slow stateless", "prints crlf"]
)
def test_a_server_starts_whatever_it_makes_of_the_probe(start_plugin, quirks):
    client = start_plugin("odd", command=command(*quirks.split()), start_seconds=5)
    last = json.loads(client.call("heard").text)[-1]
    assert ("io.modelcontextprotocol/protocolVersion" in last["params"]["_meta"]) == ("stateless" in quirks)
    assert len(client.tools()) == 8


def test_a_server_that_the_probe_killed_is_not_probed_after_a_crash(start_plugin):
    client = start_plugin("odd", command=command("exits_on_discover"))
    with pytest.raises(PluginFailed, match="exited with status 1"):
        client.call("exit")
    assert json.loads(client.call("heard").text)[0]["method"] == "initialize"


def test_a_server_of_the_session_era_is_probed_at_a_reload_but_not_as_it_wakes(tmp_path):
    with Server(tmp_path, config={"plugins": {"odd": {"command": command("session"), "idle_seconds": 0.1}}}) as server:
        until_asleep(server, "odd")
        assert heard(server.client())[0]["method"] == "initialize"
        server.configure({}, {"plugins": {"odd": {"command": command("session")}}})
        server.cli("reload", "odd")
        assert heard(server.client())[0]["method"] == "server/discover"


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (command("endless"), "tools/list: the list does not end"),
        (command("bad_list"), "tools/list: tools is not a list"),
        (command("null_list"), "tools/list: the result is not valid MCP"),
        (command("ancient"), "revision 1999-01-01"),
        (["no-such-program"], "cannot run no-such-program"),
        ([sys.executable, "-c", "raise SystemExit('set API_KEY')"], "status 1 while loading: set API_KEY"),
    ],
)
def test_a_server_that_cannot_be_used_fails_with_its_cause(start_plugin, run, cause):
    with pytest.raises(PluginFailed, match=cause):
        start_plugin("odd", command=run)


def test_a_silent_program_runs_out_of_start_seconds(start_plugin):
    with pytest.raises(PluginFailed, match="start_seconds"):
        start_plugin("odd", command=["sleep", "600"], start_seconds=0.2)


def test_prints_are_logged_and_the_end_of_input_lets_it_clean_up(serve):
    server = serve(config={"plugins": {"odd": {"command": command("prints")}}})
    server.wait_for_log("plugin_log", plugin="odd", message="Starting up...")
    server.stop()
    assert (server.state / "data" / "odd" / "clean-exit").exists()


def test_errors_are_masked_and_logged(server):
    response = server.client().call("refuse", code=-32602)
    assert response.status_code == 500 and "s3cret" not in response.text
    incident = response.json()["error"]["data"]["incident"]
    assert "s3cret" in server.wait_for_log("incident", incident=incident)["exception"]


def test_a_masked_error_result_says_that_the_tool_refused_and_is_no_incident(server):
    since = len(server.log_so_far())
    result = reply_of(server.client("session").call("fail"))["result"]
    record = server.wait_for_log("tool_refused", since=since, message="s3cret", level="info")
    text = f"The tool refused the call; its reason is in the host's log (request {record['request_id']})"
    assert result == {"content": [{"type": "text", "text": text}], "isError": True}
    server.wait_for_log("call", since=since, outcome="declined")
    assert "incident" not in [each["event"] for each in server.log[since:]]


def test_pass_errors_lets_their_text_through(start_plugin):
    client = start_plugin("odd", command=command(), pass_errors=True)
    reply = client.call("fail")
    assert (reply.is_error, reply.text) == (True, "s3cret")
    with pytest.raises(Refused, match="s3cret"):
        client.call("refuse", {"code": -32603})


def test_what_a_server_lacks_is_no_incident(server):
    client = server.client()
    response = client.post("resources/read", {"uri": "odd://gone"})
    assert response.status_code == 404 and "s3cret" not in response.text
    assert client.result("resources/templates/list")["resourceTemplates"] == []
    params = {"ref": {"type": "ref/prompt", "name": "odd"}, "argument": {"name": "a", "value": ""}}
    assert client.result("completion/complete", params)["completion"]["values"] == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"MUCH"}]}}', "max_result_bytes"),
        ('{"result":{"id":1,"text":"MUCH"},"jsonrpc":"2.0","id":ID}', "max_result_bytes"),
        ('{"result": {"text": "MUCH"}, "id": ID, "jsonrpc": "2.0"}\r', "max_result_bytes"),
        ('{"jsonrpc":"2.0","id":ID,"error":"no"}', "not valid JSON-RPC"),
        ('{"jsonrpc":"2.0","id":ID,"result":{"a":NaN}}', "not valid JSON-RPC"),
        ('{"jsonrpc":"2.0","id":ID}', "not valid MCP"),
        ('{"jsonrpc":"2.0","id":ID,"result":{"content":"text"}}', "not valid MCP"),
    ],
)
def test_a_malformed_or_oversized_answer_fails_only_its_call(server, line, cause):
    client = server.client()
    incident = client.call("raw", line=line).json()["error"]["data"]["incident"]
    assert cause in server.wait_for_log("incident", incident=incident)["exception"]
    assert heard(client)[-2]["params"]["name"] == "raw"  # the same process


def test_nothing_of_the_hosts_own_crosses_in_either_direction(server):
    client, private = server.client("stateless", capabilities={"roots": {}}), {"mcphost/call": {"item": "x"}}
    listed = client.post("tools/list").text + client.post("prompts/list").text
    answers = {"q": {"roots": [{"uri": "file:///a", "_meta": private}], "_meta": private}}
    called = client.post("tools/call", {"name": "ask", "inputResponses": answers, "_meta": private}).text
    assert "acme/kept" in listed and "mcphost/" not in listed + called
    assert "mcphost/" not in client.call("ask").text + client.call("tell", messages=[]).text
    assert "mcphost/" not in json.dumps(heard(client, "tools/call")[-4:])


def test_a_server_has_its_plugins_scope_whatever_it_declares(start_plugin):
    client = start_plugin("odd", command=command())
    assert client.tools(principal=caller("ada", "other")) == {}
    assert not client.call("heard", principal=caller("ada", "odd")).is_error


def test_log_messages_go_to_the_operator_and_progress_to_the_caller(server):
    log = {"level": "error", "data": {"key": "s3cret"}, "_meta": {"mcphost/request": "ID"}, "progressToken": "ID"}
    messages = [
        {"method": "notifications/message", "params": log},
        {"method": "notifications/progress", "params": {"progressToken": "ID", "progress": 1}},
    ]
    meta = {"progressToken": "mine", "io.modelcontextprotocol/logLevel": "debug"}
    params = {"name": "tell", "arguments": {"messages": messages}, "_meta": meta}
    notice, _ = events(server.client("stateless").post("tools/call", params))
    assert notice["params"] == {"progressToken": "mine", "progress": 1}
    assert server.wait_for_log("plugin_log", plugin="odd", level="error")["message"] == '{"key":"s3cret"}'


def test_a_session_server_gets_no_capabilities_and_its_requests_are_refused(serve):
    client = serve(config={"plugins": {"odd": {"command": command()}}}).client("session", capabilities={"roots": {}})
    client.call("tell", messages=[{"id": "a", "method": "roots/list"}, {"id": "b", "method": "ping"}])
    assert heard(client, "initialize")[0]["params"]["capabilities"] == {}
    refusal, pong = [each for each in heard(client) if "method" not in each]
    assert (refusal["error"]["code"], pong["result"]) == (-32601, {})
    assert 'era = "session"' in refusal["error"]["message"]


def test_a_missing_capability_is_named_without_the_servers_text(start_plugin):
    client = start_plugin("odd", command=command("stateless"))
    with pytest.raises(Refused, match=r"^This needs a client that supports roots$"):
        client.call("refuse", {"code": -32021, "requiredCapabilities": {"roots": {}, "s3cret": {}}})


def test_a_call_that_times_out_is_cancelled(start_plugin):
    client = start_plugin("odd", command=command(), timeout_seconds=2)
    with pytest.raises(PluginFailed, match="timed out"):
        client.call("hang")
    call, cancellation, _ = json.loads(client.call("heard").text)[-3:]
    assert cancellation["params"] == {"requestId": call["id"]}


def test_subscriptions_outlive_the_process(server):
    client = server.client("stateless")
    with client.listen(resourceSubscriptions=["odd://gone"]) as stream:
        notices = events(stream)
        next(notices)
        assert reply_of(client.call("exit"))["result"]["isError"]
        asked = heard(client, "resources/subscribe" if server.era == "session" else "subscriptions/listen")
        assert "odd://gone" in json.dumps(asked)
        update = {"method": "notifications/resources/updated", "params": {"uri": "odd://gone", "principal": "other"}}
        client.call("tell", messages=[update])
        assert next(notices)["params"]["uri"] == "odd://gone"


@pytest.mark.parametrize(
    ("era", "ending"), [("session", "resources/unsubscribe"), ("stateless", "notifications/cancelled")]
)
def test_subscriptions_are_bounded(serve, era, ending):
    client = serve(config={"plugins": {"odd": {"command": command(era, "templates")}}}).client("stateless")
    for start in range(0, MAX_WATCHED + 100, 100):
        with client.listen(resourceSubscriptions=[f"odd://{start + n}" for n in range(100)]) as stream:
            next(events(stream))
    assert len(heard(client, ending)) == 100
