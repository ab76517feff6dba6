"""HTTP as clients really speak it."""

import codecs
import contextlib
import json
import socket

import pytest

from tests.support.server import DIALECTS, TOKEN, WAIT_SECONDS
from tests.support.specimen import CAN_ANSWER, SPECIMEN, outcome, said, shared_server, tool_call

JSON, SSE = "application/json", "text/event-stream"
AUTH = {"Authorization": f"Bearer {TOKEN}"}
PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
server = shared_server({"server": {"public_url": "https://mcp.example.com", "max_body_bytes": 2**20}})
lean = shared_server({"server": {"streaming": False, "validation": False}})


def post(server, content=PING, path="", **headers):
    return server.http.post(server.url + path, content=content, headers=AUTH | {"Content-Type": JSON} | headers)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("accept", "form"),
    [
        (JSON, JSON),
        (SSE, SSE),
        ("*/*", JSON),
        (None, JSON),
        ("text/*", SSE),
        (f"{JSON};q=0, */*;q=0.1", SSE),
        ("Text/HTML,\tApplication/JSON; q=0.5", JSON),
        ("text/html", None),
    ],
)
def test_the_reply_takes_a_form_that_the_client_accepts(server, dialect, accept, form):
    request = server.http.build_request("POST", server.url, **server.client(dialect).prepare(*tool_call("echo")))
    del request.headers["Accept"]
    request.headers.update({"Accept": accept} if accept else {})
    response = server.http.send(request)
    assert outcome(response) == ((200, "ok") if form else (406, -32600))
    assert response.headers["content-type"] == (form or JSON)


def test_a_client_that_takes_only_json_gets_no_progress_and_one_that_takes_only_streams_gets_a_session(server):
    response = server.client("stateless").post(*tool_call("steps", progress=1, count=2), {"Accept": JSON})
    assert said(response.json()) == "took 2 steps"
    assert "mcp-session-id" in server.client().post("initialize", headers={"Accept": SSE}).headers


@pytest.mark.parametrize(("path", "status"), [("", 200), ("/", 200), ("?x=1", 200), ("//", 404), ("x", 404)])
def test_the_endpoint_is_served_with_and_without_a_trailing_slash(server, path, status):
    assert post(server, path=path).status_code == status


def test_a_body_may_have_any_spelling_of_its_type_come_in_chunks_or_start_with_a_byte_order_mark(server):
    assert post(server, **{"Content-Type": "Application/JSON; charset=utf-8"}).json()["result"] == {}
    assert post(server, iter([PING[:9], PING[9:]])).json()["result"] == {}
    assert post(server, codecs.BOM_UTF8 + PING + b"\r\n").json()["result"] == {}


@pytest.mark.parametrize("identifier", [0, -1, 2**70, "", "é\n"])
def test_any_id_comes_back_unchanged(server, identifier):
    assert server.client().post("ping", id=identifier).json()["id"] == identifier


def test_get_is_a_sessions_stream_and_otherwise_405_before_authentication(server):
    for verb in ("GET", "HEAD"):
        response = server.http.request(verb, server.url)
        assert response.status_code == 405 and "POST" in response.headers["allow"]
    client = server.client("session")
    with client.listen() as stream:
        assert (stream.status_code, stream.headers["content-type"]) == (200, SSE)
    assert server.http.get(server.url, headers={"Mcp-Session-Id": client.headers["Mcp-Session-Id"]}).status_code == 401
    assert server.http.get(server.url, headers=client.headers | {"Accept": JSON}).status_code == 406


def test_a_browser_is_answered_before_authentication_and_may_use_the_mcp_headers(server):
    origin, wanted = "http://localhost:6274", "authorization, mcp-method, mcp-param-region"
    asked = {"Origin": origin, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": wanted}
    preflight = server.http.options(server.url, headers=asked)
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (204, wanted)
    streamed = server.client("session").post(*tool_call("steps", progress=1, count=1), {"Origin": origin})
    for response in (preflight, streamed, server.client(token=None).post("ping", headers={"Origin": origin})):
        assert response.headers["access-control-allow-origin"] == origin
        assert "Mcp-Session-Id" in response.headers["access-control-expose-headers"]
    foreign = server.http.options(server.url, headers=asked | {"Origin": "https://evil.example"})
    assert foreign.status_code == 403 and "access-control-allow-origin" not in foreign.headers


def test_a_foreign_host_or_origin_is_told_the_setting_and_public_url_is_enough(server):
    for headers, setting in (({"Host": "evil.example"}, "allowed_hosts"), ({"Origin": "null"}, "allowed_origins")):
        response = post(server, **headers)
        assert response.status_code == 403 and setting in response.text
    assert post(server, Host="mcp.example.com", Origin="https://mcp.example.com").status_code == 200


@pytest.mark.parametrize(
    ("body", "status"),
    [(PING.replace(b"ping", b"\xc3\x28"), 400), (b"[" * 500_000, 400), (b'{"a":' * 100_000, 400), (b" " * 2**21, 413)],
    ids=["invalid UTF-8", "deep arrays", "deep objects", "too large"],
)
def test_a_hostile_body_is_refused_and_the_next_request_served(server, body, status):
    assert post(server, body).status_code == status
    assert post(server).status_code == 200


@pytest.mark.parametrize("framing", ["Transfer-Encoding: chunked", f"Content-Length: {10**15}\r\nExpect: 100-continue"])
def test_an_endless_body_is_refused_without_waiting_for_its_end(server, framing):
    with socket.create_connection(("127.0.0.1", server.port), WAIT_SECONDS) as connection:
        connection.sendall(f"POST /_mcp HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n".encode())
        with contextlib.suppress(ConnectionError):
            for _ in range(20 if "chunked" in framing else 0):
                connection.sendall(b"10000\r\n" + b" " * 0x10000 + b"\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert post(server).status_code == 200


def test_what_a_plugin_prints_is_logged_and_never_reaches_the_protocol(server):
    assert server.client().text("noisy") == "the child read b''"
    server.wait_for_log("plugin_output", plugin="specimen", line=lambda text: "printed" in str(text))


def test_a_script_needs_only_a_token_from_the_environment(serve):
    client = serve(SPECIMEN).client()
    requests = [("initialize", {}), ("resources/list",), ("tools/list",), ("resources/read", {"uri": "users"})]
    for request in [*requests, tool_call("add", a=1, b=2)]:
        assert outcome(client.post(*request)) == (200, "ok")


def test_without_streaming_every_reply_is_json_and_nothing_that_needs_a_stream_is_offered(lean):
    session, stateless = lean.client("session", capabilities=CAN_ANSWER), lean.client("stateless")
    for client in (session, stateless):
        assert said(client.post(*tool_call("steps", progress=1, count=2)).json()) == "took 2 steps"
        assert client.post("tools/list", headers={"Accept": SSE}).status_code == 406
    assert lean.http.get(lean.url, headers={"Mcp-Session-Id": session.headers["Mcp-Session-Id"]}).status_code == 405
    assert outcome(session.post("resources/subscribe", {"uri": "users"})) == (200, -32601)
    assert outcome(stateless.post("subscriptions/listen", {"notifications": {}})) == (404, -32601)
    for hello in (session.result("initialize"), stateless.result("server/discover")):
        assert hello["capabilities"]["resources"] == {"listChanged": False, "subscribe": False}
    assert "response stream" in said(session.call("greet", key="k").json())
    assert "inputRequests" in lean.client("stateless", capabilities=CAN_ANSWER).result(*tool_call("greet", key="k"))


def test_without_validation_a_loose_envelope_passes_but_arguments_are_still_checked(server, lean):
    loose = json.dumps({"id": 1, "method": "ping", "extra": True})
    assert (post(server, loose).status_code, post(lean, loose).status_code) == (400, 200)
    assert outcome(post(lean, b'{"id": 1, "method": "ping", "params": 5}')) == (400, -32600)
    assert outcome(lean.client().call("add", a="x", b=2)) == (400, -32602)
