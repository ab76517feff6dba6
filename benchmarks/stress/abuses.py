"""Callers and plugins that try to take more than their share. A function's docstring is its title in the report.

What comes before `trial.meanwhile` sets the scene: memory is watched then too, but the well-behaved caller is not.
"""

import asyncio
import contextlib
import functools
import ipaddress
import re
import ssl
import sys
from dataclasses import replace

from benchmarks.load import HELLO, SESSION, Request, tool_call
from benchmarks.servers import ANY_CERTIFICATE, LOAD_CORE, ROOT, plugin_for
from benchmarks.stress.abuser import ADDRESS, PROXY
from benchmarks.stress.trial import Abuse, GoodCall

SHARED_SOURCE = f"""{plugin_for("small")}
import asyncio, time

plugin.resource("bench://document")(document)

@plugin.resource("bench://named/{{name}}")
async def named(name: str) -> str:
    return name

@plugin.tool
async def count(ids: set[int]) -> int:
    return len(ids)

@plugin.tool
async def wait() -> None:
    await asyncio.sleep(50)

@plugin.tool
def wait_sync() -> None:
    time.sleep(50)
"""
SHARED = {"shared": {"source": SHARED_SOURCE}}  # The abuser and the well-behaved caller both use it.
COSTLY = SHARED | {
    "costly": {"command": [sys.executable, str(ROOT / "benchmarks/stress/costly_server.py"), str(LOAD_CORE)]}
}
PING = Request("ping", {}, '"result"', "plain")
INITIALIZE = Request("initialize", HELLO, '"serverInfo"', "plain")
ABUSES = {}


def abuse(plugins=SHARED, **options):
    def register(run):
        ABUSES[run.__name__] = Abuse(run, plugins, **options)

    return register


def call(tool, **arguments):
    return tool_call(tool, arguments, "")


def four_megabytes_of(value):
    return b"[%b]" % b",".join([value] * (4_000_000 // (len(value) + 1)))


def on_two_connections(abuser, wire):
    return abuser.repeat(wire), abuser.repeat(wire)


def client_hello():
    hello = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ANY_CERTIFICATE.wrap_bio(ssl.MemoryBIO(), hello).do_handshake()
    return hello.read()


# Work on the loop.


@abuse(least=2)
async def big_integers(trial, abuser):
    """10,000 integers from 2**63 up, for a set[int]"""
    wire = abuser.wire(call("count", ids=list(range(2**63, 2**63 + 10_000))))
    await trial.meanwhile(*on_two_connections(abuser, wire))


@abuse(COSTLY, least=2)
async def pattern_in_arguments(trial, abuser):
    """An argument of 40 KB against a pattern that looks ahead"""
    await trial.meanwhile(*on_two_connections(abuser, abuser.wire(call("take_password", value="a" * 40_000))))


@abuse(COSTLY, least=2)
async def pattern_in_results(trial, abuser):
    """A result of 40 KB against a pattern that looks ahead"""
    await trial.meanwhile(*on_two_connections(abuser, abuser.wire(call("give_password"))))


@abuse(COSTLY, least=2)
async def recursive_unions(trial, abuser):
    """40 levels of a recursive union, each of which doubles the work"""
    tree = functools.reduce(lambda inner, _: {"value": inner}, range(40), 1)
    await trial.meanwhile(*on_two_connections(abuser, abuser.wire(call("take_tree", value=tree))))


@abuse(COSTLY, seconds=4, least=1)
async def changing_manifest(trial, abuser):
    """A plugin that keeps changing 900 tools with 9,000 patterns"""
    wire = abuser.wire(call("keep_changing"))
    await trial.meanwhile(abuser.ask(await abuser.connect(), wire))
    lists = re.search(rb"(\d+) lists read", await abuser.ask(await abuser.connect(), wire))
    trial.require(bool(lists and int(lists[1])), lists[0].decode() if lists else "the plugin has stopped answering")


@abuse(COSTLY, least=2)
async def tiny_arguments(trial, abuser):
    """An argument of 4 MB of {}"""
    wire = abuser.wire(call("take_objects", value="RAW"), raw=four_megabytes_of(b"{}"))
    await trial.meanwhile(*on_two_connections(abuser, wire))


@abuse(COSTLY, least=2)
async def tiny_results(trial, abuser):
    """A result of 15 MB of {}"""
    await trial.meanwhile(*on_two_connections(abuser, abuser.wire(call("give_objects"))))


@abuse(COSTLY, seconds=5, least=2)
async def several_costly_callers(trial, abuser):
    """Three callers, each with an argument of 4 MB of {}"""
    request, value = call("take_objects", value="RAW"), four_megabytes_of(b"{}")
    await trial.meanwhile(
        *(abuser.repeat(abuser.wire(request, name, value)) for name in ("ordinary", "heavy", "third"))
    )


async def _nested_lists_over_the_limit(trial, abuser, token):
    ping = abuser.wire(PING, token)
    while not abuser.statuses["429"]:
        await abuser.ask(await abuser.connect(), ping)
    abuser.statuses.clear()
    request = tool_call("add", {"a": "RAW"}, "", "plain")
    await trial.meanwhile(*on_two_connections(abuser, abuser.wire(request, token, four_megabytes_of(b"[[[[[]]]]]"))))


@abuse(least=2)
async def stranger_over_limit(trial, abuser):
    """4 MB of nested lists, with no valid token and over the limit"""
    await _nested_lists_over_the_limit(trial, abuser, "not-a-token")


@abuse(least=2)
async def token_over_limit(trial, abuser):
    """4 MB of nested lists, from a token that is over its limit"""
    await _nested_lists_over_the_limit(trial, abuser, "ordinary")


@abuse(least=100)
async def handshake_flood(trial, abuser):
    """A stranger who keeps opening 500 connections, each for half a TLS handshake or else for one request"""
    opening = client_hello() if abuser.host.tls else abuser.wire(PING, "not-a-token")

    async def keep_opening():
        while True:
            connection = await abuser.connect(handshake=False)
            await connection.send(opening)
            abuser.statuses["any answer" if await connection.receive() else "closed"] += 1
            abuser.close(connection)

    await trial.meanwhile(*(keep_opening() for _ in range(500)))


@abuse(least=100)
async def pipelining_stranger(trial, abuser):
    """A stranger who sends 200 requests ahead on each of 500 connections"""
    wire = abuser.wire(PING, "not-a-token") * 200
    connections = await asyncio.gather(*(abuser.connect() for _ in range(500)))
    await trial.settle()
    await trial.meanwhile(*(abuser.hold(wire, each) for each in connections))


@abuse(least=100)
async def preflight_flood(trial, abuser):
    """A stranger who keeps sending OPTIONS on 500 connections"""
    wire = b"OPTIONS /mcp HTTP/1.1\r\nHost: localhost\r\n\r\n"
    await trial.meanwhile(*(abuser.repeat(wire) for _ in range(500)))


@abuse(good=GoodCall(is_proxied=True), least=250)
async def stranger_behind_proxy(trial, abuser):
    """A stranger with 500 requests at a time, behind the other caller's proxy, which connects anew for each request"""
    wire = abuser.wire(replace(PING, headers={"Connection": "close", "X-Forwarded-For": "192.0.2.2"}), "not-a-token")

    async def keep_asking(connection):
        await abuser.ask(connection, wire)
        abuser.close(connection)
        await abuser.repeat(wire, PROXY)

    # The kernel hands over new connections in the order in which they came, whoever they are for. So the first 500,
    # which come all at once, set the scene.
    connections = await asyncio.gather(*(abuser.connect(source=PROXY) for _ in range(500)))
    flood = asyncio.gather(*map(keep_asking, connections))
    while abuser.delivered() < 500 and not flood.done():
        await asyncio.sleep(0.1)

    async def go_on():
        await flood

    await trial.meanwhile(go_on())


# Memory.


async def _with_spare_members(trial, abuser, request, count):
    wire = abuser.wire(replace(request, params=request.params | {"spare": "RAW"}), raw=four_megabytes_of(b"{}"))
    await trial.meanwhile(*(abuser.hold(wire) for _ in range(count)))
    await trial.require_memory_back()


@abuse(least=6)
async def padded_streams(trial, abuser):
    """12 listening streams, each with a spare member of 4 MB of {}"""
    listen = Request("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, "")
    await _with_spare_members(trial, abuser, listen, 12)


@abuse(least=5)
async def padded_calls(trial, abuser):
    """10 slow calls, each with a spare member of 4 MB of {}"""
    await _with_spare_members(trial, abuser, call("wait"), 10)


@abuse(least=4000)
async def long_subscriptions(trial, abuser):
    """100 subscriptions to 8 KB URIs in each of 40 sessions, and then in more"""
    placeholder, connection = "SESSION-ID", await abuser.connect()
    headers = {"Mcp-Session-Id": placeholder, "MCP-Protocol-Version": SESSION}
    uris = (f"bench://named/{n}{'x' * 8000}" for n in range(100))
    wires = [abuser.wire(Request("resources/subscribe", {"uri": uri}, "", "plain", headers), "heavy") for uri in uris]
    initialize = abuser.wire(INITIALIZE, "heavy")

    async def fill_sessions(count):
        accepted = 0
        for _ in range(count):
            session = re.search(rb"Mcp-Session-Id: (\S+)", await abuser.ask(connection, initialize))[1]
            for wire in wires:
                accepted += b'"result"' in await abuser.ask(connection, wire.replace(placeholder.encode(), session))
        return accepted

    megabytes = await fill_sessions(40) * 8000 / 2**20
    trial.require(0 < megabytes < 16, f"{megabytes:.0f} MB of URIs accepted")
    await trial.meanwhile(fill_sessions(1000))


@abuse(COSTLY, seconds=5, least=25)
async def unread_replies(trial, abuser):
    """50 replies of 15 MB that are never read"""
    wire = abuser.wire(call("give_text"), "heavy")
    await trial.meanwhile(*(abuser.hold(wire) for _ in range(50)))


@abuse(least=400)
async def stalled_readers(trial, abuser):
    """500 readers that have asked for 8 MB each, and never read"""
    wire = abuser.wire(Request("resources/read", {"uri": "bench://document"}, ""), "heavy") * 8
    await asyncio.gather(*(abuser.hold(wire) for _ in range(500)))
    await trial.settle()
    await trial.meanwhile()


@abuse(least=1000)
async def slow_senders(trial, abuser):
    """1,000 unfinished headers and 1,000 unfinished 2 MB bodies"""
    head = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n"
    wires = [head, head + b"\r\n" + b" " * 2_000_000] * 1000
    connections = await asyncio.gather(*(abuser.connect(reads=False) for _ in wires))
    await trial.settle()  # A connection counts as made while it still waits for the host to accept it.
    await trial.meanwhile(*map(abuser.hold, wires, connections))


@abuse(least=9000)
async def idle_connections(trial, abuser):
    """10,000 idle connections, which under TLS stop in mid-handshake, where they hold most"""
    opening = client_hello()

    async def open_some(count):
        for _ in range(count):
            connection = await abuser.connect(handshake=False)
            await connection.send(opening if abuser.host.tls else b"")
            if abuser.host.tls:
                abuser.statuses["any answer" if await connection.receive() else "closed"] += 1

    await asyncio.gather(*(open_some(1000) for _ in range(10)))
    await trial.settle()
    await trial.meanwhile()


async def _send_each_once(abuser, wires, source=ADDRESS):
    async def send_some(connection):
        for wire in remaining:
            await abuser.ask(connection, wire)

    remaining = iter(wires)
    await asyncio.gather(*[send_some(await abuser.connect(source=source)) for _ in range(32)])
    return abuser.statuses["200"]


@abuse(least=20_000)
async def abandoned_sessions(trial, abuser):
    """20,000 abandoned sessions, which is twice the cap, and then more"""
    wire = abuser.wire(INITIALIZE, "heavy")
    opened = await _send_each_once(abuser, [wire] * 20_000)
    trial.require(opened == 20_000, f"{opened:,} opened")
    await trial.meanwhile(abuser.repeat(wire))


@abuse(least=100_000)
async def many_addresses(trial, abuser):
    """100,000 client addresses, through a trusted proxy"""
    wire, first = abuser.wire(replace(PING, headers={"X-Forwarded-For": "CLIENT"})), ipaddress.ip_address("10.0.0.0")
    wires = (wire.replace(b"CLIENT", str(first + n).encode()) for n in range(100_000))
    served = await _send_each_once(abuser, wires, PROXY)
    trial.require(served == 100_000, f"{served:,} served")
    await trial.meanwhile()


# Shares of a plugin.


async def _hold_calls(trial, abuser, tool, count):
    wire = abuser.wire(call(tool), "heavy")
    connections = await asyncio.gather(*(abuser.connect() for _ in range(count)))
    await trial.meanwhile(*(abuser.hold(wire, each) for each in connections))


@abuse(least=250)
async def slow_async_calls(trial, abuser):
    """256 slow async calls to the plugin that the other caller uses"""
    await _hold_calls(trial, abuser, "wait", 256)


@abuse(good=GoodCall("add_sync"), least=40)
async def slow_sync_calls(trial, abuser):
    """40 slow sync calls to the plugin whose sync tool the other caller uses"""
    await _hold_calls(trial, abuser, "wait_sync", 40)
