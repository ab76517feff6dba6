"""OAuth and the guards of hosts that are mounted in another application."""

import asyncio
import contextlib
from importlib.metadata import entry_points

import httpx
import mcp
import pytest
from mcp.client.oauth import ClientCredentialsAuth
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler

from mcphost.access.credentials import create_credential
from mcphost.access.oauth.grants import find_client, issue_token
from mcphost.access.oauth.requests import OAuthError, OAuthRequest
from mcphost.config import config_from_mapping
from mcphost.host import Host
from mcphost.logs import Log
from mcphost.protocol.errors import Refusal
from mcphost.transport.http.mount import mount
from tests.support.credentials import OAUTH, WHOAMI


class OwnPage(RequestHandler):
    def get(self):
        self.finish("the application's own")


def host_in(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "demo.py").write_text("from mcphost import *\nplugin = Plugin()\n" + WHOAMI)
    plugins = {each.name: {"enabled": False} for each in entry_points(group="mcphost.plugins")}
    tables = {"server": {"state_dir": "state"}, "plugins": plugins | {"demo": {"path": "demo.py"}}}
    return Host(config_from_mapping(tables | config, folder), Log(lambda lines: None))


async def two_hosts_under_prefixes(folder, running):
    application = Application([(r"/oauth/token|/\.well-known/[^/]*", OwnPage)], xsrf_cookies=True)
    hosts = {}
    for prefix, config in {"/a": OAUTH, "/teams/b": OAUTH, "/off": {}}.items():
        hosts[prefix] = await running.enter_async_context(host_in(folder / prefix[-1], config))
        mount(application, hosts[prefix], prefix)
    server = HTTPServer(application)
    server.add_sockets(sockets := bind_sockets(0, "127.0.0.1"))
    running.push_async_callback(server.close_all_connections)
    running.callback(server.stop)
    origin = f"http://127.0.0.1:{sockets[0].getsockname()[1]}"
    http = await running.enter_async_context(httpx.AsyncClient(base_url=origin, trust_env=False))

    for prefix, other in [("/a", "/teams/b"), ("/teams/b", "/a")]:
        client, secret = await create_credential(hosts[prefix].store, "client", "alice")
        url, issuer = f"{origin}{prefix}/_mcp", origin + prefix
        challenge = (await http.post(url)).headers["www-authenticate"]
        metadata = (await http.get(challenge.split('resource_metadata="')[1].rstrip('"'))).json()
        assert (metadata["resource"], metadata["authorization_servers"]) == (url, [issuer])
        auth = ClientCredentialsAuth(url, issuer=issuer, client_id=client.id, client_secret=secret, scopes=[])
        async with mcp.Client(url, auth=auth) as official:
            assert (await official.call_tool("whoami")).content[0].text == f"client:{client.id}"
        form = {"grant_type": "client_credentials"}
        assert (await http.post(other + "/oauth/token", data=form, auth=(client.id, secret))).status_code == 401

    for path in ("/oauth/token", "/.well-known/oauth-authorization-server", "/.well-known/oauth-protected-resource"):
        assert (await http.get(path)).text == "the application's own"
        off = await http.get("/off" + path)
        assert (off.status_code, off.json()) == (404, {"error": "not_found"})


def test_each_prefix_is_an_issuer_of_its_own(tmp_path):
    async def run():
        async with contextlib.AsyncExitStack() as running:
            await two_hosts_under_prefixes(tmp_path, running)

    asyncio.run(run())


def test_allow_unauthenticated_admits_no_other_machine_wherever_the_application_listens(tmp_path):
    async def run():
        async with host_in(tmp_path, {"auth": {"allow_unauthenticated": True}}) as host:
            for address in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
                assert (await host.gate.admit({}, address, "ping", "")).principal.id == "local"
            with pytest.raises(Refusal, match="only this machine"):
                await host.gate.admit({}, "192.0.2.7", "ping", "")

    asyncio.run(run())


def test_a_client_revoked_in_the_middle_of_its_request_is_invalid(tmp_path):
    async def run():
        async with host_in(tmp_path, OAUTH) as host:
            credential, secret = await create_credential(host.store, "client", "alice")
            request = OAuthRequest(credential.id, secret, "client_credentials")
            client = await find_client(host.store, request, host.gate.authenticator.roles)
            await host.store.revoke_credential(credential.id)
            with pytest.raises(OAuthError) as raised:
                await issue_token(host.store, host.config, client, request, [""])
            assert (raised.value.code, raised.value.status) == ("invalid_client", 401)

    asyncio.run(run())
