"""A stream and its accounts, on a socket pair."""

import asyncio
import contextlib
import socket
import ssl
from random import Random

import pytest
import uvloop
from tornado import httputil
from tornado.http1connection import HTTP1Connection, HTTP1ConnectionParameters
from tornado.iostream import IOStream, StreamClosedError

from mcphost.allowance import Allowance
from mcphost.loop_turns import SLICE_SECONDS, loop_turns
from mcphost.transport.http.server.connections import MAX_HELD_BYTES, Connection, Connections
from mcphost.transport.http.server.socket_stream import READ_BYTES, SocketStream
from tests.support.operating import with_tls, write_certificate
from tests.support.server import WAIT_SECONDS


@pytest.fixture(params=["plain", "tls"])
def tls(request, tmp_path):
    if request.param == "plain":
        return None
    write_certificate(tmp_path / "cert.pem", tmp_path / "key.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    return context


@contextlib.asynccontextmanager
async def connected(tls, connections=None):
    """Yields the host's side, once it has read a first byte, and the client's blocking socket."""
    ours, theirs = socket.socketpair()
    theirs.settimeout(WAIT_SECONDS)
    connections = Connections(print) if connections is None else connections
    stream = SocketStream(ours, memoryview(bytearray(READ_BYTES)), Allowance(1, 1), tls)
    connections.admit(connection := Connection(stream, "", "http", connections, "address"), 100, WAIT_SECONDS)
    stream.connect(connection)
    with await asyncio.to_thread(with_tls, theirs) if tls else theirs as client, contextlib.closing(stream):
        client.sendall(b"!")
        assert await stream.read_bytes(1) == b"!"
        yield connection, client


def test_bytes_pass_unchanged_however_they_are_cut_and_nothing_stays_counted(tls):
    random = Random(1)
    pieces = [random.randbytes(random.choice([1, 300, 4097, 16_384, 16_385, 262_144, 600_000])) for _ in range(40)]
    whole = b"".join(pieces)

    async def check():
        async with connected(tls) as (connection, client):
            sending = asyncio.create_task(asyncio.to_thread(lambda: [client.sendall(each) for each in pieces]))
            for piece in reversed(pieces):
                received.append(await connection.stream.read_bytes(len(piece)))
            await sending
            written = [connection.stream.write(piece) for piece in pieces]
            assert connection.held_bytes > len(whole) - 2**20
            with client.makefile("rb") as replies:
                assert await asyncio.to_thread(replies.read, len(whole)) == whole
            await written[-1]
            assert 0 < connection.held_bytes < 100_000 if tls else connection.held_bytes == 0
        assert connection.held_bytes == 0

    received = []
    uvloop.run(check())
    assert b"".join(received) == whole


def test_tornado_reads_each_head_as_it_does_from_its_own_stream():
    random = Random(2)
    lines = [b"A: b", b"A: c ", b"Host:x", b"B:", b"C: d\r", b" folded", b"no colon"]

    def ending():
        return random.choice([b"\r\n", b"\r\n", b"\r\n", b"\n"])

    class Heads(httputil.HTTPMessageDelegate):
        found = None

        def headers_received(self, start_line, headers):
            self.found = start_line, list(headers.get_all())
            self.connection.detach()

    async def read(stream, client, head):
        client.sendall(head)
        heads = Heads()
        heads.connection = HTTP1Connection(stream, False, HTTP1ConnectionParameters(max_body_size=1))
        await heads.connection.read_response(heads)
        return heads.found

    async def check():
        accepted = 0
        for _ in range(150):
            chosen = [b"GET / HTTP/1.1", *random.choices(lines, [9, 9, 9, 9, 1, 1, 1], k=random.randrange(4)), b""]
            head = random.choice([b"", b"\r\n"]) + b"".join(line + ending() for line in chosen)
            ours, theirs = socket.socketpair()
            with theirs, contextlib.closing(IOStream(ours)) as stream:
                expected = await read(stream, theirs, head)
            async with connected(None) as (connection, client):
                assert await read(connection.stream, client, head) == expected, head
            accepted += expected is not None
        assert 100 < accepted < 150

    uvloop.run(check())


def test_little_is_read_ahead_of_a_reader(tls):
    async def check():
        async with connected(tls) as (connection, client):
            client.settimeout(0.3)
            with pytest.raises(TimeoutError):
                await asyncio.to_thread(client.sendall, bytes(10**7))
            assert 0 < connection.held_bytes < 4 * READ_BYTES

    uvloop.run(check())


@pytest.mark.parametrize("is_sent_ahead", [False, True])
def test_a_paced_request_waits_behind_its_owners_other_work_and_the_next_does_not(tls, is_sent_ahead):
    async def check():
        async with connected(tls) as (connection, client):
            stream, turns = connection.stream, loop_turns()

            def keep_busy():
                return [turns.run("address", turns.charge, SLICE_SECONDS) for _ in range(20)][-1]

            if is_sent_ahead:
                client.sendall(b"!first\n\n")
                await stream.read_bytes(1)
            stream.pace_next_request()
            work, reader = keep_busy(), stream.read_until_regex(b"\n\n", 100)
            if not is_sent_ahead:
                client.sendall(b"first\n\n")
            assert await reader == b"first\n\n" and work.done()
            work, reader = keep_busy(), stream.read_until_regex(b"\n\n", 100)
            client.sendall(b"second\n\n")
            assert await reader == b"second\n\n" and not work.done()

    uvloop.run(check())


def test_discarded_input_is_not_kept_and_the_stream_closes_with_its_client(tls):
    async def check():
        async with connected(tls) as (connection, client):
            held = connection.held_bytes
            connection.stream.discard_input(Allowance(10**9, 1))
            reader = connection.stream.read_bytes(1)
            await asyncio.to_thread(client.sendall, bytes(10**7))
            assert not reader.done() and connection.held_bytes <= held
            client.close()
            with pytest.raises(StreamClosedError):
                await reader

    uvloop.run(check())


def test_nothing_is_discarded_while_the_allowance_is_in_debt(tls):
    async def check():
        async with connected(tls) as (connection, client):
            connection.stream.discard_input(Allowance(1, 1000))
            client.settimeout(0.3)
            with pytest.raises(TimeoutError):
                await asyncio.to_thread(client.sendall, bytes(10**7))
            assert not connection.stream.closed()

    uvloop.run(check())


def test_past_the_total_the_owner_who_holds_most_loses_its_oldest_large_connection():
    sizes = [("modest", 30), ("greedy", 1), ("greedy", 30), ("greedy", 30), ("late", 20), ("later", 20)]

    async def check():
        connections, streams = Connections(reasons.append), []
        async with contextlib.AsyncExitStack() as stack:
            for owner, size in sizes:
                connection, _ = await stack.enter_async_context(connected(None, connections))
                connection.stream.write(bytes(size * MAX_HELD_BYTES // 128 * 3 // 4))
                connection.set_owner(owner)  # What it already holds moves with it.
                streams.append(connection.stream)
            assert [each.closed() for each in streams] == [False, False, True, False, False, False]

    reasons = []
    uvloop.run(check())
    assert reasons == ["memory"]
