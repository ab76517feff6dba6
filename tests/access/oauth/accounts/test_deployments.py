"""Accounts across hosts and reloads, their settings, and an author's tests."""

import asyncio
import contextlib
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from mcphost.access.oauth.accounts.master_key import read_master_key
from mcphost.config import ConfigError, config_from_mapping
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.process.upstream_plan import check_account_secret, plan_upstream
from mcphost.logs import Log
from mcphost.redaction import HostSecrets
from mcphost.testing import PluginClient, PluginFailed
from tests.sdk.adapters.remote.test_real_servers import Program
from tests.support.accounts import NATIVE, Employee, host_with_accounts
from tests.support.cluster import ON_REDIS, running
from tests.support.operating import until
from tests.support.redis import RedisServer
from tests.support.server import HEADER, Server, merged
from tests.support.sign_in import host_with_sign_in

SIGN_IN = {"enabled": True, "sign_in": {"issuer": "https://a.test", "client_id": "a", "client_secret": {"env": "A"}}}
URL = {"url": "https://a.test/mcp"}
URLS = {"authorization_url": "https://a.test/auth", "token_url": "https://a.test/token"}
PER_USER = URL | {"auth": "per-user"}


def test_two_hosts_refresh_once_and_an_account_follows_no_plugin_to_another_service(tmp_path, provider, service):
    with RedisServer(tmp_path / "redis") as redis:
        env = {"REDIS_URL": redis.url, "ACCOUNTS_KEY": "0123456789abcdef" * 4}
        config = merged(ON_REDIS, {"server": {"accounts_key": {"env": "ACCOUNTS_KEY"}}})
        first = host_with_accounts(tmp_path / "first", provider, service, None, config, env)
        public = {"server": {"port": 0, "public_url": f"http://127.0.0.1:{first.settings['server']['port']}"}}
        second = Server(tmp_path / "second", {}, merged(first.settings, public), env)
        with running(first, second), Employee(first, provider) as ada:
            clients = [ada.client(url=f"http://127.0.0.1:{host.port}/_mcp") for host in (first, second)]
            ada.connect(ada.link_from("shop_me", clients[1]))
            clients[1].text("shop_me")
            for refreshes in range(1, 4):  # The provider ends a grant whose refresh token is used twice.
                service.refused.add(service.seen(ada.login, "/me")[-1]["token"])
                with ThreadPoolExecutor(8) as threads:
                    assert all(threads.map(lambda client: ada.login in client.text("shop_me"), clients * 4))
                assert len({each["token"] for each in service.seen(ada.login, "/me")}) == 1 + refreshes
            redis.command("CONFIG", "SET", "rdbcompression", "no")
            redis.command("SAVE")
            stored = next((tmp_path / "redis").rglob("*.rdb")).read_bytes()
            assert b"account" in stored and service.seen(ada.login, "/me")[-1]["token"].encode() not in stored

            second.configure(
                {}, merged(merged(first.settings, public), {"plugins": {"shop": {"url": service.url + "/v2"}}})
            )
            second.reload()
            assert ada.link_from("shop_me", clients[1]) and clients[0].text("shop_me")
            second.cli("people", "disconnect", ada.email)
            assert ada.link_from("shop_me", clients[0])


def test_a_server_is_listed_as_the_person_whom_list_as_names_and_called_as_nobody_else(tmp_path, provider, wiki):
    table = {"url": wiki.url, "auth": "per-user", "prefix": "wiki_", "list_as": "Lister@example.test"}
    config = {"plugins": {"wiki": table}, "roles": {"staff": {"scopes": ["wiki"]}}}
    with (
        host_with_sign_in(tmp_path, provider, config) as server,
        Employee(server, provider, email="lister@example.test") as lister,
        Employee(server, provider) as bob,
    ):
        assert "must connect an account for it, at this host's page /accounts/wiki" in str(server.log)
        assert bob.open(server.origin + "/accounts/wiki").status_code == 404
        assert "list of tools that everybody sees" in lister.open(server.origin + "/accounts/wiki").text
        lister.connect("wiki")
        until(lambda: "wiki_whoami" in bob.client().tool_names())
        assert "wiki_whoami" in server.cli("plugins", "show", "wiki").stdout
        bob.connect(bob.link_from("wiki_whoami"))
        assert bob.client().text("wiki_whoami") != lister.client().text("wiki_whoami")


def test_the_official_client_is_sent_to_connect_and_calls_a_server_on_the_oldest_transport(tmp_path, provider):
    async def call(ada, mode):
        async def open_link(context, question):
            await asyncio.to_thread(ada.connect, question.url)
            return ElicitResult(action="accept")

        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {ada.token}"}, trust_env=False, timeout=30) as http,
            Client(
                streamable_http_client(server.url, http_client=http), elicitation_callback=open_link, mode=mode
            ) as client,
        ):
            return (await client.call_tool("echo", {"message": mode})).content[0].text

    with contextlib.ExitStack() as stack:
        stack.callback((program := Program("sdk1sse")).kill)
        until(program.is_listening)
        table = {"url": program.url, "auth": "per-user", "key": {}}
        config = {"plugins": {"old": table}, "roles": {"staff": {"scopes": ["old"]}}}
        server = stack.enter_context(host_with_sign_in(tmp_path, provider, config))
        for mode in "auto", "legacy":
            assert asyncio.run(call(stack.enter_context(Employee(server, provider)), mode)) == f"Echo: {mode}"


def test_a_plugin_gets_the_clients_secret_only_to_list_with(tmp_path):
    def table(**oauth):
        plugins = {"a": PER_USER | {"oauth": {"client_id": "a", "client_secret": "sesame"} | URLS | oauth}}
        return config_from_mapping({"oauth": SIGN_IN, "plugins": plugins}).plugins["a"]

    assert plan_upstream(table(), 1).oauth is None
    assert plan_upstream(table(for_listing=True), 1).oauth.client_secret == "sesame"
    with pytest.raises(PluginFailure, match="is missing"):
        check_account_secret(table(client_secret={"file": str(tmp_path / "absent")}))


def test_the_log_hides_the_latest_tokens_and_forgets_old_ones():
    secrets, tokens = HostSecrets(), [hashlib.sha256(str(each).encode()).hexdigest() for each in range(1100)]
    for token in tokens:
        secrets.add_passing(token, "a")
    assert {secrets.hide_from_operator(token, "a") for token in tokens[-500:]} == {"[hidden]"}
    assert secrets.hide_from_operator(tokens[0], "a") == tokens[0]


def test_a_persons_key_hides_only_what_its_own_plugin_wrote():
    written, key = [], "person:0123456789abcdef"
    (log := Log(written.append)).secrets.add_passing(key, "a")
    for plugin in "a", "b", None:
        log.incident(plugin=plugin, caller=key, item=key, cause=key, exception=key)
    log.close()
    lines = [json.loads(each) for each in b"".join(written).splitlines()]
    assert [each["exception"] for each in lines] == ["[hidden]", key, key]
    assert {each[name] for each in lines for name in ("caller", "item", "cause")} == {key}


@pytest.mark.parametrize(
    ("table", "rest", "words"),
    [
        (PER_USER, {"oauth": {}}, r"needs \[oauth.sign_in\]"),
        (PER_USER, {"store": {"url": "redis://localhost"}}, "needs server.accounts_key"),
        (PER_USER, {"server": {"accounts_key": "written out"}}, "not the secret itself"),
        (PER_USER | {"env": ["K"]}, {"server": {"accounts_key": {"env": "K"}}}, "a secret of the host's own"),
        (PER_USER | {"openapi": "a.json", "key": {}, "list_as": "a"}, {}, "list_as is for remote servers"),
        ({"openapi": "a.json", "auth": "per-user", "key": {}}, {}, "needs url"),
        (PER_USER | {"oauth": {"client_id": "a"}}, {}, "needs oauth.issuer, or"),
        (PER_USER | {"oauth": URLS | {"client_id": "a", "issuer": "https://a.test"}}, {}, "takes the place of"),
        (PER_USER | {"oauth": {"client_id": "a", "client_secret": "b", "for_listing": True}}, {}, "oauth.token_url"),
        (URL | {"key": {}}, {}, "key goes with auth"),
        (URL | {"oauth": {"client_id": "a"}}, {}, "needs client_id and client_secret"),
        (PER_USER | {"openapi": "a.json"}, {}, "needs oauth.authorization_url"),
        (PER_USER | {"key": {}, "oauth": {"client_id": "a"}}, {}, "not both"),
        (PER_USER | {"call_headers": {"authorization": "a"}}, {}, "call_headers cannot set"),
        (PER_USER | {"key": {"prefix": "a\n"}}, {}, "no line break"),
        ({"command": ["a"], "auth": "per-user", "key": {}}, {}, "is for remote servers"),
    ],
)
def test_settings_that_cannot_work_say_why(table, rest, words):
    with pytest.raises(ConfigError, match=words):
        config_from_mapping({"oauth": SIGN_IN, "plugins": {"a": table}} | rest)


def test_the_key_is_made_once_is_hidden_from_plugins_and_cannot_be_short(tmp_path):
    own = config_from_mapping({"server": {"state_dir": tmp_path}})
    assert read_master_key(own) == read_master_key(own)
    assert (tmp_path / "accounts.key").stat().st_mode & 0o777 == 0o600
    (file := tmp_path / "short").write_text("password")
    named = config_from_mapping({"server": {"accounts_key": {"file": str(file)}}})
    assert file in named.private_paths
    with pytest.raises(ConfigError, match="32 random characters"):
        read_master_key(named)


def test_an_author_tests_with_an_account(tmp_path):
    (file := tmp_path / "native.py").write_text(HEADER + NATIVE)
    with PluginClient(file, auth="per-user", key={}) as client:
        assert client.call("native_token", principal=client.connect("ada", "sesame")).text == "sesame"
    with PluginClient(file) as client, pytest.raises(PluginFailed, match='needs auth = "per-user"'):
        client.call("native_token")
