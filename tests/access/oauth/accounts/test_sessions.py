"""A person's session with a remote server lasts no longer, and says no more, than their calls need."""

import asyncio
import contextlib
from unittest.mock import AsyncMock

import pytest
from yarl import URL

from mcphost.protocol.accounts import Account
from mcphost.sdk.adapters.remote import people
from mcphost.sdk.adapters.remote.endpoint import RemoteEndpoint
from mcphost.sdk.adapters.remote.session_keeper import SessionKeeper
from mcphost.sdk.upstream.client import UpstreamClient
from tests.sdk.adapters.remote.scripted import ACCESS_TOKEN, ScriptedServer
from tests.support.accounts import Employee
from tests.support.operating import until
from tests.support.server import WAIT_SECONDS, merged
from tests.support.sign_in import host_with_sign_in

HELLO = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}


@pytest.fixture
def remote(request):
    yield (server := ScriptedServer(getattr(request, "param", "session")))
    server.stop()


@contextlib.asynccontextmanager
async def calling(remote):
    async with asyncio.timeout(WAIT_SECONDS):
        client = UpstreamClient()
        endpoint = RemoteEndpoint(client, URL(remote.url), None, 2**20, AsyncMock(hear=lambda *_: None))
        calls, lists = people.PeoplesCalls(endpoint, None), SessionKeeper(endpoint, HELLO)

        async def call(name, tool="echo"):
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
            assert (await calls.request(request, Account(name, name, {"X-Name": name}), lists)).error is None

        try:
            yield call
        finally:
            await calls.close()
            await client.close()


def sent(remote, verb):
    return [each.headers["X-Name"] for each in remote.received if each.verb == verb]


@pytest.mark.parametrize("remote", ["session", "sse"], indirect=True)
def test_a_stream_is_open_during_each_call_and_closed_after_it(remote):
    def hold_stream(handler, request):
        if handler.command == "GET":
            streams.append(handler.connection.dup())  # The server may close its own while the test reads.
        if handler.command == "GET" and remote.era == "session":
            handler.begin_stream()
            handler.rfile.read()
        else:
            handler.serve_as_usual(request)

    def is_closed(stream):
        with stream, contextlib.suppress(ConnectionResetError):
            return stream.recv(1) == b""
        return True

    async def run():
        async with calling(remote) as call:
            for count in 1, 2:
                await call("ada")
                assert len(streams) == count
                assert await asyncio.to_thread(is_closed, streams[-1])

    streams, remote.override = [], hold_stream
    asyncio.run(run())
    assert len(remote.requests("tools/call")) == 2


def test_a_stream_that_gets_a_401_is_not_asked_for_again_during_the_call(remote, monkeypatch):
    monkeypatch.setattr("mcphost.sdk.adapters.remote.sessions.pauses", lambda: iter([0] * 100))

    def refuse_streams(handler, request):
        handler.reply(401) if handler.command == "GET" else handler.serve_as_usual(request)

    async def run():
        async with calling(remote) as call:
            await call("ada")

    remote.override = refuse_streams
    asyncio.run(run())
    assert sent(remote, "GET") == ["ada"] * 2  # once as the session began, and once for the call


@pytest.mark.parametrize(("limit", "value"), [("IDLE_SECONDS", 0.05), ("MAX_IDLE_SESSIONS", 1)])
def test_an_idle_session_is_ended_and_the_next_call_begins_another(remote, monkeypatch, limit, value):
    monkeypatch.setattr(people, limit, value)

    async def run():
        async with calling(remote) as call:
            await call("ada")
            await call("bob")
            await asyncio.to_thread(until, lambda: "ada" in sent(remote, "DELETE"))
            await call("ada")

    asyncio.run(run())
    assert [each.headers["X-Name"] for each in remote.requests("initialize")] == ["ada", "bob", "ada"]


def host_for(remote, folder, provider, **table):
    table = {"url": remote.url, "auth": "per-user", "key": {}, "prefix": "far_"} | table
    return host_with_sign_in(folder, provider, {"plugins": {"far": table}, "roles": {"staff": {"scopes": ["far"]}}})


def test_a_clients_own_token_reads_the_lists_and_makes_no_call(remote, tmp_path, provider):
    oauth = {"client_id": "a", "client_secret": "sesame", "token_url": remote.url.replace("/mcp", "/token")}
    with (
        host_for(remote, tmp_path, provider, oauth=oauth | {"for_listing": True}) as server,
        Employee(server, provider) as ada,
    ):
        ada.connect(ada.link_from("far_echo"))
        assert ada.client().text("far_echo") == "session"
    for method, token in ("tools/list", ACCESS_TOKEN), ("tools/call", ada.key):
        assert {each.headers["Authorization"] for each in remote.requests(method)} == {f"Bearer {token}"}


def test_list_as_needs_an_account_connected_for_it_and_logs_nothing_of_that_session(remote, tmp_path, provider):
    with host_for(remote, tmp_path, provider) as server, Employee(server, provider) as ada:
        ada.connect("far")
        server.configure({}, merged(server.settings, {"plugins": {"far": {"list_as": ada.email}}}))
        assert "must connect an account for it" in server.cli("plugins", "show", "far", check=False).stdout
        assert ada.key not in str([each.headers["Authorization"] for each in remote.received])

        server.reload()
        ada.connect("far")
        server.reload()
        assert remote.requests("tools/list")[-1].headers["Authorization"] == f"Bearer {ada.key}"
        remote.push({"method": "notifications/message", "params": {"level": "error", "data": "Ada's own affairs"}})
        remote.tools["later"] = {"type": "object"}
        remote.push({"method": "notifications/tools/list_changed"})
        until(lambda: "far_later" in ada.client().tool_names())
    assert "own affairs" not in str(server.log)
