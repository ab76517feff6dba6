"""Deadlines and caps, as a client meets them."""

import contextlib
import json
import socket

import pytest

from mcphost.transport.http.server.connections import MAX_HELD_BYTES
from tests.support.operating import PLUGIN, connect, metrics_of, read_to_end, release, until, wait_until_holding
from tests.support.server import MCPHOST, TOKEN, WAIT_SECONDS, Server, reply_of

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


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = {"read_seconds": 1, "idle_seconds": NEVER, "max_header_bytes": 2000, "max_body_bytes": 10_000}
    limits |= {"max_result_bytes": 100_000, "max_streams": 4}
    with Server(tmp_path_factory.mktemp("caps"), {"a": PLUGIN}, {"server": limits}) as server:
        yield server


@pytest.mark.parametrize("sent", [b"", head(100)[:30], head(100), head(100) + b"{", head(None) + b"1\r\n{\r\n"])
def test_a_request_that_stops_short_is_dropped(server, sent):
    with connect(server.port) as connection:
        connection.sendall(sent)
        assert read_to_end(connection) == b""


@pytest.mark.parametrize("opening", [b"GET /", head(9999)])
def test_a_trickle_does_not_move_the_deadline(server, opening):
    with connect(server.port) as connection, pytest.raises(ConnectionError):
        connection.sendall(opening)
        until(lambda: connection.sendall(b"x"))


def test_a_call_may_take_longer_than_reading_may(server):
    with connect(server.port) as caller:
        caller.sendall(call("held"))
        wait_until_holding(server)
        with connect(server.port) as clock:
            read_to_end(clock)
        release(server)
        assert b"released" in caller.recv(1000)


def test_long_headers_get_431(server):
    assert server.client().post("ping", headers={"X-Filler": "x" * 1500}).status_code == 200
    assert server.client().post("ping", headers={"X-Filler": "x" * 2000}).status_code == 431


@pytest.mark.parametrize("sent", [head(10_001), head(None) + b"2711\r\n" + b" " * 10_001 + b"\r\n"])
def test_a_long_body_gets_413_before_it_ends(server, sent):
    with connect(server.port) as connection:
        connection.sendall(sent)
        assert connection.recv(100).startswith(b"HTTP/1.1 413 ")


def test_other_paths_take_small_bodies_only(server):
    with connect(server.port) as connection:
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


def unread_reply(server, size):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    connection.settimeout(WAIT_SECONDS)
    connection.connect(("127.0.0.1", server.port))
    connection.sendall(call("large", size=size))
    connection.recv(1, socket.MSG_PEEK)
    return connection


def test_an_idle_connection_and_an_unread_reply_are_dropped_but_a_quiet_stream_is_not(serve):
    server = serve({"a": PLUGIN}, {"server": {"read_seconds": NEVER, "idle_seconds": 1}})
    size = 15 * 2**20
    with server.client("session").listen() as stream, unread_reply(server, size) as unread:
        with connect(server.port) as idle:
            idle.sendall(HEALTH)
            assert read_to_end(idle).startswith(b"HTTP/1.1 200 ")
        assert len(read_to_end(unread)) < size
        server.write_plugin("a", "")
        server.reload()
        assert any("list_changed" in line for line in stream.iter_lines())


def test_unread_replies_together_hold_a_bounded_amount(serve):
    server = serve({"a": PLUGIN}, {"server": {"idle_seconds": NEVER}})
    size = 15 * 2**20
    with contextlib.ExitStack() as held:
        oldest, *_, newest = [held.enter_context(unread_reply(server, size)) for _ in range(MAX_HELD_BYTES // size + 1)]
        assert len(read_to_end(oldest)) < size
        assert dropped(server, "memory") == 1
        with newest.makefile("rb") as reply:
            assert len(reply.read(size)) == size


def test_unfinished_bodies_together_hold_a_bounded_amount(serve):
    server, size = serve({"a": PLUGIN}, {"server": {"read_seconds": NEVER}}), 4 * 2**20
    with contextlib.ExitStack() as held:
        uploads = [held.enter_context(connect(server.port)) for _ in range(MAX_HELD_BYTES // size + 1)]
        for upload in uploads:
            upload.sendall(head(size) + bytes(size - 1))
        assert read_to_end(uploads[0]) == b""
        assert server.client().text("hello") == "hello"


def test_at_the_cap_an_idle_connection_makes_room_and_a_busy_one_does_not(serve):
    server = serve({"a": PLUGIN}, {"server": {"max_connections": 2, "read_seconds": NEVER}})
    with contextlib.ExitStack() as held:
        idle, busy = held.enter_context(connect(server.port)), []
        for _ in range(2):
            since = len(server.log)
            busy.append(held.enter_context(connect(server.port)))
            busy[-1].sendall(call("held"))
            wait_until_holding(server, since)
        assert read_to_end(idle) == b""
        assert read_to_end(held.enter_context(connect(server.port))) == b""
        release(server)
        assert all(b"released" in each.recv(1000) for each in busy)
    until(lambda: server.cli_json("status")["hosts"][0]["connections"] == 0)
    assert dropped(server, "max_connections") >= 2


def test_connections_leave_descriptors_for_the_host(tmp_path):
    server = Server(tmp_path, {"a": PLUGIN}, {"server": {"read_seconds": NEVER}})
    with contextlib.ExitStack() as held:
        server.start(["sh", "-c", 'ulimit -n 200; exec "$@"', "sh", *MCPHOST, "serve"])
        held.callback(server.stop)
        for _ in range(250):
            held.enter_context(connect(server.port))
        assert server.client().text("hello") == "hello"
        assert server.reload()["failed"] == []
    assert not [record for record in server.log if record["event"] == "library"]
