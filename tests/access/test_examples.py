"""The configurations in etc/."""

import pytest

from mcphost.config import load_config
from tests.support.credentials import WHOAMI, example_config, new_key
from tests.support.programs import ROOT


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
