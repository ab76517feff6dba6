"""An HTTP service on loopback that records its requests, and descriptions to go with it."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from mcphost.protocol.upstream import Upstream
from mcphost.sdk.adapters.openapi.description import read_api


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes


class RecordingApi(ThreadingHTTPServer):
    """`replies` maps a path to a status, headers and a body, or to a function of the handler. Others get `{}`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received, self.replies = [], {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(Received(self.command, self.path, self.headers, body))
        reply = self.server.replies.get(self.path.partition("?")[0], (200, {"Content-Type": "application/json"}, b"{}"))
        if callable(reply):
            reply(self)
            return
        status, headers, content = reply
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = _answer

    def log_message(self, *arguments):
        pass


def description(paths, version="3.0.3", **members):
    return {"openapi": version, "info": {"title": "Test", "version": "1"}, "paths": paths, **members}


def json_body(schema, media_type="application/json", required=True, **members):
    return {"requestBody": {"required": required, "content": {media_type: {"schema": schema, **members}}}}


def read(source, **settings):
    """What the adapter makes of a file or a URL. It sends no request to the API."""
    defaults = {"url": "http://127.0.0.1:9", "variables": {}, "headers": {}, "oauth": None, "max_reply_bytes": 2**24}
    return read_api(Upstream(openapi=str(source), start_seconds=5, **defaults | settings))


def read_document(folder, document, **settings):
    (file := folder / "api.json").write_text(json.dumps(document))
    return read(file, **settings)


def tools_of(api):
    return {tool["name"]: tool for tool in map(msgspec.json.decode, api.tools)}
