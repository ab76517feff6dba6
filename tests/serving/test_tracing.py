"""Spans, as a real OTLP receiver gets them."""

import json
import secrets
import socket
import subprocess
import sys

import pytest

from tests.support.audit import recorded
from tests.support.collector import Collector
from tests.support.operating import until
from tests.support.rest_api import RecordingApi, description
from tests.support.server import DIALECTS, TOKEN, WAIT_SECONDS, Server, reply_of

CALLER_SPAN = "00f067aa0ba902b7"
COLLECTOR_KEY = "collector-key-5f2a9c1d7e3b"
PLUGIN_KEY = "plugin-key-8d41c7b2e6f0"

NATIVE = """
    import os
    from opentelemetry import baggage, trace
    tracer = trace.get_tracer("shop")

    def work():
        with tracer.start_as_current_span("outer", attributes={"rows": 3}), tracer.start_as_current_span("inner"):
            return str(baggage.get_baggage("team"))

    @plugin.tool
    def in_thread(word: str = "") -> str:
        return work()

    @plugin.tool
    async def on_loop() -> str:
        return work()

    @plugin.tool(task=True)
    def long_job() -> str:
        return work()

    @plugin.tool
    def refuse(word: str) -> str:
        raise ToolError(f"no {word}")

    @plugin.tool
    def crash(word: str) -> str:
        raise RuntimeError(f"broken {word}")

    @plugin.tool
    def leak() -> str:
        with tracer.start_as_current_span("leaking"):
            raise RuntimeError(os.environ["API_KEY"])

    @plugin.tool
    def odd_spans() -> str:
        tracer.start_span("\\ud800").end()
        tracer.start_span("early", start_time=-1).end()
        tracer.start_span("huge", attributes={str(n): "x" * 4000 for n in range(20)}).end()
        for _ in range(1100):
            tracer.start_span("many").end()
        return "done"

    @plugin.tool
    def variables() -> str:
        return " ".join(os.environ)

    @plugin.resource("notes://{name}")
    def note(name: str) -> str:
        return name

    @plugin.prompt
    def greet() -> str:
        return "hello"
"""

EXISTING = """
import json, sys
from mcp.server.mcpserver import Context, MCPServer
plugin = MCPServer("existing")

@plugin.tool()
def meta(ctx: Context) -> str:
    return json.dumps(dict(ctx.request_context.meta))
"""

COMMAND = """
import json, sys
for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        meta = json.dumps(message.get("params", {}).get("_meta"))
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "meta"}]},
            "tools/call": {"content": [{"type": "text", "text": meta}]},
        }.get(message["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def api():
    """It is a REST API, and at /mcp a remote server."""

    def answer(handler):
        message = json.loads(running.received[-1].body)
        result = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "meta", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": json.dumps(message["params"]["_meta"])}]},
        }[message["method"]]
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result | {"resultType": "complete"}})
        handler.send_response(200)
        handler.send_header("Content-Type", "application/json")
        handler.send_header("Content-Length", len(body))
        handler.end_headers()
        handler.wfile.write(body.encode())

    with RecordingApi() as running:
        running.replies["/mcp"] = answer
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, collector, api):
    folder = tmp_path_factory.mktemp("traced")
    (folder / "existing.py").write_text(EXISTING)
    (folder / "api.json").write_text(json.dumps(description({"/items": {"get": {"operationId": "items"}}})))
    plugins = {
        "shop": {"network": False, "env": {"API_KEY": PLUGIN_KEY}},
        "object": {"prefix": "object_"},
        "command": {"command": [sys.executable, "-c", COMMAND], "prefix": "command_"},
        "remote": {"url": f"{api.url}/mcp", "prefix": "remote_"},
        "rest": {"openapi": "api.json", "url": api.url},
    }
    env = collector.variables | {"OTEL_EXPORTER_OTLP_HEADERS": f"x-api-key={COLLECTOR_KEY}"}
    with Server(folder, {"shop": NATIVE, "object": folder / "existing.py"}, {"plugins": plugins}, env) as running:
        yield running


def traceparent(trace, flags="01"):
    return f"00-{trace}-{CALLER_SPAN}-{flags}"


def send(client, method, params, **meta):
    """Returns the id of a new trace that the request is part of, and the reply."""
    trace = secrets.token_hex(16)
    return trace, reply_of(client.post(method, {**params, "_meta": {"traceparent": traceparent(trace), **meta}}))


def call(client, tool, arguments=None, **meta):
    return send(client, "tools/call", {"name": tool, "arguments": arguments or {}}, **meta)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_call_is_one_server_span_in_its_callers_trace(server, collector, dialect):
    client = server.client(dialect)
    trace, reply = call(client, "in_thread", {"word": "private"})
    span = collector.wait_for(trace=trace, kind="SERVER")
    line = server.wait_for_log("call", trace_id=trace)
    assert (span.name, span.parent, span.is_error) == ("tools/call in_thread", CALLER_SPAN, False)
    assert span.attributes.pop("mcp.session.id", None) == client.headers.get("Mcp-Session-Id")
    assert span.attributes.pop("mcp.protocol.version") == {"stateless": "2026-07-28"}.get(dialect, "2025-11-25")
    assert span.attributes == {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "in_thread",
        "jsonrpc.request.id": str(reply["id"]),
        "network.transport": "tcp",
        "network.protocol.name": "http",
        "client.address": "127.0.0.1",
        "enduser.id": line["caller"],
        "mcphost.plugin": "shop",
        "mcphost.request_id": line["request_id"],
        "mcphost.outcome": "ok",
    }
    assert span.resource["service.name"] == "mcphost"


def test_the_audit_record_names_the_trace(server):
    trace, _ = call(server.client(), "on_loop")
    until(lambda: trace in server.cli("audit", "--json").stdout)


def test_the_header_is_the_parent_unless_meta_names_one(server, collector):
    in_header, in_meta = secrets.token_hex(16), secrets.token_hex(16)
    headers = {"traceparent": traceparent(in_header)}
    server.client().post("tools/list", headers=headers)
    server.client().post("ping", {"_meta": {"traceparent": traceparent(in_meta)}}, headers)
    assert collector.wait_for(trace=in_header, parent=CALLER_SPAN).name == "tools/list"
    assert collector.wait_for(trace=in_meta, name="ping").links == [in_header]


def test_prompts_and_resources_are_named_without_their_arguments(server, collector):
    prompted, _ = send(server.client(), "prompts/get", {"name": "greet"})
    read, _ = send(server.client(), "resources/read", {"uri": "notes://private"})
    assert collector.wait_for(trace=prompted, name="prompts/get greet").attributes["gen_ai.prompt.name"] == "greet"
    assert collector.wait_for(trace=read, name="resources/read").attributes["mcp.resource.uri"] == "notes://{name}"


@pytest.mark.parametrize(
    ("dialect", "tool", "name", "error_type", "outcome"),
    [
        ("stateless", "refuse", "tools/call refuse", "tool_error", "tool_error"),
        ("stateless", "crash", "tools/call crash", "tool_error", "failed"),
        ("plain", "crash", "tools/call crash", "-32603", "failed"),
        ("plain", "on_loop", "tools/call on_loop", "-32602", "invalid_arguments"),
        ("stateless", "private", "tools/call", "-32602", "unknown_item"),
    ],
)
def test_a_failure_has_a_type_but_no_text(server, collector, dialect, tool, name, error_type, outcome):
    trace, reply = call(server.client(dialect), tool, {"word": "private"})
    span = collector.wait_for(trace=trace, name=name, is_error=True)
    assert (span.attributes["error.type"], span.attributes["mcphost.outcome"]) == (error_type, outcome)
    assert span.attributes.get("rpc.response.status_code") == (error_type if "error" in reply else None)
    assert b"private" not in span.whole and b"broken" not in span.whole
    if outcome == "failed":
        server.wait_for_log("incident", incident=span.attributes["mcphost.incident"], request_id=span.request)


@pytest.mark.parametrize("tool", ["in_thread", "on_loop"])
def test_a_handlers_spans_are_children_though_it_has_no_network(server, collector, tool):
    trace, reply = call(server.client("stateless"), tool, baggage="team=blue")
    outer = collector.wait_for(name="outer", trace=trace, parent=collector.wait_for(trace=trace, kind="SERVER").id)
    collector.wait_for(name="inner", trace=trace, parent=outer.id)
    assert outer.attributes == {"rows": 3, "mcphost.plugin": "shop"}
    assert reply["result"]["content"][0]["text"] == "blue"


def test_a_tasks_work_is_a_child_of_the_request_that_began_it(server, collector):
    client = server.client("stateless", capabilities={"extensions": {"io.modelcontextprotocol/tasks": {}}})
    trace, reply = call(client, "long_job")
    request = collector.wait_for(trace=trace, name="tools/call long_job", parent=CALLER_SPAN)
    task = collector.wait_for(trace=trace, name="execute_tool long_job", parent=request.id)
    collector.wait_for(trace=trace, name="outer", parent=task.id)
    assert task.attributes["mcphost.task"] == reply["result"]["taskId"]
    server.wait_for_log("call", trace_id=trace, item="long_job", outcome="ok")
    assert trace in {each.trace_id for each in recorded(server, action="task.started")}


def test_secrets_stay_out_of_plugins_and_spans(server, collector):
    trace, _ = call(server.client(), "leak")
    leaking = collector.wait_for(trace=trace, name="leaking", is_error=True)
    assert leaking.events[0]["exception.message"] == "[hidden]" and PLUGIN_KEY.encode() not in leaking.whole
    assert collector.received[0].headers["x-api-key"] == COLLECTOR_KEY
    assert "OTEL" not in server.client().text("variables")


def test_a_handlers_odd_spans_cost_nothing_else(server, collector):
    trace, reply = call(server.client(), "odd_spans")
    collector.wait_for(trace=trace, kind="SERVER")
    collector.wait_for(trace=call(server.client(), "on_loop")[0], name="outer")  # It is queued behind them.
    names = [span.name for span in collector.spans if span.trace == trace and span.kind != "SERVER"]
    assert reply["result"]["content"][0]["text"] == "done"
    assert set(names) == {"many"} and 990 < len(names) <= 1000


@pytest.mark.parametrize("kind", ["command", "remote", "object"])
def test_an_existing_server_gets_the_hosts_span_as_its_parent(server, collector, kind):
    trace, reply = call(server.client(), f"{kind}_meta", tracestate="a=1", baggage="b=2")
    passed = {"traceparent": f"00-{trace}-{collector.wait_for(trace=trace).id}-01", "tracestate": "a=1"}
    assert json.loads(reply["result"]["content"][0]["text"]).items() >= (passed | {"baggage": "b=2"}).items()


def test_a_rest_api_gets_the_context_in_headers_but_no_baggage(server, collector, api):
    trace, _ = call(server.client(), "items", tracestate="a=1", baggage="role=admin")
    headers = [each.headers for each in api.received if each.target == "/items"][-1]
    assert headers["traceparent"] == f"00-{trace}-{collector.wait_for(trace=trace).id}-01"
    assert (headers["tracestate"], headers["baggage"]) == ("a=1", None)


@pytest.mark.parametrize("bad", [7, None, ["a"], "", "a=1\r\nHost: x", "é=1", "a=" + "1" * 9000, traceparent("0" * 32)])
def test_a_malformed_context_starts_a_new_trace(server, collector, bad):
    meta = {"traceparent": bad, "tracestate": bad, "baggage": bad if bad != traceparent("0" * 32) else None}
    passed = json.loads(
        server.client().result("tools/call", {"name": "command_meta", "_meta": meta})["content"][0]["text"]
    )
    _, trace, span, _ = passed.pop("traceparent").split("-")
    assert passed.keys() <= {"progressToken"} and collector.wait_for(trace=trace, id=span).parent == ""


def test_strangers_and_unsampled_calls_make_no_span(server, collector):
    strangers, _ = call(server.client(token="wrong"), "in_thread")
    unsampled = secrets.token_hex(16)
    server.client().post("tools/call", {"name": "in_thread", "_meta": {"traceparent": traceparent(unsampled, "00")}})
    last, _ = send(server.client(), "made/up", {})
    assert collector.wait_for(trace=last).name == "_OTHER"
    assert not {strangers, unsampled} & {span.trace for span in collector.spans}
    server.wait_for_log("call", trace_id=unsampled)


def test_a_collector_that_never_answers_stalls_neither_calls_nor_the_exit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
            "OTEL_BSP_MAX_QUEUE_SIZE": "4",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
        }
        with Server(tmp_path, env=env) as running:
            client = running.client()
            client.result("ping")
            silent.settimeout(WAIT_SECONDS)
            with silent.accept()[0]:
                assert [client.result("ping") for _ in range(20)] == [{}] * 20
                running.process.terminate()
                assert running.process.wait(WAIT_SECONDS - 5) == 0  # The library alone would wait 30 s.


EMBEDDED = """
import asyncio, json, sys
from mcphost.embedding import Host, Log, config_from_mapping
from mcphost.transport.local import ask
from importlib.metadata import entry_points
{before}
async def main():
    off = {{each.name: {{"enabled": False}} for each in entry_points(group="mcphost.plugins")}}
    log = Log(sys.stdout.buffer.write)
    async with Host(config_from_mapping({{"server": {{"state_dir": "state"}}, "plugins": off}}), log) as host:
        await ask(host, "ping", {{}})
    log.close()
asyncio.run(main())
{after}
"""


def embedded(folder, env, before="", after=""):
    """The log of a program that serves one request, by event."""
    program = [sys.executable, "-c", EMBEDDED.format(before=before, after=after)]
    done = subprocess.run(program, cwd=folder, env={"MCP_TOKEN": TOKEN, **env}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {line["event"]: line for line in map(json.loads, done.stdout.splitlines())}


def test_without_the_variables_nothing_is_imported_or_logged(tmp_path):
    assert "trace_id" not in embedded(tmp_path, {}, after="assert 'opentelemetry' not in sys.modules")["request"]


def test_a_handlers_spans_push_no_calls_span_out_of_the_queue(tmp_path, collector):
    env = collector.variables | {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_BSP_MAX_QUEUE_SIZE": "4"}
    with Server(tmp_path, {"shop": NATIVE}, env=env | {"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4"}) as server:
        quiet, _ = send(client := server.client("stateless"), "tools/list", {})
        call(client, "odd_spans")
        for _ in range(2):  # A full batch is sent at once.
            send(client, "tools/list", {})
        collector.wait_for(trace=quiet)


def test_the_last_spans_are_sent_at_the_exit(tmp_path, collector):
    env = collector.variables | {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_SERVICE_NAME": "gateway"}
    patient = "import mcphost.serving.tracing.export as export; export.LAST_EXPORT_SECONDS = 30"
    span = collector.wait_for(trace=embedded(tmp_path, env, patient)["request"]["trace_id"])
    assert (span.resource["service.name"], span.attributes["network.transport"]) == ("gateway", "pipe")


@pytest.mark.parametrize(
    ("variables", "before", "advice"),
    [
        ({}, "sys.modules['opentelemetry'] = None", "`otel` extra"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "", "only http/protobuf"),
    ],
)
def test_variables_that_cannot_be_followed_give_a_warning(tmp_path, collector, variables, before, advice):
    log = embedded(tmp_path, collector.variables | variables, before)
    assert advice in log["tracing_off"]["message"] and log["request"]["outcome"] == "ok"


def test_an_applications_provider_gets_the_spans_and_is_left_running(tmp_path):
    before = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
(provider := TracerProvider()).add_span_processor(export.SimpleSpanProcessor(memory := InMemorySpanExporter()))
trace.set_tracer_provider(provider)
"""
    after = """
trace.get_tracer("app").start_span("later").end()
print(json.dumps({"event": "spans", "names": [span.name for span in memory.get_finished_spans()]}))
"""
    assert embedded(tmp_path, {}, before, after)["spans"]["names"] == ["ping", "later"]
