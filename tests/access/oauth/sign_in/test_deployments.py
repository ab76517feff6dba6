"""Sign-in across hosts, inside another application, and as an operator sets it up."""

import asyncio
import contextlib
import copy
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application as TornadoApplication

from mcphost.access.oauth.sign_in.provider import Provider
from mcphost.config import ConfigError, config_from_mapping, load_config
from mcphost.host import Host
from mcphost.logs import Log
from mcphost.transport.http.mount import mount
from tests.support.cluster import ON_REDIS, http_client, readiness, running
from tests.support.operating import until
from tests.support.redis import RedisServer
from tests.support.server import Server, merged
from tests.support.sign_in import PLUGIN, Application, error_of, host_with_sign_in, problem_on


def test_two_hosts_share_refreshes_and_a_revocation_that_redis_loses(tmp_path, provider):
    with RedisServer(tmp_path / "redis") as redis:
        env = {"REDIS_URL": redis.url}
        first = host_with_sign_in(tmp_path / "first", provider, ON_REDIS, env)
        public = {"port": 0, "public_url": f"http://127.0.0.1:{first.settings['server']['port']}"}
        second = Server(tmp_path / "second", {"demo": PLUGIN}, first.settings | {"server": public}, env)
        with running(first, second):
            here = Application(first.http, first.origin)
            there = copy.copy(here)
            there.base = f"http://127.0.0.1:{second.port}"
            login, kept = provider.hire(), here.tokens_for(provider.hire())
            tokens = there.redeem(here.code_for(login)).json()
            with ThreadPoolExecutor(6) as threads:
                answers = list(threads.map(lambda app: app.refresh(tokens).json(), [here, there] * 3))
            assert len({each["refresh_token"] for each in answers}) == 1
            tokens = answers[0]
            redis.command("SAVE")

            with there.calling(tokens, "session").listen() as stream:
                assert stream.status_code == 200 and here.is_admitted(tokens)
                first.cli("people", "revoke", f"{login}@example.test")
                with pytest.raises(httpx.RemoteProtocolError):
                    stream.read()
            until(lambda: not here.is_admitted(tokens))

            marks = [len(host.log) for host in (first, second)]
            redis.kill()
            for host, since in zip((first, second), marks, strict=True):
                host.wait_for_log("store_unavailable", since=since)
            redis.start()
            until(lambda: readiness(first) == readiness(second) == 200)
            for app in here, there:
                assert app.is_admitted(kept) and not app.is_admitted(tokens)
                assert error_of(app.refresh(tokens)) == (400, "invalid_grant")


def test_it_works_embedded_under_a_prefix(tmp_path, provider):
    sockets = bind_sockets(0, "127.0.0.1")
    origin = f"http://127.0.0.1:{sockets[0].getsockname()[1]}"
    base = origin + "/agents"

    def use():
        with http_client() as http:
            metadata = http.get(origin + "/.well-known/oauth-authorization-server/agents").json()
            assert (metadata["issuer"], metadata["registration_endpoint"]) == (base, base + "/oauth/register")
            app = Application(http, base)
            tokens = app.tokens_for(provider.hire(), resource=base + "/_mcp")
            assert app.is_admitted(app.refresh(tokens).json())

    async def serve():
        config = load_config(host_with_sign_in(tmp_path, provider, base=base).config_file)
        async with Host(config, Log(lambda lines: None)) as host:
            mount(application := TornadoApplication(xsrf_cookies=True, autoescape=None), host, "/agents")
            (server := HTTPServer(application)).add_sockets(sockets)
            try:
                await asyncio.to_thread(use)
            finally:
                server.stop()
                await server.close_all_connections()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MCP_TOKEN", "unused")
        asyncio.run(serve())


def test_a_wrong_issuer_or_secret_gives_a_page_and_the_log_names_it(server, provider, app, visitor):
    def take_up(**table):
        server.configure({"demo": PLUGIN}, merged(server.settings, {"oauth": {"sign_in": table}}))
        server.reload()

    tokens = app.tokens_for(provider.hire())
    take_up(issuer=provider.issuer.replace("localhost", "127.0.0.1"))
    problem_on(visitor.decide(visitor.get(app.url())), 502)
    server.wait_for_log("provider_unavailable", cause=lambda cause: f"issuer must be {provider.issuer}" in cause)
    (server.folder / "wrong").write_text("expired")
    take_up(client_secret={"file": "wrong"})
    assert error_of(app.refresh(tokens)) == (503, "temporarily_unavailable")
    server.wait_for_log("provider_unavailable", cause=lambda cause: "invalid_client" in cause)

    (secret := server.folder / "oidc-secret").write_text(secret.read_text() + "\r\n", "utf-8-sig")
    take_up(issuer=provider.issuer + "/")
    assert app.is_admitted(app.refresh(tokens).json())


def sign_in_config(folder, **changes):
    table = {"issuer": "https://login.example.com", "client_id": "mcphost", "client_secret": {"env": "PATH"}}
    return config_from_mapping({"oauth": {"enabled": True, "sign_in": table | changes}}, folder).oauth.sign_in


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"issuer": "http://login.example.com"}, "https"),
        ({"issuer": "https://login.example.com/.well-known/openid-configuration"}, "issuer alone"),
        ({"client_secret": "hunter2"}, "not the secret itself"),
        ({"parameters": {"redirect_uri": "https://other.test"}}, "sets redirect_uri itself"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, changes, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        sign_in_config(tmp_path, **changes)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("issuer", "offered", "scope", "others"),
    [
        ("https://accounts.google.com", [], "", {"access_type": "offline", "prompt": "consent"}),
        ("https://login.microsoftonline.com/tenant/v2.0", ["offline_access"], " offline_access", {}),
        ("https://example.okta.com", ["groups", "offline_access"], " groups offline_access", {"prompt": "consent"}),
    ],
)
def test_each_provider_is_asked_for_a_refresh_token_in_its_own_way(
    tmp_path, monkeypatch, issuer, offered, scope, others
):
    async def discovery(self, url):
        endpoints = dict.fromkeys(["issuer", "authorization_endpoint", "token_endpoint", "jwks_uri"], issuer)
        return endpoints | {"scopes_supported": ["openid", "phone", *offered]}

    monkeypatch.setattr(Provider, "_ask", discovery)
    with contextlib.closing(Log(lambda lines: None)) as log:
        provider = Provider(sign_in_config(tmp_path, issuer=issuer), log)
        asked = httpx.URL(asyncio.run(provider.sign_in_url("https://host.test", "s", "n", "v", is_lasting=True))).params
    assert asked["scope"] == "openid email profile" + scope
    assert {name: asked[name] for name in ("access_type", "prompt") if name in asked} == others


@pytest.mark.parametrize(
    ("claims", "is_verified"),
    [
        ({"email": "a@example.com", "hd": "example.com"}, True),
        ({"email": "a@gmail.com"}, True),
        ({"email": "a@example.com"}, False),
    ],
)
def test_google_vouches_only_for_addresses_that_it_runs(tmp_path, claims, is_verified):
    with contextlib.closing(Log(lambda lines: None)) as log:
        google = Provider(sign_in_config(tmp_path, issuer="https://accounts.google.com"), log)
    assert google._email_in(claims | {"email_verified": True}) == (claims["email"] if is_verified else None)
