"""What a running host records of each way to call, and how `mcphost audit` shows it."""

import asyncio
import csv
import io
import json
import time
from datetime import datetime, timedelta, timezone

import pytest

from mcphost.audit import Actor
from mcphost.operations.audit import ListOwnCalls
from mcphost.operations.control import ask_service
from tests.support.audit import recorded
from tests.support.collector import Collector
from tests.support.credentials import new_key
from tests.support.sandbox import PROBE, needs_protection
from tests.support.server import DIALECTS, TOKEN, Client, Server

PLUGIN = """
@plugin.tool
def echo(text: str) -> str:
    return text

@plugin.tool
def named(text: str) -> str:
    return "done"

@plugin.tool
def broken() -> str:
    raise ValueError("the cause")

@plugin.resource("note://{name}")
def note(name: str) -> str:
    return name

@plugin.prompt
def greet() -> str:
    return "hello"
"""
CONFIG = {"audit": {"arguments": ["a/nam*", "a/misspelt"]}, "toolsets": {"found": {"tools": ["*"], "search": True}}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("host"), {"a": PLUGIN, "probe": PROBE}, CONFIG) as running:
        yield running


@pytest.fixture
def key(server):
    return new_key(server, "token", "a", name="ada")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_call_is_recorded_as_its_log_line_has_it_without_its_arguments(server, key, dialect):
    began, client = time.time(), server.client(dialect, key.secret)
    client.headers["User-Agent"] = "notes/1.0"
    client.tool_names()
    client.text("echo", text="private")
    line = server.wait_for_log("call", caller=key.principal)
    [record] = recorded(server, caller=key.principal)
    assert (record.caller_name, record.client, record.address) == ("ada", "notes/1.0", "127.0.0.1")
    assert (record.action, record.plugin, record.subject, record.outcome) == ("call", "a", "echo", "ok")
    assert (record.request_id, record.duration_ms) == (line["request_id"], line["duration_ms"])
    assert began < record.time < time.time() and "private" not in repr(record)


def test_resources_prompts_and_calls_through_search_are_recorded(server, key):
    client = server.client(token=key.secret)
    client.result("resources/read", {"uri": "note://private"})
    client.result("prompts/get", {"name": "greet"})
    Client(server.http, server.url + "/found", "plain", key.secret).text(
        "call_tool", name="named", arguments={"text": "x"}
    )
    assert [(each.method, each.subject, each.arguments) for each in recorded(server, caller=key.principal)] == [
        ("resources/read", "note://{name}", None),
        ("prompts/get", "greet", None),
        ("tools/call", "named", '{"text":"x"}'),
    ]


def test_failures_and_refusals_are_recorded_with_the_tool_that_was_asked_for(server):
    key = new_key(server, "token", "a", tools_per_minute=4)
    client = server.client(token=key.secret)
    incident = client.call("broken").json()["error"]["data"]["incident"]
    for tool in ("echo", "run", f"is_{key.secret}", "named"):
        client.call(tool)
    assert [(each.subject, each.outcome, each.incident) for each in recorded(server, caller=key.principal)] == [
        ("broken", "failed", incident),
        ("echo", "invalid_arguments", None),
        ("run", "insufficient_scope", None),
        ("is_[hidden]", "unknown_item", None),
        ("named", "rate_limited", None),
    ]


def test_a_stranger_is_recorded_without_the_token_or_tool_that_they_sent(server):
    began = time.time()
    server.client(token="a-guess").call("secret_name")
    [record] = recorded(server, since=began)
    assert (record.action, record.outcome, record.caller, record.address) == (
        "request",
        "unauthorized",
        None,
        "127.0.0.1",
    )
    assert "a-guess" not in repr(record) and "secret_name" not in repr(record)


def test_named_arguments_are_cut_short_and_hold_no_known_secret(server, key):
    client = server.client(token=key.secret)
    client.text("named", text=f"{TOKEN} and {key.secret}")
    client.text("named", text="é" * 100_000)
    hidden, long = (each.arguments for each in recorded(server, caller=key.principal))
    assert json.loads(hidden) == {"text": "[hidden] and [hidden]"}
    assert long.startswith('{"text"') and long.endswith("...") and len(long) == 2**14 + 3


def test_a_traced_call_has_its_callers_trace_id(serve):
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"
    with Collector() as collector:
        server = serve({"a": PLUGIN}, env=collector.variables)
        meta = {"traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"}
        server.client("stateless").result("tools/call", {"name": "echo", "arguments": {"text": "x"}, "_meta": meta})
        assert [each.trace_id for each in recorded(server, action="call")] == [trace_id]
        server.stop()


def test_a_pattern_that_names_no_tool_is_reported(server):
    assert "a/misspelt" in server.wait_for_log("rule_warning", table="audit")["message"]


def test_commands_calls_are_recorded_with_a_service_or_without(server, tmp_path):
    began, stopped = time.time(), Server(tmp_path, {"a": PLUGIN})
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"text": "x"}}}
    for host in (server, stopped):
        host.cli("call", "echo", '{"text": "x"}')
    stopped.cli("stdio", input=json.dumps(call) + "\n")
    records = recorded(server, since=began) + recorded(stopped)
    assert {(each.caller, each.subject, each.outcome) for each in records} == {("local", "echo", "ok")}
    assert [each.client.partition(" (")[0] for each in records] == ["command line", "command line", "stdio"]


def test_a_callers_own_calls_exclude_those_of_one_who_takes_their_id_as_a_name(server, key):
    mimic = new_key(server, "token", "a", name=key.principal)
    server.client(token=key.secret).text("echo", text="x")
    server.client(token=mimic.secret).text("named", text="x")
    request = ListOwnCalls().as_request(Actor(key.principal))
    [page] = asyncio.run(ask_service(server.state, **request))
    assert len(page["records"]) == 1 and "echo" in page["records"][0]


@needs_protection("hiding")
@pytest.mark.parametrize("name", ["audit.db", "audit.db-wal", "audit-seen.json"])
def test_a_plugin_can_neither_read_nor_change_the_trail(server, name):
    assert recorded(server) and (file := server.state / name).exists()
    for mode in ("rb", "ab"):
        assert server.client().text("run", code=f"open({str(file)!r}, {mode!r})") == "denied"


def test_the_command_filters_and_prints_tables_json_and_csv(server, key):
    client, hostile = server.client(token=key.secret), "=cmd()\n\x1b[2J\u202e"
    client.text("echo", text="x")
    between = datetime.now(timezone(timedelta(hours=2))).isoformat()
    for tool in ("broken", "broken", hostile):
        client.call(tool)
    assert len(recorded(server, caller=key.principal)) == 4
    mine = ["audit", "--caller", key.principal]
    found = server.cli_json(*mine, "--plugin=a", "--tool=broken", "--outcome=failed", "--action=call", "--since=1h")
    assert [each["subject"] for each in found] == ["broken", "broken"]
    assert [each["subject"] for each in server.cli_json(*mine, "--until", between)] == ["echo"]
    rows = list(csv.DictReader(io.StringIO(server.cli(*mine, "--csv").stdout)))
    assert [row["subject"] for row in rows] == [r"'=cmd()\n\x1b[2J\u202e", "broken", "broken", "echo"]
    table = server.cli(*mine, "--limit=2")
    _, _, first, second = table.stdout.splitlines()
    assert r"=cmd()\n\x1b[2J\u202e" in first and f"incident={found[0]['incident']}" in second
    assert "newest 2" in table.stderr and "Warning" not in table.stderr
    assert len(recorded(server, caller=key.principal, subject="a/broken")) == 2
    assert recorded(server, subject="b/broken") == recorded(server, plugin="b", subject="a/broken") == []
    assert "no record at all has the action calls" in server.cli(*mine, "--action=calls").stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--since=soon"], "such as 2026"), (["--caller="], "empty"), (["--since=1h", "--until=2h"], "earlier than")],
)
def test_a_bad_filter_is_refused(idle, options, cause):
    done = idle.cli("audit", *options, check=False)
    assert done.returncode == 2 and cause in done.stderr
