"""Given only a URL, an issuer, an id and a secret, the official clients get a token, and another when it expires."""

import asyncio
import subprocess

import mcp
import pytest
from mcp.client.oauth import ClientCredentialsAuth

from tests.support.credentials import WHOAMI, eventually, example_config, new_key, status_with
from tests.support.programs import NODE_PROJECT, node
from tests.support.server import Server, merged

TOKEN_SECONDS = 3


@pytest.fixture(scope="module", params=["public-api", "private"])
def server(request, tmp_path_factory):
    base = example_config("public-api.toml") if request.param == "public-api" else {}
    config = merged(base, {"oauth": {"enabled": True, "token_seconds": TOKEN_SECONDS}, "limits": {"enabled": False}})
    plugins = {"demo": WHOAMI, "other": "@plugin.tool\ndef beyond_its_scopes(): ..."}
    with Server(tmp_path_factory.mktemp("server"), plugins, config) as server:
        yield server


def outlive_tokens_so_far(server):
    later = new_key(server, "client").access_token()
    eventually(lambda: status_with(server, later) == 401)


@pytest.mark.parametrize(("mode", "slash"), [("auto", ""), ("legacy", "/")])
def test_the_python_client(server, mode, slash):
    key, url = new_key(server, "client", "demo"), server.url + slash
    auth = ClientCredentialsAuth(url, issuer=server.origin, client_id=key.id, client_secret=key.secret, scopes=[])

    async def run():
        async with mcp.Client(url, auth=auth, mode=mode) as client:
            assert (await client.call_tool("whoami")).content[0].text == key.principal
            since = len(server.log)
            await asyncio.to_thread(outlive_tokens_so_far, server)
            assert (await client.call_tool("whoami")).content[0].text == key.principal
            return since

    server.wait_for_log("oauth", since=asyncio.run(run()), caller=key.principal, outcome="ok")


@pytest.mark.parametrize("package", ["client", "sdk"])
def test_the_typescript_client(server, package):
    key = new_key(server, "client", "demo")
    command = [node(), NODE_PROJECT / "client_credentials.mjs", package, server.url, server.origin, key.id, key.secret]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:

        def call():
            print(file=client.stdin, flush=True)
            principal, token = client.stdout.readline().split()
            assert principal == key.principal
            return token

        first = call()
        eventually(lambda: status_with(server, first) == 401)
        assert call() != first
    assert client.returncode == 0
