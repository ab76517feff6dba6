"""The guards, and their order."""

import pytest

from mcphost.access.secrets import digest_of
from tests.support.credentials import OAUTH, WHOAMI, eventually, new_key, status_with, until_closed
from tests.support.server import TOKEN, Server

HASHED = "a-token-of-the-operators-own"
PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
OPEN = {"auth": {"token_env": [], "allow_unauthenticated": True}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = OAUTH | {
        "server": {
            "allowed_hosts": ["any-port.example.test", "one-port.example.test:8443"],
            "allowed_origins": ["https://app.example.test"],
        },
        "auth": {"token_hashes": [digest_of(HASHED)], "public_methods": ["tools/list"]},
    }
    with Server(tmp_path_factory.mktemp("server"), {"demo": WHOAMI}, config) as server:
        yield server


def test_each_refusal_hides_those_after_it(serve):
    server = serve(config={"server": {"max_body_bytes": 100}, "limits": {"requests_per_minute": 2}})

    def status(body, **headers):
        return server.http.post(server.url, content=body, headers={"Content-Type": "application/json", **headers})

    signed = {"Authorization": f"Bearer {TOKEN}"}
    for expected in ([401, 401, 400, 200], [429] * 4):  # the first four refusals are not counted
        assert status(b"{" * 101, Host="foreign.example.test").status_code == 403
        assert status(b"{" * 101, Origin="https://foreign.example.test").status_code == 403
        assert status(b"{" * 101).status_code == 413
        assert status(iter([b"{" * 60] * 2)).status_code == 413
        found = [status(body, **headers).status_code for headers in ({}, signed) for body in (b"{", PING)]
        assert found == expected


@pytest.mark.parametrize(
    ("name", "value", "status"),
    [
        *(("Host", host, 200) for host in ("localhost", "LOCALHOST:1", "[::1]:80", "any-port.example.test:5")),
        ("Host", "one-port.example.test:8443", 200),
        *(("Host", host, 403) for host in ("one-port.example.test", "localhost.example.test", "192.0.2.7")),
        *(("Origin", origin, 200) for origin in ("http://localhost:6274", "https://app.example.test")),
        *(("Origin", origin, 403) for origin in ("null", "http://app.example.test", "http://localhost.example.test")),
    ],
)
def test_host_and_origin(server, name, value, status):
    answer = server.client().post("ping", headers={name: value})
    assert answer.status_code == status
    assert (f"server.allowed_{name.lower()}s" in answer.text) == (status == 403)


@pytest.mark.parametrize("header", ["Authorization: Bearer ", "Authorization: bEARER   ", "X-MCP-Token: "])
def test_each_source_of_tokens_in_either_header(server, header):
    name, _, scheme = header.partition(": ")
    stored = new_key(server, "token")
    principals = {TOKEN: "env:MCP_TOKEN", HASHED: "hash:" + digest_of(HASHED)[7:23], stored.secret: stored.principal}
    client = server.client(token=None)
    for token, principal in principals.items():
        client.headers = {name: scheme + token}
        assert client.text("whoami") == principal


@pytest.mark.parametrize(
    "headers",
    [
        [("Authorization", "Bearer")],
        [("Authorization", TOKEN)],
        [("Authorization", f"Basic {TOKEN}")],
        [("Authorization", f"Bearer {digest_of(HASHED)}")],
        [("Authorization", b"Bearer \xff.\xfe.\xfd")],
        [("Authorization", "Bearer wrong"), ("X-MCP-Token", TOKEN)],
        [("Authorization", "Bearer wrong"), ("Authorization", f"Bearer {TOKEN}")],
        [("X-MCP-Token", "")],
    ],
    ids=str,
)
def test_a_bad_token_is_refused_even_for_a_public_method(server, headers):
    answer = server.http.post(server.url, json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers=headers)
    error = {"code": -32000, "message": "Unauthorized", "data": "Valid token required"}
    assert (answer.status_code, answer.json()) == (401, {"jsonrpc": "2.0", "id": None, "error": error})
    assert 'error="invalid_token"' in answer.headers["www-authenticate"]


def test_a_proxys_basic_login_leaves_room_for_the_other_header(server):
    assert status_with(server, None, {"Authorization": "Basic dTpw", "X-MCP-Token": TOKEN}) == 200


def test_a_token_in_the_url_does_not_count(server):
    assert server.http.post(server.url, params={"access_token": TOKEN}, content=PING).status_code == 401


def test_the_method_that_counts_is_the_bodys(server):
    client = server.client("stateless", None)
    assert client.post("tools/call", {"name": "whoami"}, {"Mcp-Method": "tools/list"}).status_code == 401
    listing, call = (client.prepare(method, {"name": "whoami"})["json"] for method in ("tools/list", "tools/call"))
    assert server.http.post(server.url, json=[listing, call]).status_code == 401


def test_other_paths_are_neither_challenged_nor_counted(serve):
    server = serve(config={"limits": {"requests_per_minute": 1}})
    for path, status in [("/elsewhere", 404), ("/_mcp/more", 404), ("/healthz", 200), ("/readyz", 200)]:
        assert server.http.get(server.origin + path, headers={"Host": "foreign.example.test"}).status_code == status
    assert status_with(server, TOKEN) == 200


def test_metrics_need_their_scope(server):
    tokens = ["wrong", new_key(server, "token", "demo").secret, new_key(server, "token", "metrics").secret]
    answers = [server.http.get(server.origin + "/metrics", headers={"X-MCP-Token": token}) for token in tokens]
    assert [answer.status_code for answer in answers] == [401, 403, 200]


def test_a_host_with_no_credential_is_locked_until_one_is_made(serve):
    server = serve(config={"auth": {"token_env": []}})
    assert "mcphost tokens create" in server.wait_for_log("locked")["message"]
    assert (status_with(server, None), status_with(server, TOKEN)) == (401, 401)
    assert status_with(server, new_key(server, "token").secret) == 200


@pytest.mark.parametrize("dialect", ["session", "stateless"])
@pytest.mark.parametrize("how", ["token", "client", "access token"])
def test_revocation_ends_an_open_stream(server, dialect, how):
    key = new_key(server, "token" if how == "token" else "client")
    token = key.secret if how == "token" else key.access_token()
    with server.client(dialect, token).listen(toolsListChanged=True) as stream:
        assert stream.status_code == 200
        if how == "access token":
            key.post("/oauth/revoke", token=token)
        else:
            key.revoke()
        assert not any("result" in event for event in until_closed(stream))
    assert status_with(server, token) == 401


def test_a_reload_withdraws_a_configured_token(serve):
    server = serve(config={"auth": {"token_hashes": [digest_of(HASHED)]}})
    assert status_with(server, HASHED) == 200
    server.configure()
    server.reload()
    assert (status_with(server, HASHED), status_with(server, TOKEN)) == (401, 200)


def test_allow_unauthenticated_serves_only_direct_callers_and_only_until_a_credential_exists(serve):
    server = serve({"demo": WHOAMI}, OPEN)
    assert server.client(token=None).text("whoami") == "local"
    assert status_with(server, "wrong") == 401
    for name in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP", "Origin"):
        assert status_with(server, None, {name: "192.0.2.7"}) == 403
    key = new_key(server, "token")
    eventually(lambda: status_with(server, None) == 401)
    server.stop()
    refused = server.cli("serve", check=False)
    assert refused.returncode == 2
    assert "cannot be combined with stored tokens" in refused.stderr
    key.revoke()
    assert status_with(server.start(), None) == 200


@pytest.mark.parametrize(
    ("table", "setting", "value"),
    [
        ("server", "host", "192.0.2.7"),
        ("server", "public_url", "https://mcp.example.test"),
        ("server", "trusted_proxies", ["127.0.0.1"]),
        ("auth", "token_env", ["MCP_TOKEN"]),
        ("auth", "token_hashes", [digest_of(HASHED)]),
        ("oauth", "enabled", True),
    ],
)
def test_allow_unauthenticated_is_an_error_beside(tmp_path, table, setting, value):
    config = OPEN | {table: OPEN.get(table, {}) | {setting: value}}
    refused = Server(tmp_path, config=config).cli("config", "check", check=False)
    assert refused.returncode == 2
    assert f"{table}.{setting}" in refused.stderr.partition("allow_unauthenticated cannot be combined")[2]


@pytest.mark.parametrize("value", ["", "  ", "caf\xe9"])
def test_an_unusable_token_env_stops_the_start(tmp_path, value):
    refused = Server(tmp_path, env={"MCP_TOKEN": value}).cli("serve", check=False)
    assert (refused.returncode, "MCP_TOKEN" in refused.stderr, "Traceback" in refused.stderr) == (2, True, False)


def test_no_secret_is_in_clear_in_the_state_folder_or_the_log(serve):
    server = serve({"demo": WHOAMI}, OAUTH | {"auth": {"token_hashes": [digest_of(HASHED)]}})
    token, client = new_key(server, "token"), new_key(server, "client")
    usable = [TOKEN, HASHED, token.secret, client.access_token()]
    secrets = [*usable, client.secret, "a-mistyped-token"]
    for secret in usable:
        server.client("session", secret).text("whoami")
    for secret in secrets:
        status_with(server, secret)
        client.post("/oauth/revoke", token=secret)
        for path in ("/_mcp", "/oauth/token", "/metrics", "/elsewhere"):
            server.http.post(server.origin + path, params={"token": secret}, data={"client_id": secret})
    server.wait_for_log("oauth", outcome="invalid_client")

    def on_disk():
        return b"".join(path.read_bytes() for path in server.state.rglob("*") if path.is_file())

    while_running = on_disk()
    server.stop()
    kept = while_running + on_disk() + str(server.log).encode()
    assert digest_of(token.secret).encode() in kept
    assert [secret for secret in secrets if secret.encode() in kept] == []
