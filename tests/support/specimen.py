"""Serving specimen_plugin.py, and what tests of the protocol share."""

import json
import socket
import uuid
from pathlib import Path

import pytest

from tests.support.server import WAIT_SECONDS, Server, reply_of

SPECIMEN = {"specimen": Path(__file__).with_name("specimen_plugin.py")}
SECRET = "hunter2-the-database-password"
MCP_DIALECTS = ["session", "stateless"]
CAN_ANSWER = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
ANSWERS = {
    "elicitation/create": {"action": "accept", "content": {"value": "Ada"}},
    "sampling/createMessage": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "a poem"}},
    "roots/list": {"roots": [{"uri": "file:///home"}]},
}


def shared_server(config=None, plugins=SPECIMEN):
    """A fixture: one server for the module that gives it a name."""

    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        with Server(tmp_path_factory.mktemp("server"), plugins, config) as server:
            yield server

    return fixture


def new_key():
    return uuid.uuid4().hex


def new_token(server, *options):
    return server.cli_json("tokens", "create", new_key(), *options)["token"]


def tool_call(name, /, progress=None, **arguments):
    """The method and params, for `post` or `stream`."""
    meta = {} if progress is None else {"_meta": {"progressToken": progress}}
    return "tools/call", {"name": name, "arguments": arguments, **meta}


def outcome(response):
    """The HTTP status, and the error's code or "isError" or "ok"."""
    reply = reply_of(response)
    if "error" in reply:
        return response.status_code, reply["error"]["code"]
    return response.status_code, "isError" if reply["result"].get("isError") else "ok"


def said(reply):
    """The text of a tool's result, or of an error."""
    return reply["error"]["message"] if "error" in reply else reply["result"]["content"][0]["text"]


def wait_until(server, key, what):
    """For `hold` and its like."""
    server.wait_for_log("plugin_log", message=f"{key} {what}")


def respond(client, request, **member):
    """A session client's response to a request of the host's."""
    body = {"jsonrpc": "2.0", "id": request["id"], **(member or {"result": ANSWERS[request["method"]]})}
    assert client.http.post(client.url, json=body, headers=client.headers).status_code == 202


def send_raw(server, prepared):
    """A socket on which `client.prepare(...)` has been posted, for a test to close, or to leave unread."""
    body = json.dumps(prepared["json"]).encode()
    headers = {"Host": "localhost", "Content-Type": "application/json", "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in (headers | prepared["headers"]).items())
    connection = socket.create_connection(("127.0.0.1", server.port), WAIT_SECONDS)
    connection.sendall(f"POST /_mcp HTTP/1.1\r\n{head}\r\n".encode() + body)
    return connection
