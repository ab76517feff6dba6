"""A server that works with a direct client works behind the host, with the same answers."""

import json
import subprocess
from pathlib import Path

import pytest

from mcphost.protocol.revisions import CLIENT_KEY, SERVER_INFO, SERVER_META
from tests.hosting.links.test_command_odd_servers import ERAS, command, heard
from tests.support.credentials import new_key
from tests.support.operating import until
from tests.support.programs import node
from tests.support.server import TOKEN, Server, events, reply_of

EXCLUDED = ["ui://odd/barred", "made://barred", "file:///secret", "file:///private/{name}"]
LIST_TOOLS = Path(__file__).parents[2] / "node" / "list_tools.mjs"


@pytest.fixture(scope="module", params=ERAS)
def server(request, tmp_path_factory):
    plugin = {"command": command(request.param, "loose"), "exclude": EXCLUDED}
    with Server(tmp_path_factory.mktemp("loose"), config={"plugins": {"odd": plugin}}) as running:
        running.era = request.param
        yield running


def line_of(result):
    return f'{{"result":{json.dumps(result, ensure_ascii=False)},"jsonrpc":"2.0","id":ID}}'


def saying(text):
    return line_of({"content": [{"type": "text", "text": "TEXT"}]}).replace("TEXT", text)


def read(client, uri):
    """The URI that the server was asked for, or None if it is not found."""
    response = client.post("resources/read", {"uri": uri})
    return None if response.status_code == 404 else response.json()["result"]["contents"][0]["text"]


def test_null_in_an_optional_member_is_absent(server):
    block = {"type": "text", "text": "a"}
    nulls = dict.fromkeys(["structuredContent", "isError", "_meta"])
    line = line_of({"content": [block | {"annotations": None, "_meta": None}], **nulls})
    assert reply_of(server.client("session").call("raw", line=line))["result"] == {"content": [block]}
    assert "structuredContent" not in server.client("stateless").call("raw", line=line).text


@pytest.mark.parametrize(
    ("sent", "encoding", "got"),
    [
        (r"cut \ud83d", "utf-8", "cut \ufffd"),
        (r"\ude00 \ud83d\ude00 \\ud83d", "utf-8", "\ufffd \U0001f600 \\ud83d"),
        ("café", "latin-1", "caf\ufffd"),
        ("MUCHé", "latin-1", "x" * 500_000 + "\ufffd"),
    ],
    ids=["cut", "mixed", "latin-1", "long"],
)
def test_broken_text_gets_replacement_characters(server, sent, encoding, got):
    assert server.client().text("raw", line=saying(sent), encoding=encoding) == got


def test_a_print_with_no_newline_does_not_hide_the_reply(server):
    assert server.client().text("raw", line="working..." + saying("done")) == "done"
    server.wait_for_log("plugin_log", message="working...")


def test_loose_tools_are_served_and_a_broken_one_is_held_back_alone(server):
    client = server.client()
    assert client.text("no_schema", anything=1) == "done"
    assert client.call("patterned", a="a b").status_code == 400
    assert "broken" not in client.tool_names()
    server.wait_for_log("plugin_warning", message=lambda it: "broken is held back: inputSchema: properties.a" in it)


def test_no_item_spoils_the_list_for_the_first_typescript_client(server):
    done = subprocess.run([node(), LIST_TOOLS, server.url, TOKEN], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert {"any_value", "patterned", "no_schema"} <= set(seen["names"])
    assert seen["instructions"] == "Call heard first."


@pytest.mark.parametrize(
    "uri", ["git://branch/fix%2Flogin", "doc://m/th%C3%A9/a", "file:///a/b/c.txt", "file:///a?line=1", "ui://odd/page"]
)
def test_a_uri_that_the_server_would_take_is_passed_on(server, uri):
    assert read(server.client(), uri) == uri


def test_a_listed_uri_is_found_when_a_client_encodes_it(server):
    assert read(server.client(), "odd://m/th%C3%A9%20menu") == "odd://m/thé menu"


def test_a_uri_that_is_no_url_is_kept_from_the_lists_that_it_would_spoil(server):
    lists = [server.client(dialect).post("resources/list").text for dialect in ("session", "stateless")]
    assert [("odd://gone" in each, "odd://table:users" in each) for each in lists] == [(True, False), (True, True)]
    assert read(server.client(), "odd://table:users") == "odd://table:users"


def test_no_spelling_gets_round_exclude(server):
    paths = ["secret", "%73ecret", "secret/", "/secret", "secret?a", "a/../secret", "private/a", "/private/a"]
    paths += ["private//a", "%70rivate/a/b"]
    for uri in ["ui://odd/barred", "ui://odd/other", *(f"file:///{path}" for path in paths)]:
        assert read(server.client(), uri) is None, uri


@pytest.mark.parametrize("padding", ["", "MUCH"], ids=["small", "checked in a worker"])
def test_a_link_can_be_read_by_the_caller_who_got_it(server, padding):
    uri, other = f"made://report{len(padding)}", new_key(server, "token", "odd")
    links = [{"type": "resource_link", "name": "r", "uri": each} for each in (uri, "made://barred")]
    line = line_of({"content": links, "_meta": {"a": [[padding]] + [[]] * (60_000 if padding else 0)}})
    assert read(server.client(), uri) is None
    assert server.client("session", revision="2024-11-05").call("raw", line=line).status_code == 200
    assert read(server.client(), uri) == uri
    assert read(server.client(), "made://barred") is None
    assert read(server.client(token=other.secret), uri) is None


def test_icons_on_a_link_reach_revisions_that_have_them(server):
    link = {"type": "resource_link", "name": "r", "uri": "made://a", "icons": [{"src": "data:,", "sizes": ["any"]}]}
    line = line_of({"content": [link]})
    assert reply_of(server.client("session").call("raw", line=line))["result"]["content"] == [link]
    assert "icons" not in server.client("session", revision="2025-06-18").call("raw", line=line).text


def test_trace_context_and_the_clients_name_are_passed_on(server):
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "a=1", "baggage": "b=2"}
    client, program = server.client("stateless"), {"name": "editor", "version": "1"}
    client.result("tools/call", {"name": "no_schema", "_meta": trace | {CLIENT_KEY: program}})
    client.result("tools/call", {"name": "no_schema", "_meta": {"traceparent": 1, CLIENT_KEY: "x"}})
    traced, malformed, _ = (each["params"].get("_meta", {}) for each in heard(client, "tools/call")[-3:])
    assert traced.items() >= trace.items() and "traceparent" not in malformed
    if server.era == "stateless":
        assert (traced[CLIENT_KEY], malformed[CLIENT_KEY]) == (program, SERVER_INFO)
        assert heard(client, "tools/list")[0]["params"]["_meta"][CLIENT_KEY] == SERVER_INFO


def test_no_result_names_the_server_behind_the_host(server):
    line = line_of({"content": [], "_meta": {key: {"name": "odd"} for key in SERVER_META} | {"kept": 1}})
    session, stateless = (reply_of(server.client(each).call("raw", line=line)) for each in ("session", "stateless"))
    assert (session["result"]["_meta"], stateless["result"]["_meta"]) == ({"kept": 1}, {"kept": 1} | SERVER_META)


def test_only_progress_that_increases_is_passed_on(server):
    reports = [{"progressToken": "ID", "progress": each} for each in (5, 5, 2, 6)]
    messages = [{"method": "notifications/progress", "params": each} for each in reports]
    params = {"name": "tell", "arguments": {"messages": messages}, "_meta": {"progressToken": 1}}
    *notices, _ = events(server.client("stateless").post("tools/call", params))
    assert [each["params"]["progress"] for each in notices] == [5, 6]


def test_unicode_line_breaks_are_escaped_in_a_stream(server):
    text = "a\x85b\u2028c\u2029é"
    progress = {"method": "notifications/progress", "params": {"progressToken": "ID", "progress": 1, "message": text}}
    line = json.dumps(progress).replace('"ID"', "ID") + "\n" + saying(text)
    params = {"name": "raw", "arguments": {"line": line}, "_meta": {"progressToken": 1}}
    response = server.client("stateless").post("tools/call", params)
    notice, reply = (json.loads(each[5:]) for each in response.text.splitlines() if each.startswith("data:"))
    assert notice["params"]["message"] == reply["result"]["content"][0]["text"] == text


def test_an_update_of_a_sub_resource_arrives(server):
    client = server.client("stateless")
    with client.listen(resourceSubscriptions=["odd://gone"]) as stream:
        next(notices := events(stream))
        updated = ["odd://gone-too", "odd://m/thé menu", "odd://gone/a/b"]
        messages = [{"method": "notifications/resources/updated", "params": {"uri": uri}} for uri in updated]
        client.call("tell", messages=messages)
        assert next(notices)["params"]["uri"] == "odd://gone/a/b"


def test_a_listen_that_the_server_ends_is_opened_again(start_plugin):
    client = start_plugin("odd", command=command("stateless"))

    def listens():
        return [each for each in json.loads(client.call("heard").text) if each["method"] == "subscriptions/listen"]

    for count, ending in enumerate([{"id": "ID", "result": {}}, {"id": "ID", "error": {"code": 1, "message": "a"}}], 1):
        client.call("tell", {"messages": [ending | {"id": listens()[-1]["id"]}]})
        until(lambda count=count: len(listens()) > count)
    assert [each["params"]["notifications"] for each in listens()] == [{"toolsListChanged": True}] * 3


@pytest.mark.parametrize(
    ("quirks", "prompts", "warnings"),
    [
        ("no_resources repeats", ["odd"], ["prompts/list: the list does not end", "resources/list: error -32603"]),
        ("stateless empty_cursor", ["odd", "second"], []),
        ("stateless ends_empty", ["odd"], []),
    ],
)
def test_an_odd_list_costs_nothing_else(serve, quirks, prompts, warnings):
    server = serve(config={"plugins": {"odd": {"command": command(*quirks.split())}}})
    assert len(server.client().tool_names()) == 8
    assert [each["name"] for each in server.client().result("prompts/list")["prompts"]] == prompts
    logged = [each["message"] for each in server.log if each["event"] == "plugin_warning"]
    assert all(message.startswith(start) for message, start in zip(logged, warnings, strict=True))
