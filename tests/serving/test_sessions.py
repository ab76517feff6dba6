import signal
import time

import pytest

from tests.support.server import events
from tests.support.specimen import SPECIMEN, new_key, new_token, outcome, said, shared_server, tool_call, wait_until

server = shared_server()


def assert_lost(response, status=404):
    assert (response.status_code, said(response.json())) == (status, "Invalid or missing session")


def delete(client):
    return client.http.delete(client.url, headers=client.headers)


def test_initialize_needs_no_params_and_opens_a_new_session_each_time(server):
    first, second = (server.client().post("initialize", {}) for _ in range(2))
    assert first.json()["result"]["protocolVersion"] == "2025-11-25"
    assert first.headers["mcp-session-id"] != second.headers["mcp-session-id"]


@pytest.mark.parametrize("version", ["1999-01-01", "2026-07-28", "latest"])
def test_initialize_with_an_unknown_version_is_offered_ours(server, version):
    response = server.client().post("initialize", {"protocolVersion": version}, {"MCP-Protocol-Version": version})
    assert response.json()["result"]["protocolVersion"] == "2025-11-25"


def test_a_request_without_the_version_header_gets_its_sessions_revision(server):
    client = server.client("session", revision="2025-03-26")
    result = client.post(*tool_call("squares", up_to=2), {"MCP-Protocol-Version": None}).json()["result"]
    assert result == {"content": [{"type": "text", "text": "[1,4]"}]}


def test_delete_ends_the_session_with_its_stream_and_calls(server):
    client, key = server.client("session"), new_key()
    with client.listen() as notices, client.stream(*tool_call("hold", progress=1, key=key)) as call:
        assert delete(client).status_code == 200
        assert list(events(notices)) == []
        assert list(events(call))[-1]["error"]["code"] == -32800
    wait_until(server, key, "cancelled")
    for response in (client.post("ping"), delete(client), client.http.get(client.url, headers=client.headers)):
        assert_lost(response)


@pytest.mark.parametrize("session_id", ["0" * 32, "not an id", "x" * 5000])
def test_an_unknown_session_is_404_but_may_initialize_again(server, session_id):
    headers = {"Mcp-Session-Id": session_id}
    assert_lost(server.client().post("ping", headers=headers))
    assert server.client().post("initialize", headers=headers).headers["mcp-session-id"] != session_id


def test_a_session_belongs_to_one_principal_and_grants_nothing(server):
    client = server.client("session")
    stranger = {"Authorization": f"Bearer {new_token(server)}"}
    assert_lost(client.post("ping", headers=stranger))
    assert_lost(client.http.delete(client.url, headers=client.headers | stranger))
    assert client.post("ping", headers={"Authorization": None}).status_code == 401
    assert client.result("ping") == {}


def test_a_public_session_is_bound_by_its_first_credential(serve):
    server = serve(SPECIMEN, {"auth": {"public_methods": ["initialize", "ping"]}})
    client = server.client("session", token=None)
    first, second = ({"Authorization": f"Bearer {new_token(server)}"} for _ in range(2))
    assert outcome(client.post(*tool_call("add", a=1, b=2), first)) == (200, "ok")
    assert_lost(client.post("ping", headers=second))
    assert client.result("ping") == {}
    assert client.call("add", a=1, b=2).status_code == 401


def test_a_required_session_is_demanded_of_all_but_stateless_clients(serve):
    server = serve(SPECIMEN, {"sessions": {"required": True}})
    assert_lost(server.client().post("tools/list"), 400)
    assert_lost(server.client("session").post("tools/list", headers={"Mcp-Session-Id": None}), 400)
    assert server.client("session").text("add", a=1, b=2) == server.client("stateless").text("add", a=1, b=2) == "3"


def test_an_idle_session_expires_but_an_open_stream_is_not_idle(serve):
    server = serve(config={"sessions": {"idle_seconds": 2}})
    idle, listening = server.client("session"), server.client("session")
    with listening.listen():
        time.sleep(3.1)  # nothing to wait on: any look at a session is a use of it
        assert_lost(idle.post("ping"))
        assert listening.result("ping") == {}


def test_at_the_cap_whoever_holds_most_loses_their_longest_idle_session(serve):
    server = serve(config={"sessions": {"max": 4}})
    modest = server.client("session", new_token(server))
    greedy = [server.client("session") for _ in range(20)]
    for _ in range(20):
        assert "mcp-session-id" not in server.client(token="wrong").post("initialize").headers
        assert "mcp-session-id" not in server.client().post("initialize", {"capabilities": 5}).headers
    assert [client.post("ping").status_code for client in greedy] == [404] * 17 + [200] * 3
    assert modest.result("ping") == {}


def test_a_session_keeps_its_revision_log_level_and_subscriptions_across_a_restart(serve):
    server = serve(SPECIMEN)
    client = server.client("session", revision="2025-03-26")
    client.result("logging/setLevel", {"level": "error"})
    client.result("resources/subscribe", {"uri": "note://today"})
    assert server.stop(signal.SIGTERM) == 0
    server.start()
    client.http, client.url = server.http, server.url
    assert "structuredContent" not in client.call("squares", up_to=1).text
    assert [each["params"]["level"] for each in list(events(client.call("chatter")))[:-1]] == ["error"]
    with client.listen() as stream:
        client.text("touch", uri="note://today")
        assert next(events(stream))["params"] == {"uri": "note://today"}
