"""A client that sends bytes made beforehand, so that making them slows nobody."""

import asyncio
import contextlib
import re
import socket
import ssl
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.servers import ANY_CERTIFICATE

ADDRESS, PROXY = "127.0.0.2", "127.0.0.1"  # Every host trusts the second.
_PIECE_BYTES = 2**18
_IP_BIND_ADDRESS_NO_PORT = 24  # The socket module names it only from Python 3.12.


class RawConnection:
    """It reads only when told to, and buffers nothing, which asyncio's streams cannot promise under TLS."""

    def __init__(self, connection):
        self.socket = connection
        self.is_sent = self.is_answered = False  # of the last thing that it sent

    async def retry(self, operation, *arguments, writes=False):
        loop = asyncio.get_running_loop()
        while True:
            try:
                return operation(*arguments)
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                add, remove = (loop.add_writer, loop.remove_writer) if writes else (loop.add_reader, loop.remove_reader)
            ready = asyncio.Event()
            add(descriptor := self.socket.fileno(), ready.set)
            try:
                await ready.wait()
            finally:
                remove(descriptor)

    async def send(self, data):
        rest, self.is_sent, self.is_answered = memoryview(data), False, False
        with contextlib.suppress(OSError):  # The host may hang up.
            while rest:
                rest = rest[await self.retry(self.socket.send, rest[:_PIECE_BYTES], writes=True) :]
            self.is_sent = True

    async def receive(self, size=_PIECE_BYTES):
        with contextlib.suppress(OSError):
            piece = await self.retry(self.socket.recv, size)
            self.is_answered = True
            return piece
        return b""

    async def read_reply(self):
        """Reads it all, but returns only its start. That is empty if the host hangs up first."""
        start = piece = b""
        while b"\r\n\r\n" not in start:
            if not (piece := await self.receive()):
                return b""
            start += piece
        head, _, body = start.partition(b"\r\n\r\n")
        length = re.search(rb"Content-Length: (\d+)", head)
        size = len(body)
        while piece and (size < int(length[1]) if length else not piece.endswith(b"0\r\n\r\n")):
            size += len(piece := await self.receive())
        return start[:2000]


class Abuser:
    """`tokens` has an `ordinary` one, with the default limits, and a `heavy` and a `third`, with none to speak of."""

    def __init__(self, host, tokens):
        self.host = host
        self.tokens = tokens
        self.statuses = Counter()
        self._connections = set()

    def signed(self, request, token):
        return replace(request, headers=request.headers | {"Authorization": f"Bearer {self.tokens.get(token, token)}"})

    def wire(self, request, token="ordinary", raw=b""):
        """The request as bytes, with `raw` in place of the string "RAW"."""
        headers, text = self.signed(request, token).encode(self.host)
        body = text.encode().replace(b'"RAW"', raw)
        lines = [f"{name}: {value}" for name, value in (headers | {"Content-Length": len(body)}).items()]
        return "\r\n".join(["POST /mcp HTTP/1.1", "Host: localhost", *lines, "", ""]).encode() + body

    async def connect(self, *, reads=True, handshake=True, source=ADDRESS):
        plain = socket.socket()
        self._connections.add(connection := RawConnection(plain))
        if not reads:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        # What it has yet to send would lie on its own machine. Here it could use up the host's TCP memory.
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _PIECE_BYTES // 2)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 1)  # Earlier runs' ports can then be reused.
        plain.setblocking(False)
        plain.bind((source, 0))
        await asyncio.get_running_loop().sock_connect(plain, ("127.0.0.1", self.host.port))
        if self.host.tls and handshake:
            with contextlib.suppress(OSError):  # The host may hang up.
                connection.socket = ANY_CERTIFICATE.wrap_socket(plain, do_handshake_on_connect=False)
                await connection.retry(connection.socket.do_handshake)
        return connection

    def note(self, reply):
        """Raises if the request missed its mark, since a run would then hold without having tested anything."""
        if reply[9:12] in (b"403", b"406") or b"Unknown tool" in reply or b"Method not found" in reply:
            raise RuntimeError(f"the abuse is out of date: {reply!r}")
        self.statuses[reply[9:12].decode() or "closed"] += 1
        return reply

    async def ask(self, connection, wire):
        if len(wire) > _PIECE_BYTES:  # The reply may come before the end, and be lost if it is not read at once.
            return self.note((await asyncio.gather(connection.send(wire), connection.read_reply()))[1])
        await connection.send(wire)
        return self.note(await connection.read_reply())

    def delivered(self):
        """How many of its messages the host has answered, or else has accepted and read to their end."""
        read_from = set()
        for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
            _, own, peer, _, queues, _, _, _, _, inode, *_ = line.split()
            if int(own[-4:], 16) == self.host.port and int(inode) and not int(queues[-8:], 16):
                read_from.add(int(peer[-4:], 16))
        unanswered = [each.socket for each in self._connections if each.is_sent and not each.is_answered]
        answers = self.statuses.total() - self.statuses["closed"]
        return answers + sum(each.getsockname()[1] in read_from for each in unanswered)

    async def repeat(self, wire, source=ADDRESS):
        while True:
            connection = await self.connect(source=source)
            while (reply := await self.ask(connection, wire)) and b"Connection: close" not in reply + wire[:1000]:
                pass
            self.close(connection)

    async def hold(self, wire, connection=None):
        """Send it, and read no more of the reply than its status."""
        connection = connection or await self.connect(reads=False)

        async def read_status():
            self.note(await connection.receive(12))

        await asyncio.gather(connection.send(wire), read_status())

    def close(self, connection):
        connection.socket.close()
        self._connections.remove(connection)

    def hang_up(self):
        while self._connections:
            self._connections.pop().socket.close()
