"""The configurations in etc/."""

import shutil
import subprocess

import pytest

from mcphost.config import load_config
from tests.support.credentials import WHOAMI, example_config, new_key
from tests.support.programs import ROOT, require


@pytest.mark.parametrize("name", ["tokens.toml", "public-api.toml"])
def test_an_example_loads_as_it_is_and_with_its_comments_taken_up(name, tmp_path):
    assert load_config(ROOT / "etc" / name).server.host == "127.0.0.1"
    lines = (ROOT / "etc" / name).read_text().splitlines()
    taken_up = [line[2:] if line.startswith("# [[") or (line[:2] == "# " and " = " in line) else line for line in lines]
    (tmp_path / name).write_text("\n".join(taken_up))
    assert len(load_config(tmp_path / name).oauth.issuers) == (name == "public-api.toml")


def test_tokens_toml_allows_30_tool_calls_and_120_requests(serve):
    client = serve({"demo": WHOAMI}, example_config("tokens.toml")).client()
    assert [client.call("whoami").status_code for _ in range(31)] == [200] * 30 + [429]
    assert [client.post("ping").status_code for _ in range(91)] == [200] * 90 + [429]


@pytest.mark.parametrize("dialect", ["plain", "session"])
def test_the_whole_flow_of_public_api_toml(serve, dialect):
    server = serve({"demo": WHOAMI}, example_config("public-api.toml"))
    key, http = new_key(server, "client", "demo"), server.http
    assert server.url == server.origin + "/api/mcp"

    client = server.client(dialect, token=None)
    if dialect == "plain":
        assert client.post("tools/list").json()["error"]["message"] == "Invalid or missing session"
        client.headers["Mcp-Session-Id"] = client.post("initialize").headers["mcp-session-id"]
    assert client.post("notifications/initialized").status_code == 202
    assert client.result("ping") == {}
    assert client.tool_names() == ["whoami", "address"]

    refused = client.call("whoami")
    assert refused.status_code == 401
    resource = http.get(refused.headers["www-authenticate"].split('resource_metadata="')[1].rstrip('"')).json()
    assert resource["resource"] == server.url
    metadata = http.get(resource["authorization_servers"][0] + "/.well-known/oauth-authorization-server").json()
    form = {"grant_type": "client_credentials", "client_id": key.id, "client_secret": key.secret}
    granted = http.post(metadata["token_endpoint"], data=form | {"resource": resource["resource"]}).json()

    client.headers["Authorization"] = f"Bearer {granted['access_token']}"
    assert client.text("whoami") == key.principal
    assert http.get(server.url, headers=client.headers).status_code == 405
    assert http.delete(server.url, headers=client.headers).status_code == 200
    ended = client.call("whoami")
    assert (ended.status_code, ended.json()["error"]["message"]) == (404, "Invalid or missing session")


def test_a_missing_session_says_how_to_get_one(serve):
    refused = serve(config=example_config("public-api.toml")).client(token=None).post("tools/list")
    assert "Send initialize, then send the MCP-Session-Id" in refused.json()["error"]["data"]


def test_a_429_names_the_limit_and_the_log_names_the_caller(serve):
    server = serve({"demo": WHOAMI}, example_config("tokens.toml"))
    key = new_key(server, "token", requests_per_minute=2, tools_per_minute=1)
    client = server.client(token=key.secret)
    _, call, _, ping = client.call("whoami"), client.call("whoami"), client.post("ping"), client.post("ping")
    assert call.json()["error"]["data"] == "requests_per_minute = 2 or tools_per_minute = 1, for this credential"
    assert ping.json()["error"]["data"] == "requests_per_minute = 2, for this credential"
    assert server.wait_for_log("request", outcome="rate_limited")["caller"] == key.principal


def test_the_manuals_session_example_works(serve):
    server = serve({"demo": WHOAMI}, {"sessions": {"required": True}})
    section = (ROOT / "docs/authentication.md").read_text().partition("## Required sessions")[2]
    script = section.split("```")[1].removeprefix("sh").replace("http://127.0.0.1:9292", server.origin)
    require(shutil.which("curl"), "curl")
    assert b"whoami" in subprocess.check_output(["sh", "-c", script], env=server.env | {"no_proxy": "*"})
