"""However a plugin is given a secret, its words carry it to no caller and no operator."""

import json
import sys

import pytest

from mcphost.config import config_from_mapping
from mcphost.hosting.process.output import MAX_LINE_BYTES
from mcphost.hosting.process.plugin_secrets import read_settings, secrets_of_program
from mcphost.redaction import HostSecrets
from tests.support.server import Server, events

LEAKY = """
import os, sys, urllib.parse
from pydantic import BaseModel, SecretStr

class Extra(BaseModel):
    phrase: SecretStr | None = None

class Settings(BaseModel):
    api_key: str
    dsn: str
    named: str
    region: str
    extra: Extra

plugin = Plugin(settings=Settings)

def words(ctx):
    given = ctx.settings
    parts = [given.api_key, given.dsn, given.named, given.extra.phrase.get_secret_value(), os.environ["PASSED"]]
    return " ".join([*parts, urllib.parse.quote(given.api_key, ""), given.region])

@plugin.tool
def refuse(ctx: Context) -> str:
    raise ToolError(words(ctx))

@plugin.tool
def fail(ctx: Context) -> str:
    raise ValueError(words(ctx))

@plugin.tool
async def chatter(ctx: Context) -> str:
    print(words(ctx), flush=True)
    ctx.log.warning(words(ctx))
    ctx.progress(1, message=words(ctx))
    ctx.notify(words(ctx), "warning")
    return "done"

@plugin.tool
def cut(ctx: Context, limit: int) -> str:
    line = "x" * (limit - 6) + ctx.settings.api_key + "y" * limit
    print(line, flush=True)
    ctx.log.warning(line)
    return "done"

@plugin.tool
def fail_at_length(ctx: Context) -> str:
    raise ValueError("x" * (4000 - len("ValueError: ") - 5) + ctx.settings.api_key)

@plugin.tool
def die(ctx: Context) -> str:
    print(words(ctx), flush=True)
    os._exit(1)
"""
BROKEN = "import os\nraise RuntimeError('cannot use ' + os.environ['PASSED'])"
SERVER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    said = " ".join(sys.argv[1:])
    reply = {
        "initialize": {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
                                  "serverInfo": {"name": "s", "version": "1"}}},
        "tools/list": {"result": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}},
        "tools/call": {"result": {"isError": True, "content": [
            {"type": "text", "text": said}, {"type": "resource", "resource": {"uri": "a://b", "text": said}}]}},
    }.get(asked["method"], {"error": {"code": -32601, "message": "no"}})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""
CLEAN = "[hidden] postgres://app:[hidden]@db/shop [hidden] [hidden] [hidden] [hidden] eu-central-1"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Every secret starts with "QQ"."""
    settings = {
        "api_key": "QQ/literal key",
        "dsn": "postgres://app:QQ%40in-url@db/shop",
        "named": {"env": "NAMED"},
        "region": "eu-central-1",
        "extra": {"phrase": "QQ-by-schema"},
    }
    tables = {
        "leaky": {"settings": settings, "env": ["PASSED"]},
        "broken": {"env": ["PASSED"]},
        "other": {"command": [sys.executable, "-c", SERVER, "--token", "QQ-argument"], "pass_errors": True},
    }
    env = {"NAMED": "QQ-referenced", "PASSED": "QQ-passed-on"}
    folder = tmp_path_factory.mktemp("secrets")
    with Server(folder, {"leaky": LEAKY, "broken": BROKEN}, {"plugins": tables}, env) as running:
        yield running
    assert "QQ" not in json.dumps(running.log)


def test_a_tool_error_keeps_its_ordinary_words(server):
    assert server.client().call("refuse").json()["result"]["content"][0]["text"] == CLEAN


def test_an_error_result_that_is_passed_on(server):
    result = server.client("session").call("echo").json()["result"]
    assert result["content"][0]["text"] == "--token [hidden]"
    assert result["content"][1]["resource"]["text"] == "--token [hidden]"


def test_progress_log_messages_and_output(server):
    client = server.client("session")
    client.result("logging/setLevel", {"level": "info"})
    with client.stream("tools/call", {"name": "chatter", "_meta": {"progressToken": 1}}) as stream:
        progress, message, _ = events(stream)
    assert (progress["params"]["message"], message["params"]["data"]) == (CLEAN, CLEAN)
    server.wait_for_log("plugin_output", line=CLEAN)
    server.wait_for_log("plugin_log", message=CLEAN)


def test_a_secret_across_the_line_limit(server):
    server.client().text("cut", limit=MAX_LINE_BYTES)
    server.wait_for_log("plugin_output", line=lambda text: text.endswith("x[hidde"))
    server.wait_for_log("plugin_log", message=lambda text: text.endswith("x[hidde..."))


def test_a_secret_across_the_end_of_an_incidents_text(server):
    server.client().call("fail_at_length")
    server.wait_for_log("incident", exception=lambda text: text.endswith("x[hidden]..."))


def test_what_commands_print(server):
    assert CLEAN in server.cli("call", "fail", check=False).stderr
    for command in ("status",), ("plugins", "list"), ("plugins", "show", "broken"):
        printed = server.cli(*command, "--json", check=False).stdout
        assert "cannot use [hidden]" in printed and "QQ" not in printed


def test_incidents_and_last_words(server):
    server.client().call("fail")
    server.wait_for_log("incident", exception=f"ValueError: {CLEAN}")
    server.client().call("die")
    server.wait_for_log("incident", traceback=lambda text: str(text).split("\n")[-1] == CLEAN)


def shown(text, environment=None, **table):
    config = config_from_mapping({"plugins": {"p": table}}).plugins["p"]
    known = HostSecrets()
    for secret in *read_settings(config)[1], *secrets_of_program(config, environment or {}):
        known.add(secret)
    return known.hide_from_operator(text)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("apiKey", "open-sesame"),
        ("DB_PASSWORD_2", "open-sesame"),
        ("tokens", ["open-sesame"]),
        ("auth", {"user": "administrator", "value": "open-sesame"}),
        ("headers", {"Authorization": "Bearer open-sesame"}),
        ("auth_header", "Basic dXNlcjpvcGVuLXNlc2FtZQ=="),
        ("url", "https://api.example.com/v1?format=json&api_key=open-sesame#top"),
        ("url", "redis://:open%2Dsesame@cache:6379/0"),
        ("dsn", "host=db password='open-sesame' dbname=shop"),
        ("dsn", "Server=db;Pwd=open-sesame;Database=shop"),
        ("account", '{"type": "service", "private_key": "open-sesame"}'),
    ],
)
def test_literal_settings_that_are_secrets(name, value):
    assert shown("open-sesame administrator", settings={name: value}) == "[hidden] administrator"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("root", "/srv/data/reports"),
        ("key_file", "certs/server.key"),
        ("ssh_key", __file__),
        ("region", "eu-central-1"),
        ("max_rows", 100_000_000),
        ("primary_key", "customer_id"),
        ("keyboard", "international"),
        ("token_url", "https://login.example.com/oauth/token?format=compact-json"),
        ("database", "postgres://reporting@db.example.com:5432/shop"),
        ("model", "text-embedding-3-large"),
    ],
)
def test_ordinary_settings_are_not(name, value):
    assert shown(str(value), settings={name: value}) == str(value)


def test_short_passwords_and_random_parts_of_urls():
    settings = {"dsn": "mysql://app:pw@db/shop", "hook": "https://hooks.example.com/T01/a1B2c3D4e5F6g7H8i9J0k1"}
    expected = "mysql://[hidden]db/shop https://hooks.example.com/T01/[hidden]"
    assert shown(" ".join(settings.values()), settings=settings) == expected


@pytest.mark.parametrize(
    "arguments",
    [
        ["--api-key", "open-sesame"],
        ["--password=open-sesame"],
        ["-e", "GITHUB_TOKEN=open-sesame"],
        ["--header", "Authorization: Bearer open-sesame"],
        ["-u", "ann:open-sesame"],
        ["postgresql://ann:open-sesame@db/shop"],
    ],
)
def test_arguments_that_are_secrets(arguments):
    command = ["server", "--repository", "projects/site", *arguments]
    assert shown("open-sesame projects/site", command=command) == "[hidden] projects/site"


def test_a_passed_variable_is_a_secret_unless_it_is_plainly_ordinary():
    given = {"ANY": "open-sesame", "AWS_REGION": "eu-central-1", "CACHE": "/var/cache/app", "MOST": "100000000"}
    assert shown(" ".join(given.values()), given, env=list(given)) == "[hidden] eu-central-1 /var/cache/app 100000000"


def test_a_variable_that_is_written_out_is_judged_by_its_name():
    given = {"API_KEY": "open-sesame", "GREETING": "good morning"}
    assert shown("open-sesame good morning", given, env=given) == "[hidden] good morning"
