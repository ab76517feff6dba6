"""A remote server that a test can make misbehave. It speaks the era that it is told to, in the test's own process."""

import contextlib
import itertools
import json
import queue
import socket
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.ports import free_port

Received = namedtuple("Received", "verb headers message port")
ACCESS_TOKEN = "issued/5be0c1d7+a93f=="
CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "logging": {}}


def text_result(request, text):
    return {"jsonrpc": "2.0", "id": request["id"], "result": {"content": [{"type": "text", "text": text}]}}


class ScriptedServer:
    """`era` is "stateless", "session" or "sse". The tool `act` runs `script(handler, request)`."""

    def __init__(self, era):
        self.era, self.port = era, free_port()  # It stays ours while the server is stopped.
        self.tools = {"echo": {"type": "object"}, "act": {"type": "object"}}
        self.script = self.override = None  # An override answers every request.
        self.received, self.sessions, self.connections = [], {}, set()
        self.session_numbers = itertools.count(1)
        self.start()

    def start(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._http.owner, self._http.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._http.shutdown()
        self._http.server_close()
        self.forget_sessions()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def forget_sessions(self, *, ends_streams=True):
        forgotten, self.sessions = self.sessions, {}
        for stream in forgotten.values() if ends_streams else ():
            stream.put(None)

    def push(self, message):
        """On the stream of every session, and of every listen."""
        for stream in self.sessions.values():
            stream.put({"jsonrpc": "2.0", **message})

    def requests(self, method, since=0):
        return [each for each in self.received[since:] if each.message.get("method") == method]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body="", kind="application/json", **headers):
        data = (body if isinstance(body, str) else json.dumps(body, indent=1)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)

    def begin_stream(self):
        self.close_connection = True
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")

    def event(self, message, fields=""):
        self.wfile.write(f"{fields}data: {json.dumps(message)}\n\n".encode())

    def answer(self, message, **headers):
        if self.server.owner.era == "sse":
            self.server.owner.sessions[self.session].put(message)
            self.reply(202)
        else:
            self.reply(200, message, **headers)

    def _new_session(self):
        owner = self.server.owner
        owner.sessions[session := str(next(owner.session_numbers))] = queue.Queue()
        return session

    def _stream(self, session, first=b""):
        waiting = self.server.owner.sessions[session]
        self.begin_stream()
        self.wfile.write(first)
        while message := waiting.get():
            self.event(message)

    def _serve(self):
        owner = self.server.owner
        owner.connections.add(self.connection)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(body) if body.startswith(b"{") else {}
        self.session = self.headers.get("Mcp-Session-Id") or self.path.partition("?session=")[2]
        owner.received.append(Received(self.command, self.headers, request, self.client_address[1]))
        if self.path == "/token":
            self.reply(200, {"access_token": ACCESS_TOKEN})
        elif owner.override:
            owner.override(self, request)
        else:
            self.serve_as_usual(request)

    def serve_as_usual(self, request):
        owner = self.server.owner
        if owner.era == "stateless":
            self._dispatch(request) if self.headers["MCP-Protocol-Version"] == "2026-07-28" else self.reply(400)
        elif owner.era == "sse" and self.command == "GET":
            session = self._new_session()
            self._stream(session, f"event: endpoint\ndata: /post?session={session}\n\n".encode())
        elif self.session not in owner.sessions and (owner.era, request.get("method")) != ("session", "initialize"):
            self.reply(404 if self.session else 400)
        elif self.command == "GET":
            owner.script(self, request) if "Last-Event-ID" in self.headers else self._stream(self.session)
        else:
            self._dispatch(request)

    do_GET = do_POST = do_DELETE = _serve

    def _dispatch(self, request):
        owner, method = self.server.owner, request.get("method")
        results = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES},
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES},
            "tools/list": {"tools": [{"name": name, "inputSchema": each} for name, each in owner.tools.items()]},
            "resources/list": {"resources": [{"uri": f"notes://{owner.port}", "name": "notes"}]},
        }
        if not (method and "id" in request):
            self.reply(202)
        elif method == "subscriptions/listen":
            self._stream(self._new_session())
        elif method == "tools/call" and request["params"]["name"] == "act":
            owner.script(self, request)
        elif method == "tools/call":
            self.answer(text_result(request, owner.era))
        else:
            begun = {"Mcp_Session_Id": self._new_session()} if (owner.era, method) == ("session", "initialize") else {}
            self.answer({"jsonrpc": "2.0", "id": request["id"], "result": results.get(method, {})}, **begun)
