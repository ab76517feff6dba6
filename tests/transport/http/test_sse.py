"""Streams are bounded, in what they buffer and in number."""

import contextlib
import json
import time

from tests.support import credentials
from tests.support.issuer import Issuer
from tests.support.operating import connect, read_to_end
from tests.support.server import events
from tests.support.specimen import (
    CAN_ANSWER,
    SPECIMEN,
    new_key,
    new_token,
    outcome,
    respond,
    said,
    send_raw,
    shared_server,
    tool_call,
    wait_until,
)

server = shared_server()
REPORTS = 400  # of 100 kB each: far more than the kernel's buffers hold


def test_a_slow_reader_loses_progress_but_never_its_reply_and_holds_nobody_up(server):
    key = new_key()
    with server.client("stateless").stream(*tool_call("flood", progress=1, key=key, count=REPORTS)) as stream:
        wait_until(server, key, "finished")
        assert server.client().text("add", a=1, b=2) == "3"
        *reports, reply = events(stream)
    assert 0 < len(reports) < REPORTS
    assert said(reply) == key


def test_a_slow_reader_still_gets_its_question(server):
    client, key = server.client("session", capabilities=CAN_ANSWER), new_key()
    with client.stream(*tool_call("flood", progress=1, key=key, count=REPORTS, then_ask=True)) as stream:
        wait_until(server, key, "finished")
        client.text("add", a=1, b=2)
        heard = events(stream)
        respond(client, next(message for message in heard if "id" in message))
        assert said(next(heard)) == key


def test_a_listener_that_reads_nothing_is_disconnected(server):
    since, uri = len(server.log), "file://notes/" + "n" * 8000
    with server.client("stateless").listen(resourceSubscriptions=[uri]):
        for _ in range(40):
            server.client().text("touch", uri=uri, times=100)
        server.wait_for_log("request", method="subscriptions/listen", outcome="cancelled", since=since)


def test_one_caller_cannot_take_every_stream_and_closed_ones_are_given_back(serve):
    server = serve(SPECIMEN, {"server": {"max_streams": 4}})
    greedy, other = server.client("stateless"), server.client("stateless", new_token(server))
    for _ in range(20):
        since = len(server.log)
        send_raw(server, greedy.prepare("subscriptions/listen", {"notifications": {}})).close()
        server.wait_for_log("request", method="subscriptions/listen", outcome="cancelled", since=since)
    with contextlib.ExitStack() as held:
        assert [held.enter_context(greedy.listen()).status_code for _ in range(2)] == [200, 200]
        assert outcome(greedy.post("subscriptions/listen", {"notifications": {}})) == (503, -32000)
        assert held.enter_context(other.listen()).status_code == 200


def test_a_stream_to_an_http_10_client_ends_with_its_reply(server):
    prepared = server.client("stateless").prepare(*tool_call("flood", progress=1, key=new_key(), count=1))
    body = json.dumps(prepared["json"])
    headers = prepared["headers"] | {"Host": "localhost", "Content-Type": "application/json"}
    headers |= {"Connection": "keep-alive", "Content-Length": len(body)}
    with connect(server.port) as connection:
        lines = ["POST /_mcp HTTP/1.0", *(f"{name}: {value}" for name, value in headers.items()), "", body]
        connection.sendall("\r\n".join(lines).encode())
        head, _, stream = read_to_end(connection).partition(b"\r\n\r\n")
    assert b"keep-alive" not in head.lower()
    assert "result" in json.loads(stream.rpartition(b"data: ")[2])


def test_a_call_outlives_its_tokens_expiry_but_not_its_revocation(serve):
    with Issuer() as issuer:
        server = serve(SPECIMEN, {"oauth": {"enabled": True, "token_seconds": 2, "issuers": [issuer.entry()]}})
        key = credentials.new_key(server, "client")
        tokens = {"jwt": issuer.token(exp=time.time() + 3, scope="specimen"), "access": key.access_token()}
        with contextlib.ExitStack() as held:
            calls, listening = {}, []
            for name, token in tokens.items():
                client = server.client("stateless", token)
                calls[name] = held.enter_context(client.stream(*tool_call("hold", progress=1, key=name)))
                listening.append(held.enter_context(client.listen()))
            for stream in listening:
                list(credentials.until_closed(stream))
            server.client().text("release", key="jwt")
            assert "result" in list(events(calls["jwt"]))[-1]
            assert not [record for record in server.log if record.get("item") == "hold" and record["outcome"] != "ok"]
            key.revoke()
            assert not any("result" in message for message in credentials.until_closed(calls["access"]))
