"""Seeded fuzzing of what the host parses. A finding is printed with the input that made it."""

import contextlib
import http.client
import json
import sys
import tempfile
from pathlib import Path
from random import Random

import tomli_w

from benchmarks.load import HELLO, Request, small_call, tool_call
from benchmarks.servers import ROOT
from benchmarks.stress.endurance import PLUGIN
from benchmarks.stress.harness import capped_host, verdict
from benchmarks.stress.mutation import damage_bytes, damage_json, damage_value
from mcphost.config import Config, ConfigError, load_config
from mcphost.protocol.uris import UriTemplate

CASES = 20_000
REQUESTS = [
    ("initialize", HELLO),
    ("tools/list", {"cursor": ""}),
    ("tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}, "_meta": {"progressToken": 1}}),
    (
        "tools/call",
        {"name": "add_sync", "arguments": {"a": 1, "b": 2}, "requestState": "AAAA", "inputResponses": {"a": {}}},
    ),
    ("resources/read", {"uri": "bench://you"}),
    ("resources/subscribe", {"uri": "bench://you"}),
    ("logging/setLevel", {"level": "debug"}),
    (
        "completion/complete",
        {"ref": {"type": "ref/resource", "uri": "bench://{name}"}, "argument": {"name": "name", "value": ""}},
    ),
    ("notifications/cancelled", {"requestId": 1}),
]
EXTRA_HEADERS = {"Host": "localhost:80", "Origin": "http://localhost", "X-Forwarded-For": "10.0.0.1, [::1]:80"}
TEXT = {"type": "text", "text": "a", "annotations": {"priority": 1}, "_meta": {"a": 1}}
MEDIA = [
    TEXT,
    {"type": "image", "data": "AA==", "mimeType": "a"},
    {"type": "resource", "resource": {"uri": "a:", "text": ""}},
]
ASKING = {"a": {"method": "elicitation/create", "params": {"mode": "url", "message": "a"}}}
PLUGIN_MESSAGES = [
    {"id": "ID", "result": {"content": MEDIA, "structuredContent": {"a": [1]}, "isError": False, "_meta": {"a": 1}}},
    {"id": "ID", "result": {"messages": [{"role": "user", "content": TEXT}]}},
    {"id": "ID", "result": {"resultType": "input_required", "inputRequests": ASKING, "requestState": "a"}},
    {"id": "ID", "error": {"code": 1, "message": "a", "data": {"mcphost/fault": "declined"}}},
    {"method": "notifications/progress", "params": {"progressToken": "ID", "progress": 1, "total": 2, "message": "a"}},
    {
        "method": "notifications/message",
        "params": {"level": "info", "data": {"a": 1}, "_meta": {"mcphost/request": "ID"}},
    },
    {"method": "notifications/resources/updated", "params": {"uri": "bench://you"}},
    {"method": "mcphost/log", "params": {"level": "info", "message": "a", "fields": {"a": 1}}},
    {"id": "ID", "method": "roots/list", "params": {}},
]


def _exchange(connection, headers, body, statuses):
    """Raises unless the reply is a refusal by Tornado or well-formed JSON-RPC."""
    try:
        connection.request("POST", "/mcp", body, headers)
        response = connection.getresponse()
        data = response.read()
    except BaseException:
        connection.close()
        raise
    assert response.status in statuses and b"Traceback" not in data, (response.status, data)
    if not data:
        connection.close()
        assert response.status in (202, 400), response.status
        return
    reply = json.loads(data.rpartition(b"\ndata: ")[2])
    assert reply["jsonrpc"] == "2.0" and "id" in reply and ("result" in reply) != ("error" in reply), reply


def _run(title, make_case, check):
    random, findings = Random(title), 0
    for _ in range(CASES):
        case = make_case(random)
        try:
            check(*case)
        except Exception as error:
            if (findings := findings + 1) <= 5:
                print(f"{error!r:.300} from {case!r:.1000}")
    return verdict(not findings, f"fuzzing {title}: {findings} findings in {CASES:,} cases")


def _against(host):
    connection = http.client.HTTPConnection("127.0.0.1", host.port, timeout=20)
    dialects = ("stateless", "session", "plain")
    seeds = [Request(method, params, "", dialect).encode(host) for method, params in REQUESTS for dialect in dialects]
    refusals = {200, 202, 400, 401, 403, 404, 406}

    def envelope(random):
        headers, body = random.choice(seeds)
        return connection, headers, damage_json(random, json.loads(body)), refusals

    def header(random):
        headers, body = random.choice(seeds)
        name, value = random.choice(list((headers | EXTRA_HEADERS).items()))
        damaged = damage_bytes(random, value.encode()).translate(None, b"\r\n\0")
        return connection, headers | {name: damaged}, body.encode(), refusals

    calls = [tool_call("say", {"hex": "HEX"}, "", dialect, _meta={"progressToken": 1}) for dialect in dialects]
    calls += [Request("prompts/get", call.params, "", call.dialect) for call in calls]
    puppetry = [call.encode(host) for call in calls]

    def channel(random):
        message = random.choice(PLUGIN_MESSAGES)
        # For any other client the host itself would ask again, for ten seconds.
        headers, body = puppetry[0] if "inputRequests" in str(message) else random.choice(puppetry)
        told = damage_json(random, {"jsonrpc": "2.0", **message})
        return connection, headers, body.replace("HEX", told.hex()).encode(), {200, 400, 500, 503}

    for title, make_case in (("the envelope", envelope), ("headers", header), ("the plugin channel", channel)):
        yield _run(title, make_case, _exchange)
    small_call().send(host)


def _template_case(random):
    template = random.choice([b"a://{x}/b/{+y}.txt", b"a://h{/x,y}{?q,r}", b"{x}.{y}{#z}"])
    uri = random.choice([b"a://1/b/2/3.txt", b"a://h/1/2?q=%41&r=", b"1.2#3%2e%2e/"])
    return [
        (damage_bytes(random, each) if random.random() < 0.6 else each).decode(errors="replace")
        for each in (template, uri)
    ]


def _check_template(template, uri):
    try:
        parsed = UriTemplate(template)
    except ValueError:
        return
    for name, value in (parsed.match(uri) or {}).items():
        assert name in parsed.names and (".." not in value.split("/") or "?" in uri)


def _configurations(file):
    example = {
        **json.loads(Config().model_dump_json(exclude_none=True)),
        "oauth": {"enabled": True, "issuers": [{"issuer": "a", "audience": "a", "jwks_url": "https://a"}]},
        "plugins": {"a": {"path": "~/a.py", "write": ["a"], "settings": {"a": {"env": "A"}, "b": [{"file": "~/b"}]}}},
    }
    example["server"] |= {"public_url": "https://a:1", "trusted_proxies": ["10.0.0.0/8"], "allowed_hosts": ["a:1"]}

    def case(random):
        with contextlib.suppress(TypeError, AttributeError, ValueError):  # what TOML cannot hold
            if random.random() < 0.6:
                return [tomli_w.dumps(damage_value(random, example)).encode()]
        return [damage_bytes(random, tomli_w.dumps(example).encode())]

    def check(data):
        file.write_bytes(data)
        try:
            load_config(file).private_paths  # noqa: B018
        except ConfigError as error:
            assert len(str(error).splitlines()) == 1, error

    return _run("the configuration", case, check)


def fuzz():
    puppet = {"command": [sys.executable, str(ROOT / "benchmarks/stress/puppet.py")], "timeout_seconds": 2}
    with capped_host(
        {"bench": {"source": PLUGIN}, "puppet": puppet}, server={"trusted_proxies": ["127.0.0.1"]}
    ) as host:
        yield from _against(host)
        records = map(json.loads, host.deployment.log.read_bytes().splitlines()[:-1])
        own_faults = {record["traceback"] for record in records if "/mcphost/" in (record.get("traceback") or "")}
    yield verdict(
        not own_faults, "\n".join([f"{len(own_faults)} tracebacks of the host's own in its log", *own_faults])
    )
    yield _run("URI templates", _template_case, _check_template)
    with tempfile.TemporaryDirectory() as folder:
        yield _configurations(Path(folder, "mcphost.toml"))
