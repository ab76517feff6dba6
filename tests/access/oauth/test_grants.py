"""Discovery, and the token, revocation and authorization endpoints."""

import re
import sqlite3
import time
from contextlib import closing

import pytest

from mcphost.access.oauth.grants import TOKENS_PER_CLIENT
from tests.support.credentials import OAUTH, WHOAMI, Key, eventually, new_key, status_with
from tests.support.server import TOKEN, Server

RESOURCE_METADATA, SERVER_METADATA = "/.well-known/oauth-protected-resource", "/.well-known/oauth-authorization-server"
PATHS = [RESOURCE_METADATA, RESOURCE_METADATA + "/_mcp", SERVER_METADATA, "/oauth/authorize", "/oauth/token"]
APP = "https://app.example.test"
SHOP = """
@plugin.tool(scopes=["shop:read"])
def read(): ...

@plugin.tool(scopes=["shop:write"])
def write(): ...
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = OAUTH | {"server": {"allowed_origins": [APP]}}
    with Server(tmp_path_factory.mktemp("server"), {"demo": WHOAMI, "shop": SHOP}, config) as server:
        yield server


@pytest.fixture
def key(server):
    return new_key(server, "client", "demo", "shop:read")


def error_of(response):
    assert response.headers["cache-control"] == "no-store"
    assert ("www-authenticate" in response.headers) == (response.status_code == 401)
    return response.status_code, response.json()["error"]


@pytest.mark.parametrize("suffix", ["", "/_mcp", "/_mcp/"])
def test_the_resource_metadata(server, suffix):
    assert server.http.get(server.origin + RESOURCE_METADATA + suffix).json() == {
        "resource": server.url,
        "authorization_servers": [server.origin],
        "scopes_supported": ["demo", "shop:read", "shop:write"],
        "bearer_methods_supported": ["header"],
    }


def test_the_authorization_endpoint_explains_itself_and_never_redirects(server):
    metadata = server.http.get(server.origin + SERVER_METADATA).json()
    assert (metadata["issuer"], metadata["grant_types_supported"]) == (server.origin, ["client_credentials"])
    answer = server.http.get(metadata["authorization_endpoint"], params={"response_type": "code", "redirect_uri": APP})
    assert error_of(answer) == (400, "unsupported_response_type")
    assert metadata["token_endpoint"] in answer.json()["error_description"]
    assert "location" not in answer.headers


def test_public_url_is_what_discovery_names_and_tokens_are_bound_to(serve):
    public = "https://mcp.example.test"
    server = serve(config=OAUTH | {"server": {"public_url": public}})
    assert server.http.get(server.origin + RESOURCE_METADATA).json()["resource"] == public + "/_mcp"
    assert server.http.get(server.origin + SERVER_METADATA).json()["token_endpoint"] == public + "/oauth/token"
    challenge = server.client(token=None).post("ping").headers["www-authenticate"]
    assert f'resource_metadata="{public}{RESOURCE_METADATA}/_mcp"' in challenge
    token = new_key(server, "client").access_token()
    assert status_with(server, token, {"Host": "mcp.example.test"}) == 200
    server.configure(config=OAUTH | {"server": {"public_url": "https://other.example.test"}})
    server.reload()
    assert status_with(server, token) == 401


def test_a_reload_turns_oauth_on_and_off(serve):
    server = serve()
    key = new_key(server, "client")

    def assert_off():
        for path in [*PATHS, "/oauth/revoke"]:
            for verb in ("GET", "POST"):
                answer = server.http.request(verb, server.origin + path)
                assert (answer.status_code, answer.json()) == (404, {"error": "not_found"})
        assert "resource_metadata" not in server.client(token=None).post("ping").headers["www-authenticate"]

    assert_off()
    server.configure(config=OAUTH)
    server.reload()
    assert status_with(server, token := key.access_token()) == 200
    server.configure()
    server.reload()
    assert_off()
    assert status_with(server, token) == 401


@pytest.mark.parametrize("in_form", [(), ("client_id",), ("client_id", "client_secret")])
def test_a_token_by_basic_whatever_the_form_repeats(server, key, in_form):
    answer = key.post(**{name: {"client_id": key.id, "client_secret": key.secret}[name] for name in in_form})
    granted = answer.json()
    assert answer.headers["cache-control"] == "no-store"
    assert re.fullmatch(r"mcph_at_[\w-]{43}", token := granted.pop("access_token"))
    assert granted == {"token_type": "Bearer", "expires_in": 3600, "scope": "demo shop:read"}
    assert server.client(token=token).text("whoami") == key.principal


@pytest.mark.parametrize(
    ("held", "asked", "granted", "tools"),
    [
        ("shop:read", "demo shop:read shop:write", "shop:read", ["read"]),
        ("shop:read demo", "shop", "shop:read", ["read"]),
        ("shop", "shop:write", "shop:write", ["write"]),
        ("shop:read", "*", "shop:read", ["read"]),
        ("*", "shop", "shop", ["read", "write"]),
        ("shop", "", "shop", ["read", "write"]),
    ],
)
def test_the_grant_is_the_intersection(server, held, asked, granted, tools):
    answer = new_key(server, "client", *held.split()).post(scope=asked).json()
    assert answer["scope"] == granted
    assert server.client(token=answer["access_token"]).tool_names() == tools


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"grant_type": ""}, (400, "invalid_request")),
        ({"grant_type": "authorization_code"}, (400, "unsupported_grant_type")),
        ({"grant_type": ["client_credentials"] * 2}, (400, "invalid_request")),
        ({"scope": "shop:write"}, (400, "invalid_scope")),
        ({"scope": 'demo:"\n'}, (400, "invalid_scope")),
        ({"scope": "demo " * 4000}, (413, "invalid_request")),
        ({"resource": "https://elsewhere.example.test/_mcp"}, (400, "invalid_target")),
        ({"client_id": "another"}, (400, "invalid_request")),
        ({"client_secret": "another"}, (400, "invalid_request")),
        ({"headers": {"Content-Type": "application/json"}}, (400, "invalid_request")),
        ({"headers": {"Host": "foreign.example.test"}}, (403, "access_denied")),
    ],
)
def test_a_bad_token_request(key, form, expected):
    assert error_of(key.post(**form)) == expected


def test_only_a_live_clients_own_secret_gets_a_token(server, key):
    other, token, revoked = (new_key(server, kind) for kind in ("client", "token", "client"))
    expired = new_key(server, "client", expires=time.time() - 1)
    revoked.revoke()
    pairs = [(key.id, "wrong"), (key.id, ""), ("", key.secret), (key.id, other.secret), (key.id, key.access_token())]
    for pair in [*pairs, (key.id, TOKEN), *((each.id, each.secret) for each in (token, revoked, expired))]:
        assert error_of(Key(server, "client", *pair).post()) == (401, "invalid_client")


def test_a_secret_is_read_neither_from_the_url_nor_as_a_bearer_token(server, key):
    form = {"grant_type": "client_credentials"}
    in_url = {"client_id": key.id, "client_secret": key.secret}
    assert server.http.post(server.origin + "/oauth/token", params=in_url, data=form).status_code == 401
    by_get = server.http.get(server.origin + "/oauth/token", params=in_url | form)
    assert (by_get.status_code, by_get.headers["allow"]) == (405, "POST, OPTIONS")
    assert status_with(server, key.secret) == 401


def test_a_token_is_bound_to_the_resource_that_it_was_asked_for(server, key):
    elsewhere = {"Host": f"localhost:{server.port}"}
    bound = key.access_token(resource=server.url.replace("http", "HTTP") + "/")
    assert (status_with(server, bound), status_with(server, bound, elsewhere)) == (200, 401)
    assert status_with(server, key.access_token(), elsewhere) == 200


def test_a_token_does_not_outlive_its_client(server):
    assert new_key(server, "client", expires=time.time() + 600).post().json()["expires_in"] <= 600


def test_a_clients_oldest_tokens_make_room(server, key):
    first, second, *_, last = [key.access_token() for _ in range(TOKENS_PER_CLIENT + 1)]
    assert [status_with(server, token) for token in (first, second, last)] == [401, 200, 200]


def test_a_revoked_access_token_stops_at_once(server, key):
    token, kept = key.access_token(), key.access_token()
    assert status_with(server, token) == 200
    assert key.post("/oauth/revoke", token=token, token_type_hint="refresh_token").status_code == 200
    assert (status_with(server, token), status_with(server, kept)) == (401, 200)
    assert key.post("/oauth/revoke", token=token).status_code == 200


def test_a_client_can_revoke_nothing_but_its_own_access_tokens(server, key):
    token, stored, other = key.access_token(), new_key(server, "token"), new_key(server, "client")
    assert error_of(other.post("/oauth/revoke", token=token)) == (400, "invalid_grant")
    assert error_of(other.post("/oauth/revoke", token=stored.secret)) == (400, "unsupported_token_type")
    assert error_of(other.post("/oauth/revoke")) == (400, "invalid_request")
    assert error_of(server.http.post(server.origin + "/oauth/revoke", data={"token": token})) == (401, "invalid_client")
    assert (status_with(server, token), status_with(server, stored.secret)) == (200, 200)


def test_revoking_a_client_ends_its_tokens(server, key):
    token = key.access_token()
    assert status_with(server, token) == 200
    key.revoke()
    eventually(lambda: status_with(server, token) == 401)


@pytest.mark.parametrize("path", PATHS)
def test_a_browser_is_served_from_an_allowed_origin_only(server, path):
    url = server.origin + path
    preflight = server.http.options(url, headers={"Origin": APP, "Access-Control-Request-Headers": "authorization"})
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (204, "authorization")
    for verb in ("OPTIONS", "GET", "POST"):
        assert server.http.request(verb, url, headers={"Origin": APP}).headers["access-control-allow-origin"] == APP
        foreign = server.http.request(verb, url, headers={"Origin": "https://foreign.example.test"})
        assert foreign.status_code == 403
        assert "access-control-allow-origin" not in foreign.headers


def test_the_rate_limit_comes_before_the_clients_authentication(serve):
    server = serve(config=OAUTH | {"limits": {"requests_per_minute": 3}})
    plain, own = new_key(server, "client"), new_key(server, "client", requests_per_minute=2)
    wrong = Key(server, "client", own.id, "wrong")
    assert server.http.post(server.origin + "/oauth/token", json={}).status_code == 400
    assert [wrong.post().status_code for _ in range(2)] == [401] * 2
    assert [plain.post("/oauth/revoke", token="x").status_code for _ in range(3)] == [200] * 3
    for limited in (wrong.post(), plain.post(), plain.post("/oauth/revoke", token="x")):
        assert error_of(limited) == (429, "too_many_requests")
        assert 1 <= int(limited.headers["retry-after"]) <= 60
    token = own.access_token()
    assert [status_with(server, token), status_with(server, token), own.post().status_code] == [200, 429, 429]


def test_a_store_that_cannot_be_written_is_503(server, key):
    with closing(sqlite3.connect(server.state / "state.db", isolation_level=None)) as db:
        db.execute("CREATE TRIGGER broken BEFORE INSERT ON secrets BEGIN SELECT RAISE(FAIL, 'broken'); END")
        answer = key.post()
        db.execute("DROP TRIGGER broken")
    assert error_of(answer) == (503, "temporarily_unavailable")
    assert key.post().status_code == 200
