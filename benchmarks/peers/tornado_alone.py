"""Tornado's HTTP code answering with a fixed body: what a request costs before any MCP."""

import asyncio
import socket
import sys

import uvloop
from tornado import httputil
from tornado.http1connection import HTTP1ConnectionParameters, HTTP1ServerConnection

from mcphost.allowance import Allowance
from mcphost.transport.http.responses import JSON, ResponseHeaders, write_head
from mcphost.transport.http.server.socket_stream import READ_BYTES, SocketStream

BODY = b'{"text":"42042"}'


class Fixed(httputil.HTTPMessageDelegate, httputil.HTTPServerConnectionDelegate):
    def start_request(self, server_conn, request_conn):
        self.connection = request_conn
        return self

    def finish(self):
        write_head(
            self.connection, 200, ResponseHeaders({"Content-Type": JSON, "Content-Length": str(len(BODY))}), BODY
        )
        self.connection.finish()


async def main(port):
    listener = socket.create_server(("127.0.0.1", port))
    listener.setblocking(False)
    scratch, chunks = memoryview(bytearray(READ_BYTES)), Allowance(1, 1)
    while True:
        stream = SocketStream((await asyncio.get_running_loop().sock_accept(listener))[0], scratch, chunks, None)
        stream.connect(None)
        HTTP1ServerConnection(stream, HTTP1ConnectionParameters(max_body_size=2**20)).start_serving(Fixed())


uvloop.run(main(int(sys.argv[1])))
