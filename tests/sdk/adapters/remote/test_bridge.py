"""One host in front of scripted servers: one for each transport, one with OAuth, and one that is down at first."""

import contextlib
import json
import threading

import pytest

from tests.sdk.adapters.remote.scripted import ACCESS_TOKEN, ScriptedServer, text_result
from tests.support.operating import until
from tests.support.server import TOKEN, WAIT_SECONDS, Server, events
from tests.support.supervision import containing, in_background

ERAS = ["stateless", "session", "sse"]
STREAMABLE = ERAS[:2]
KEY = "key-4f9a1c77e2b8d306"
MOST_BYTES = 2**20


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    remotes = {era: ScriptedServer(era) for era in ERAS} | {
        name: ScriptedServer("session") for name in ("late", "issued")
    }
    remotes["late"].stop()
    common = {"headers": {"X-Api-Key": {"env": "KEY"}}, "pass_errors": True}
    tables = {name: {"url": each.url, "prefix": f"{name}_", **common} for name, each in remotes.items()}
    tables["sse"]["url"] = remotes["sse"].url.replace("//", "//me:pa55word99@")
    token_url = remotes["issued"].url.replace("/mcp", "/token")
    tables["issued"]["oauth"] = {"client_id": "host", "client_secret": {"env": "KEY"}, "token_url": token_url}
    config = {"plugins": tables, "server": {"max_result_bytes": MOST_BYTES}}
    with Server(tmp_path_factory.mktemp("host"), config=config, env={"KEY": KEY}) as server:
        server.remotes = remotes
        yield server
    for remote in remotes.values():
        remote.stop()


@pytest.fixture
def remote(host, era):
    remote = host.remotes[era]
    remote.received.clear()
    yield remote
    remote.override = None


def assert_fails(host, tool, cause):
    """The caller gets an incident's id, and the operator gets the cause."""
    since = len(host.log)
    reply = host.client().call(tool)
    assert reply.status_code == 500
    host.wait_for_log("incident", since=since, exception=containing(cause), incident=lambda each: each in reply.text)
    assert cause not in reply.text
    assert KEY not in json.dumps(host.log[since:])


@pytest.mark.parametrize("era", ["late"])
def test_a_server_that_is_down_at_the_start_is_served_once_it_is_up(host, remote):
    assert "could not connect (Connection refused)" in json.dumps(host.log)
    remote.start()
    host.wait_for_log("plugin_started", plugin="late")
    assert host.client().text("late_echo") == "session"


@pytest.mark.parametrize("era", ERAS)
def test_calls_share_a_connection_and_carry_the_plugins_credential_and_nothing_of_the_callers(host, remote, era):
    assert [host.client(dialect).text(f"{era}_echo") for dialect in ("plain", "stateless") * 4] == [era] * 8
    calls = remote.requests("tools/call")
    assert len({each.port for each in calls}) <= 2
    for call in calls:
        assert call.headers["X-Api-Key"] == KEY
        assert TOKEN not in str(call.headers) + str(call.message)
        assert "mcphost/" not in str(call.message)


@pytest.mark.parametrize("era", ERAS)
def test_a_call_whose_connection_is_lost_is_not_sent_again(host, remote, era):
    remote.script = lambda handler, request: setattr(handler, "close_connection", True)
    assert_fails(host, f"{era}_act", "the connection was lost")
    assert host.client().text(f"{era}_echo") == era
    assert [each.message["params"]["name"] for each in remote.requests("tools/call")] == ["act", "echo"]


@pytest.mark.parametrize("era", STREAMABLE)
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((200, "<html>Sign in</html>", "text/html"), "an HTML page"),
        ((200, "{"), "is not a JSON-RPC answer"),
        ((202,), "is not a JSON-RPC answer"),
        ((200, ": bye\n\n", "text/event-stream"), "ended its reply without an answer"),
        ((400,), "HTTP 400"),
        ((401, {"error": {"code": 1, "message": f"{KEY} is wrong"}}), "HTTP 401; check the plugin's `headers`"),
        ((503,), "HTTP 503"),
    ],
)
def test_a_bad_reply_is_masked_and_its_cause_logged(host, remote, era, reply, cause):
    remote.script = lambda handler, request: handler.reply(*reply)
    assert_fails(host, f"{era}_act", cause)
    assert len(remote.requests("tools/call")) == 1


@pytest.mark.parametrize("era", STREAMABLE)
def test_a_call_is_not_redirected_to_another_origin(host, remote, era):
    other = host.remotes["sse"]
    since = len(other.received)
    remote.script = lambda handler, request: handler.reply(307, Location=other.url)
    assert_fails(host, f"{era}_act", "not safe to follow")
    assert not other.requests("tools/call", since)


@pytest.mark.parametrize("era", ERAS)
def test_a_server_cannot_have_its_call_sent_again_by_speaking_as_the_bridge(host, remote, era):
    error = {"code": 1, "message": "No such city", "data": {"mcphost/fault": "overloaded"}}
    remote.script = lambda handler, request: handler.answer({"jsonrpc": "2.0", "id": request["id"], "error": error})
    assert "No such city" in host.client().call(f"{era}_act").text
    assert len(remote.requests("tools/call")) == 1


def refuse(handler, request, message):
    handler.reply(400, {"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32000, "message": message}})


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("is_plain", [False, True])
def test_a_call_that_ends_in_a_400_is_not_sent_again_though_other_requests_are_refused_too(host, remote, era, is_plain):
    def override(handler, request):
        words = "step 2 failed" if request.get("method") == "tools/call" else "unsupported"
        if request.get("method") not in ("tools/call", "ping", "server/discover"):
            handler.serve_as_usual(request)
        elif is_plain:
            handler.reply(400, words, "text/plain")
        else:
            refuse(handler, request, words)

    remote.override = override
    reply = host.client().call(f"{era}_act")
    assert ("Internal" if is_plain or era == "stateless" else "step 2 failed") in reply.text
    remote.override = None
    assert host.client().text(f"{era}_echo") == era
    assert [each.message["params"]["name"] for each in remote.requests("tools/call")] == ["act", "echo"]


@pytest.mark.parametrize("era", ["session", "sse"])
def test_a_call_that_is_refused_just_as_a_ping_is_goes_to_a_new_session(host, remote, era):
    assert host.client().text(f"{era}_echo") == era
    old = set(remote.sessions)
    remote.override = lambda handler, request: (
        refuse(handler, request, "Who?") if handler.session in old else handler.serve_as_usual(request)
    )
    assert host.client().text(f"{era}_echo") == era
    assert len(remote.requests("tools/call")) == 3


@pytest.mark.parametrize("era", ERAS)
def test_a_gateway_that_answers_404_to_everything_is_an_outage_and_no_new_server(host, remote, era):
    since = len(host.log_so_far())
    remote.override = lambda handler, request: handler.reply(404, "no backend", "text/plain")
    assert_fails(host, f"{era}_echo", "HTTP 404")
    remote.override = None
    assert host.client().text(f"{era}_echo") == era
    assert not [each for each in host.log_so_far()[since:] if each["event"] == "plugin_started"]


@pytest.mark.parametrize("era", ["issued"])
def test_a_token_is_hidden_in_all_that_the_server_sends(host, remote):
    def script(handler, request):
        said = handler.headers["Authorization"]
        progress = {"progressToken": request["params"]["_meta"]["progressToken"], "progress": 1, "message": said}
        handler.begin_stream()
        handler.event({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "error", "data": said}})
        handler.event({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress})
        handler.event(text_result(request, "x" * 2**18 + said))

    remote.script = script
    params = {"name": "issued_act", "_meta": {"io.modelcontextprotocol/logLevel": "info", "progressToken": 1}}
    heard = [json.dumps(each) for each in events(host.client("stateless").post("tools/call", params))]
    assert ["Bearer [hidden]" in each for each in heard] == [True] * 3
    assert remote.requests("tools/call")[0].headers["Authorization"] == f"Bearer {ACCESS_TOKEN}"


@pytest.mark.parametrize("era", ["sse"])
def test_the_user_in_a_url_goes_with_each_post_and_is_hidden_in_its_answer(host, remote):
    remote.script = lambda handler, request: handler.answer(text_result(request, handler.headers["Authorization"]))
    assert host.client().text("sse_act") == "Basic [hidden]"
    assert remote.requests("tools/call")[0].headers["Authorization"] == "Basic bWU6cGE1NXdvcmQ5OQ=="


@pytest.mark.parametrize("era", ERAS)
def test_a_slow_and_then_huge_reply_fails_only_its_own_call(host, remote, era):
    go_on = threading.Event()
    remote.script = lambda handler, call: go_on.wait(WAIT_SECONDS) and handler.answer(text_result(call, "x" * 2**21))
    huge = in_background(assert_fails, host, f"{era}_act", f"larger than {MOST_BYTES} bytes")
    until(lambda: remote.requests("tools/call"))
    assert host.client().text(f"{era}_echo") == era
    go_on.set()
    huge.result()
    assert host.client().text(f"{era}_echo") == era
    assert not remote.requests("initialize")


@pytest.mark.parametrize("era", STREAMABLE)
def test_an_endless_event_is_cut_off(host, remote, era):
    def script(handler, request):
        handler.begin_stream()
        handler.wfile.write(b"data: ")
        for _ in range(1000):
            handler.wfile.write(b"x" * 2**16)
        remote.wrote_all = True

    remote.script, remote.wrote_all = script, False
    assert_fails(host, f"{era}_act", "larger than")
    assert not remote.wrote_all


@pytest.mark.parametrize("era", STREAMABLE)
def test_a_log_message_reaches_its_caller(host, remote, era):
    def script(handler, request):
        handler.begin_stream()
        handler.event({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "error", "data": "hi"}})
        handler.event(text_result(request, "done"))

    remote.script = script
    params = {"name": f"{era}_act", "_meta": {"io.modelcontextprotocol/logLevel": "info"}}
    message, answer = events(host.client("stateless").post("tools/call", params))
    assert (message["params"]["data"], answer["result"]["content"][0]["text"]) == ("hi", "done")


@pytest.mark.parametrize("era", ["session"])
def test_a_broken_stream_is_resumed_from_its_last_whole_event(host, remote):
    def script(handler, request):
        handler.begin_stream()
        if handler.command == "POST":
            handler.wfile.write(b"id: 1\nretry: 10\ndata:\n\nid: 2\ndata: {")
        else:
            handler.event(text_result(remote.requests("tools/call")[0].message, handler.headers["Last-Event-ID"]))

    remote.script = script
    assert host.client().text("session_act") == "1"
    assert len(remote.requests("tools/call")) == 1


@pytest.mark.parametrize("era", ["session", "sse"])
def test_a_call_whose_session_is_lost_midway_is_not_sent_again(host, remote, era):
    def script(handler, request):
        remote.forget_sessions()
        handler.reply(*((202,) if era == "sse" else (200, "id: 1\nretry: 10\ndata:\n\n", "text/event-stream")))

    remote.script = script
    assert_fails(host, f"{era}_act", "stream ended" if era == "sse" else "HTTP 404")
    assert host.client().text(f"{era}_echo") == era
    assert [each.message["params"]["name"] for each in remote.requests("tools/call")].count("act") == 1


@pytest.mark.parametrize("era", ["session", "sse"])
def test_calls_that_find_their_session_gone_share_one_new_session(host, remote, era):
    remote.forget_sessions(ends_streams=False)
    calls = [in_background(host.client().text, f"{era}_echo") for _ in range(4)]
    assert [each.result() for each in calls] == [era] * 4
    assert len(remote.sessions) == 1


@pytest.mark.parametrize("era", ERAS)
def test_after_a_restart_lists_are_read_again_and_subscriptions_go_on(host, remote, era):
    uri, client = f"notes://{remote.port}", host.client("stateless")

    def is_subscribed(since):
        return any(uri in str(each.message.get("params")) for each in remote.received[since:])

    with client.listen(resourceSubscriptions=[uri]) as stream:
        next(notices := events(stream))
        until(lambda: is_subscribed(0))
        remote.stop()
        since, remote.tools["added"] = len(remote.received), {"type": "object"}
        remote.start()
        until(lambda: f"{era}_added" in client.tool_names() and is_subscribed(since))
        remote.push({"method": "notifications/resources/updated", "params": {"uri": uri}})
        assert next(notices)["params"]["uri"] == uri


@pytest.mark.parametrize("era", ["stateless"])
def test_an_annotated_argument_is_mirrored_in_a_header(host, remote):
    remote.tools["where"] = {"type": "object", "properties": {"city": {"type": "string", "x-mcp-header": "City"}}}
    remote.push({"method": "notifications/tools/list_changed"})
    until(lambda: "stateless_where" in host.client().tool_names())
    host.client().text("stateless_where", city="a\r\nX-Admin: 1")
    headers = remote.requests("tools/call")[0].headers
    assert (headers["Mcp-Name"], headers["Mcp-Param-City"]) == ("where", "=?base64?YQ0KWC1BZG1pbjogMQ==?=")


@pytest.mark.parametrize("era", ["late"])
def test_a_server_that_changes_its_era_or_transport_fails_no_call(host, remote):
    with contextlib.suppress(OSError):  # It is down unless the first test has run.
        remote.start()
    until(lambda: "late_echo" in host.client().tool_names())
    for era in ("stateless", "session", "sse", "stateless"):
        remote.era = era
        remote.forget_sessions(ends_streams=False)
        assert host.client().text("late_echo") == era


@pytest.mark.parametrize("era", ["session"])
def test_a_session_is_ended_when_its_process_is(host, remote):
    host.reload()
    until(lambda: any(each.verb == "DELETE" for each in remote.received))
