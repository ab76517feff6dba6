"""Deadlines and caps, as a client meets them with and without TLS."""

import contextlib
import http.client
import json
import os
import signal
import socket
import ssl
import time

import httpx
import pytest

from mcphost.transport.http.server.connections import MAX_HELD_BYTES
from mcphost.transport.http.server.socket_stream import unsent_cost
from tests.support import operating
from tests.support.operating import metrics_of, read_to_end, release, until, wait_until_holding, with_tls
from tests.support.server import MCPHOST, TOKEN, WAIT_SECONDS, Client, Server, reply_of

PLUGIN = f"""{operating.PLUGIN}
@plugin.tool
async def gated(ctx: Context, gate: str, streams: bool = False) -> str:
    print(gate, flush=True)
    if streams:
        ctx.progress(1, 2)
    try:
        while not (ctx.data_dir / gate).exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        print("cancelled", gate, flush=True)
        raise
    return "released"
"""
LARGE = 13 * 2**20
COUNTED = unsent_cost(LARGE)
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
NEVER = 600


def head(length):
    lines = ["POST /_mcp HTTP/1.1", "Host: localhost", f"X-MCP-Token: {TOKEN}", "Content-Type: application/json"]
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    return "\r\n".join([*lines, framing, "", ""]).encode()


def call(tool, **arguments):
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    return head(len(body := json.dumps(message).encode())) + body


def dropped(server, reason):
    return metrics_of(server).get(("mcphost_dropped_connections_total", reason), 0)


def stateless_call(server, tool, version="1.1", **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}}
    request = server.client("stateless").prepare("tools/call", params)
    body = json.dumps(request["json"])
    headers = request["headers"] | {"Host": "localhost", "Content-Type": "application/json"}
    lines = [f"POST /_mcp HTTP/{version}", *map(": ".join, headers.items()), f"Content-Length: {len(body)}"]
    return "\r\n".join([*lines, "", body]).encode()


def connect(server, source="127.0.0.1", *, handshake=True):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    connection.settimeout(WAIT_SECONDS)
    connection.bind((source, 0))
    connection.connect(("127.0.0.1", server.port))
    return with_tls(connection) if handshake and server.url.startswith("https") else connection


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


@pytest.fixture(scope="module", params=["plain", "tls"])
def make_server(request, tmp_path_factory):
    def make(**settings):
        folder = tmp_path_factory.mktemp("connections")
        if request.param == "tls":
            operating.write_certificate(folder / "cert.pem", folder / "key.pem")
            settings |= {"tls_cert": "cert.pem", "tls_key": "key.pem"}
        return Server(folder, {"a": PLUGIN}, {"server": {"read_seconds": NEVER, "idle_seconds": NEVER} | settings})

    return make


@pytest.fixture(scope="module")
def server(make_server):
    limits = {"read_seconds": 1, "max_header_bytes": 2000, "max_body_bytes": 10_000}
    with make_server(**limits, max_result_bytes=100_000, max_streams=4) as server:
        yield server


@pytest.fixture(scope="module")
def patient(make_server):
    """It has no deadlines, and the default caps."""
    with make_server() as server:
        yield server
    assert not [record for record in server.log if record["event"] == "library"]


@pytest.fixture(scope="module")
def tokens(patient):
    """Two more callers, each with an address of its own."""
    return {source: patient.cli_json("tokens", "create", source)["token"] for source in ("127.0.0.4", "127.0.0.5")}


@pytest.mark.parametrize("sent", [b"", head(100)[:30], head(100), head(100) + b"{", head(None) + b"1\r\n{\r\n"])
def test_a_request_that_stops_short_is_dropped(server, sent):
    with connect(server) as connection:
        connection.sendall(sent)
        assert read_to_end(connection) == b""


@pytest.mark.parametrize("opening", [b"GET /", head(9999)])
def test_a_trickle_does_not_move_the_deadline(server, opening):
    with connect(server) as connection, pytest.raises((ConnectionError, ssl.SSLEOFError)):
        connection.sendall(opening)
        until(lambda: connection.sendall(b"x"))


def test_a_call_may_take_longer_than_reading_may(server):
    with connect(server) as caller:
        caller.sendall(call("held"))
        wait_until_holding(server)
        with connect(server) as clock:
            read_to_end(clock)
        release(server)
        assert b"released" in response_on(caller).read()


def test_long_headers_get_431(server):
    assert server.client().post("ping", headers={"X-Filler": "x" * 1500}).status_code == 200
    assert server.client().post("ping", headers={"X-Filler": "x" * 2000}).status_code == 431


@pytest.mark.parametrize("sent", [head(10_001), head(None) + b"2711\r\n" + b" " * 10_001 + b"\r\n"])
def test_a_long_body_gets_413_before_it_ends(server, sent):
    with connect(server) as connection:
        connection.sendall(sent)
        assert connection.recv(100).startswith(b"HTTP/1.1 413 ")


def test_the_refusal_of_a_malformed_header_says_where_it_ends(server):
    with connect(server) as connection:
        connection.sendall(b"POST /_mcp HTTP/1.1\r\nHost: localhost\r\nAccept: \x01\r\n\r\n")
        response = response_on(connection)
        assert (response.status, response.length, response.will_close) == (400, 0, True)


def test_other_paths_take_small_bodies_only(server):
    with connect(server) as connection:
        connection.sendall(b"POST /metrics HTTP/1.1\r\nHost: localhost\r\nContent-Length: 65537\r\n\r\n")
        assert read_to_end(connection).startswith(b"HTTP/1.1 400 ")


def test_a_result_past_the_cap_fails_only_its_call(server):
    client = server.client()
    assert client.call("large", size=100_001).status_code == 500
    server.wait_for_log("incident", exception=lambda cause: "max_result_bytes" in cause)
    assert len(client.text("large", size=99_000)) == 99_000


def test_one_caller_gets_half_of_the_streams_and_gets_them_back(server):
    client = server.client("stateless")
    other = server.client("stateless", token=server.cli_json("tokens", "create", "other")["token"])

    def opens(client, streams):
        return streams.enter_context(client.listen(toolsListChanged=True))

    with contextlib.ExitStack() as streams:
        assert [opens(client, streams).status_code for _ in range(2)] == [200, 200]
        refused = opens(client, streams)
        refused.read()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        assert "Too many open streams" in reply_of(refused)["error"]["message"]
        assert opens(other, streams).status_code == 200
    with contextlib.ExitStack() as streams:
        until(lambda: opens(client, streams).status_code == 200)


def unread_reply(server, source="127.0.0.1", token=TOKEN, headers=b""):
    connection = connect(server, source)
    connection.sendall(call("large", size=LARGE).replace(TOKEN.encode(), token.encode() + headers))
    assert connection.recv(1) == b"H"
    return connection


def is_whole(connection):
    with connection.makefile("rb") as reply, contextlib.suppress(ConnectionResetError):
        return len(reply.read(LARGE)) == LARGE
    return False


def test_an_idle_connection_and_an_unread_reply_are_dropped_but_a_quiet_stream_is_not(make_server):
    with make_server(idle_seconds=1) as server, server.client("session").listen() as stream:
        with unread_reply(server) as unread:
            with connect(server) as idle:
                idle.sendall(HEALTH)
                assert read_to_end(idle).startswith(b"HTTP/1.1 200 ")
            assert not is_whole(unread)
        server.write_plugin("a", "")
        server.reload()
        assert any("list_changed" in line for line in stream.iter_lines())


def test_a_slow_reader_gets_the_whole_reply_before_its_connection_closes(make_server):
    with (
        make_server() as server,
        unread_reply(server, headers=b"\r\nConnection: close") as closing,
        unread_reply(server) as drained,
    ):
        server.process.send_signal(signal.SIGTERM)
        replies = {closing: bytearray(), drained: bytearray()}
        for _ in range(5):  # This is 3 MiB a second.
            time.sleep(1)
            for connection, reply in replies.items():
                goal = len(reply) + LARGE // 5
                while len(reply) < goal:
                    reply += (piece := connection.recv(goal - len(reply)))
                    assert piece
        for connection, reply in replies.items():
            body = (reply + read_to_end(connection)).partition(b"\r\n\r\n")[2]
            assert len(json.loads(body)["result"]["content"][0]["text"]) == LARGE
        assert server.process.wait(WAIT_SECONDS) == 0


def test_past_the_total_the_caller_who_holds_most_loses_its_oldest_unread_reply(patient, tokens):
    before = dropped(patient, "memory")
    with contextlib.ExitStack() as held:
        modest = held.enter_context(unread_reply(patient, "127.0.0.4", tokens["127.0.0.4"]))
        oldest, *_, newest = [held.enter_context(unread_reply(patient)) for _ in range(MAX_HELD_BYTES // COUNTED)]
        assert [is_whole(each) for each in (oldest, modest, newest)] == [False, True, True]
        assert dropped(patient, "memory") == before + 1


@pytest.mark.parametrize(
    "held_by", ["unfinished headers", "parsed headers", "a small body", "a refused body", "pipelined input"]
)
def test_input_that_waits_counts_towards_the_total(patient, tokens, held_by):
    sent = {
        "unfinished headers": b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 30_000,
        "parsed headers": head(1)[:-2] + b"X: x\r\n" * 200 + b"\r\n",
        "a small body": b"POST /metrics HTTP/1.1\r\nHost: localhost\r\nContent-Length: 65000\r\n\r\n" + bytes(60_000),
        "a refused body": head(10**9) + bytes(60_000),
        "pipelined input": call("gated", gate=held_by) + HEALTH * 1500,
    }[held_by]
    cost = 30_000 if held_by == "unfinished headers" else 60_000
    before = dropped(patient, "memory")
    with contextlib.ExitStack() as held:
        held.callback((patient.state / "data" / "a" / held_by).touch)
        for source in ("127.0.0.4", "127.0.0.5"):
            for _ in range(MAX_HELD_BYTES // COUNTED // 2):
                held.enter_context(unread_reply(patient, source, tokens[source]))
        assert dropped(patient, "memory") == before
        for _ in range(MAX_HELD_BYTES % COUNTED // cost + 1):
            held.enter_context(connect(patient, "127.0.0.3")).sendall(sent)
        until(lambda: dropped(patient, "memory") > before)


def finish_sending(connection):
    socket.socket.shutdown(connection, socket.SHUT_WR)  # SSLSocket's own method would also stop decrypting.


def say_goodbye(connection):
    """TLS has a way of its own to finish sending."""
    if not isinstance(connection, ssl.SSLSocket):
        finish_sending(connection)
        return
    connection.setblocking(False)
    with pytest.raises(ssl.SSLWantReadError):
        connection.unwrap()
    connection.settimeout(WAIT_SECONDS)


def test_a_client_that_has_finished_sending_gets_every_reply(patient):
    with connect(patient) as connection:
        connection.sendall(call("hello") + HEALTH + call("large", size=LARGE))
        finish_sending(connection)
        replies = read_to_end(connection).split(b"HTTP/1.1 200 OK\r\n")
    assert len(replies) == 4 and replies[0] == b"" and b"hello" in replies[1]
    assert len(json.loads(replies[3].partition(b"\r\n\r\n")[2])["result"]["content"][0]["text"]) == LARGE


@pytest.mark.parametrize("version", ["1.0", "1.1"])
@pytest.mark.parametrize("streams", [False, True])
def test_a_half_closed_client_is_probed_in_a_way_that_spoils_no_reply(patient, version, streams):
    gate = os.urandom(8).hex()
    with connect(patient) as connection:
        connection.sendall(stateless_call(patient, "gated", version, gate=gate, streams=streams))
        patient.wait_for_log("plugin_output", line=gate)
        if streams:
            response = response_on(connection)
            assert b"progress" in b"".join(iter(response.readline, b"\n"))
        finish_sending(connection)
        if streams:
            assert response.readline() == b":\n"
        else:
            socket.socket.recv(connection, 1, socket.MSG_PEEK)
        (patient.state / "data" / "a" / gate).touch()
        assert b"released" in (response if streams else response_on(connection)).read()


def test_a_client_that_has_said_goodbye_gets_its_reply(patient):
    gate = os.urandom(8).hex()
    with connect(patient) as connection:
        connection.sendall(stateless_call(patient, "gated", gate=gate))
        patient.wait_for_log("plugin_output", line=gate)
        say_goodbye(connection)
        assert connection.recv(1) == b"H"
        (patient.state / "data" / "a" / gate).touch()
        assert b"released" in connection.recv(1000)


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_has_gone_cancels_its_stateless_call(patient, streams):
    gate = os.urandom(8).hex()
    with connect(patient) as connection:
        connection.sendall(stateless_call(patient, "gated", gate=gate, streams=streams))
        patient.wait_for_log("plugin_output", line=gate)
        received = b""
        while streams and not (b"progress" in received and received.endswith(b"\r\n")):
            received += connection.recv(1000)  # Closing with something unread would send a reset, which needs no probe.
    patient.wait_for_log("plugin_output", line=f"cancelled {gate}")


def test_half_a_request_from_a_client_that_has_finished_sending_is_dropped(patient):
    with connect(patient) as connection:
        connection.sendall(call("hello")[:-1])
        finish_sending(connection)
        assert read_to_end(connection) == b""


def test_at_the_cap_an_idle_connection_makes_room_and_a_busy_one_does_not(make_server, request):
    server = make_server(max_connections=2).start()
    request.addfinalizer(server.stop)
    with contextlib.ExitStack() as held:
        idle, busy = held.enter_context(connect(server)), []
        idle.sendall(HEALTH)  # Until its handshake's end is read, it fills its address's half of the cap.
        assert json.load(response_on(idle)) == {"status": "ok"}
        for _ in range(2):
            since = len(server.log)
            busy.append(held.enter_context(connect(server)))
            busy[-1].sendall(call("held"))
            wait_until_holding(server, since)
        assert read_to_end(idle) == b""
        assert read_to_end(held.enter_context(connect(server, handshake=False))) == b""
        release(server)
        assert all(b"released" in each.recv(1000) for each in busy)
    until(lambda: server.cli_json("status")["hosts"][0]["connections"] == 0)
    assert dropped(server, "max_connections") >= 2


def test_connections_leave_descriptors_for_the_host(make_server):
    server = make_server()
    with contextlib.ExitStack() as held:
        server.start(["sh", "-c", 'ulimit -n 200; exec "$@"', "sh", *MCPHOST, "serve"])
        held.callback(server.stop)
        for _ in range(250):
            held.enter_context(connect(server))
        assert server.client().text("hello") == "hello"
        assert server.reload()["failed"] == []
    assert not [record for record in server.log if record["event"] == "library"]


def test_a_length_padded_with_zeros_is_read_whole(server):
    request = call("hello")
    with connect(server) as connection:
        connection.sendall(request.replace(b"Content-Length: ", b"Content-Length: " + b"0" * 17))
        assert b"hello" in response_on(connection).read()
    with connect(server) as connection:
        connection.sendall(head("0" * 17 + "20") + b"{}")
        assert read_to_end(connection) == b""


def test_a_session_client_that_leaves_frees_its_place_while_its_call_goes_on(serve):
    server = serve({"a": PLUGIN})
    with httpx.Client(trust_env=False) as http:
        session = Client(http, server.url, "session", TOKEN).headers["Mcp-Session-Id"]
    with connect(server) as connection:
        connection.sendall(call("held").replace(b"\r\n", f"\r\nMcp-Session-Id: {session}\r\n".encode(), 1))
        wait_until_holding(server)
    until(lambda: server.cli_json("status")["hosts"][0]["connections"] == 0)
    release(server)
    server.wait_for_log("call", item="held", outcome="ok")
