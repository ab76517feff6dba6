"""Rate limits by address, by credential and by tool, and whose address counts."""

import itertools
import re
import subprocess

import pytest

from tests.support.credentials import OAUTH, WHOAMI, new_key, status_with
from tests.support.programs import python_with
from tests.support.server import DIALECTS, TOKEN, Server, reply_of

LIMITED = """
from typing import Annotated

@plugin.tool(calls_per_minute=2)
def costly():
    return "ran"

@plugin.tool(calls_per_minute=2)
def asks(word: Annotated[str, Elicit("Which word?")]):
    return "ran"
"""
SESSION_FOR_EACH_CALL = """
import asyncio, sys
from mcp import ClientSession
from mcp.client.streamable_http import streamablehttp_client

async def call():
    async with streamablehttp_client(sys.argv[1], {"Authorization": "Bearer " + sys.argv[2]}) as (read, write, _):
        async with ClientSession(read, write) as session:
            await session.initialize()
            result = await session.call_tool("address")
    print(result.isError, result.content[0].text)

for _ in range(21):
    asyncio.run(call())
"""
PLUGINS = {"demo": WHOAMI + LIMITED}
ROOMY = {"requests_per_minute": 1000, "tools_per_minute": 1000}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The tests pose as its proxy, so each can have addresses of its own."""
    config = OAUTH | {
        "server": {"trusted_proxies": ["127.0.0.1", "10.0.0.0/8"]},
        "limits": {"requests_per_minute": 4, "tools_per_minute": 2},
    }
    with Server(tmp_path_factory.mktemp("server"), PLUGINS, config) as server:
        yield server


def caller(server, address, token=TOKEN, dialect="plain"):
    client = server.client(dialect, token)
    client.headers["X-Forwarded-For"] = address
    return client


def pings(client, count):
    return [client.post("ping").status_code for _ in range(count)]


def calls(client, count):
    return [client.call("whoami").status_code for _ in range(count)]


def test_a_tool_call_counts_in_both_windows_and_a_refused_one_in_neither(server):
    client = caller(server, "192.0.2.1")
    assert calls(client, 4) == [200, 200, 429, 429]
    assert pings(caller(server, "192.0.2.1"), 3) == [200, 200, 429]
    refused = client.call("whoami")
    assert refused.json()["error"]["code"] == -32000
    assert 1 <= int(refused.headers["retry-after"]) <= 60


def test_strangers_share_their_address_and_each_credential_has_its_own_windows_there(server):
    assert [pings(caller(server, "192.0.2.2", f"wrong-{number}"), 1) for number in range(5)] == [[401]] * 4 + [[429]]
    assert pings(caller(server, "192.0.2.3", "wrong"), 1) == [401]
    for token in (TOKEN, new_key(server, "token").secret):
        assert pings(caller(server, "192.0.2.2", token), 5) == [200] * 4 + [429]
    assert pings(caller(server, "192.0.2.3"), 1) == [200]


@pytest.mark.parametrize("dialect", ["session", "stateless"])
def test_a_clients_housekeeping_has_a_window_ten_times_the_size(server, dialect):
    client = server.client(dialect, new_key(server, "token").secret)
    room = 39 if dialect == "session" else 40  # it has initialized
    assert [client.post("tools/list").status_code for _ in range(room + 1)] == [200] * room + [429]
    results = [reply_of(client.call("whoami"))["result"] for _ in range(3)]
    assert [bool(each.get("isError")) for each in results] == [False, False, True]
    assert "tools_per_minute = 2" in results[2]["content"][0]["text"]


def test_a_stranger_gets_no_housekeeping_window_and_no_result(server):
    stranger = caller(server, "192.0.2.7", "wrong", "stateless")
    assert [stranger.post("tools/list").status_code for _ in range(5)] == [401] * 4 + [429]
    assert calls(stranger, 1) == [429]


def test_an_official_client_with_a_session_for_each_call_gets_its_twenty_and_then_hears_when_to_retry(serve):
    server = serve(PLUGINS, {"limits": {"requests_per_minute": 60, "tools_per_minute": 20}})
    printed = subprocess.check_output([python_with("mcp1"), "-c", SESSION_FOR_EACH_CALL, server.url, TOKEN], text=True)
    *served, refused = printed.splitlines()
    assert [line.split()[0] for line in served] == ["False"] * 20
    assert re.fullmatch(r"True Rate limit exceeded .* retry in \d+ s", refused)


def test_tenants_behind_one_address_have_their_own_windows(server):
    first, second = (new_key(server, "token", requests_per_minute=6, tools_per_minute=3) for _ in range(2))
    assert pings(caller(server, "192.0.2.4"), 5)[-1] == 429
    for key in (first, second):
        client = caller(server, "192.0.2.4", key.secret)
        assert calls(client, 4) + pings(client, 4) == [200, 200, 200, 429] * 2
    assert pings(caller(server, "192.0.2.5", first.secret), 1) == [429]


def test_a_new_access_token_is_no_new_window(server):
    key = new_key(server, "client", requests_per_minute=100, tools_per_minute=1)
    assert [calls(caller(server, "192.0.2.6", key.access_token()), 1) for _ in range(2)] == [[200], [429]]


def test_an_ipv6_subscriber_is_a_whole_64(server):
    assert [pings(caller(server, f"2001:db8:0:1:{host}::1"), 1) for host in range(5)] == [[200]] * 4 + [[429]]
    assert pings(caller(server, "2001:db8:0:2::1"), 1) == [200]


@pytest.mark.parametrize(
    ("forwarded_for", "address"),
    [
        ("203.0.113.9, 198.51.100.1", "198.51.100.1"),
        ("203.0.113.9, 198.51.100.2:4711, 10.1.2.3", "198.51.100.2"),
        ("[2001:DB8:0:3::1]:4711", "2001:db8:0:3::1"),
        ("::ffff:198.51.100.3", "198.51.100.3"),
        ("203.0.113.9, unknown, 10.1.2.4", "10.1.2.4"),
    ],
)
def test_the_address_is_the_nearest_that_is_no_trusted_proxy(server, forwarded_for, address):
    assert caller(server, forwarded_for).text("address") == address


def test_forwarding_headers_are_not_believed_by_default_and_a_reload_keeps_the_windows(serve):
    config = {"limits": {"requests_per_minute": 2}}
    server = serve(PLUGINS, config)
    assert [caller(server, f"192.0.2.{host}").text("address") for host in (1, 2)] == ["127.0.0.1"] * 2
    server.reload()
    assert pings(caller(server, "192.0.2.3"), 1) == [429]
    server.configure(PLUGINS, {"limits": config["limits"] | {"enabled": False}})
    server.reload()
    assert status_with(server, TOKEN) == 200


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_tools_limit_is_per_caller(server, dialect):
    key, other = new_key(server, "client", **ROOMY), new_key(server, "token", **ROOMY)
    assert [server.client(dialect, key.access_token()).text("costly") for _ in range(2)] == ["ran"] * 2
    refused = server.client(dialect, key.access_token()).call("costly")
    assert (refused.status_code, "retry in" in refused.text) == (429 if dialect == "plain" else 200, True)
    assert server.client(dialect, other.secret).text("costly") == "ran"


def asker(server):
    return server.client("stateless", new_key(server, "token", **ROOMY).secret, capabilities={"elicitation": {}})


def ask(client, state=None, answered=False):
    params = {"name": "asks"} | ({"requestState": state} if state else {})
    responses = {"inputResponses": {"word": {"action": "accept", "content": {"value": "yes"}}}} if answered else {}
    return reply_of(client.post("tools/call", params | responses)).get("result", {})


def has_run(result):
    return result.get("content") == [{"type": "text", "text": "ran"}]


def test_answering_a_question_is_part_of_the_call(server):
    client = asker(server)
    assert all(has_run(ask(client, ask(client)["requestState"], answered=True)) for _ in range(2))
    assert "retry in" in ask(client)["content"][0]["text"]


def test_a_request_state_does_not_get_round_a_tools_limit(server):
    client = asker(server)
    first = ask(client)["requestState"]
    offshoots = [ask(client, first).get("requestState") for _ in range(4)]
    states = [first, first + "=", " " + first, "made-up", None, *offshoots]
    assert 1 <= sum(has_run(ask(client, state, answered=True)) for state in itertools.chain(states, states)) <= 2
