"""The memory that requests hold: a share for each caller, given back, and none for a stranger."""

import contextlib
import json

import pytest

from tests.support.credentials import new_key
from tests.support.operating import PLUGIN, connect, release, until, wait_until_holding
from tests.support.server import TOKEN, Server, events
from tests.support.supervision import in_background

SIZE = 4 * 2**20
SHARE = 8  # bodies of that size
KEEPING = """
@plugin.tool
async def keeps(text: str, ctx: Context) -> str:
    return await held(ctx)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = {"server": {"read_seconds": 600}}
    with Server(tmp_path_factory.mktemp("bodies"), {"a": PLUGIN + KEEPING}, config) as running:
        yield running


def head(length, token=TOKEN):
    lines = ["POST /_mcp HTTP/1.1", "Host: localhost", f"X-MCP-Token: {token}", "Content-Type: application/json"]
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def long_ping(client):
    return client.post("ping", {"spare": "x" * (SIZE - 1000)}).status_code


def test_a_strangers_long_body_is_refused_before_it_has_arrived(server):
    with connect(server.port) as connection:
        connection.sendall(head(SIZE, "wrong") + b"[" * 10_000)
        assert connection.recv(12) == b"HTTP/1.1 401"
    assert long_ping(server.client(token=None)) == 401


def test_a_caller_past_its_share_waits_behind_itself_until_some_is_given_back(server):
    other = server.client(token=new_key(server, "token").secret)
    with contextlib.ExitStack() as held:
        uploads = [held.enter_context(connect(server.port)) for _ in range(SHARE)]
        for upload in uploads:
            upload.sendall(head(SIZE) + b" " * (SIZE - 1))
        assert server.client().text("hello") == "hello"
        waiting = in_background(long_ping, server.client())
        assert long_ping(other) == 200
        assert not waiting.done()
        uploads[0].close()
        assert waiting.result() == 200


def test_a_member_that_nothing_reads_is_not_held_while_a_stream_lasts(server):
    params = {"notifications": {"toolsListChanged": True}, "spare": [{}] * (SIZE // 5)}
    prepared = server.client("stateless").prepare("subscriptions/listen", params)
    body, headers = json.dumps(prepared["json"]), prepared["headers"] | {"Content-Type": "application/json"}
    with contextlib.ExitStack() as streams:
        for _ in range(SHARE + 4):
            stream = streams.enter_context(server.http.stream("POST", server.url, content=body, headers=headers))
            streams.callback((notices := events(stream)).close)
            assert next(notices)["method"] == "notifications/subscriptions/acknowledged"


def test_arguments_are_held_while_their_call_runs_and_a_caller_that_waits_too_long_is_told(serve):
    server = serve({"a": PLUGIN + KEEPING}, {"server": {"read_seconds": 4}})
    calls = []
    for _ in range(SHARE):
        since = len(server.log)
        calls.append(in_background(server.client().call, "keeps", text="x" * (SIZE - 1000)))
        wait_until_holding(server, since)
    refused = server.client().post("ping", {"spare": "x" * (SIZE - 1000)})
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    release(server)
    assert [each.result().status_code for each in calls] == [200] * SHARE
    until(lambda: long_ping(server.client()) == 200)
