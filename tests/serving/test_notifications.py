"""Progress, log messages and cancellation."""

import pytest

from tests.support.server import DIALECTS, events
from tests.support.specimen import MCP_DIALECTS, new_key, said, send_raw, shared_server, tool_call, wait_until

server = shared_server()
LOG_LEVEL = "io.modelcontextprotocol/logLevel"


def levels(response):
    return [each["params"]["level"] for each in events(response) if each.get("method") == "notifications/message"]


@pytest.mark.parametrize("dialect", MCP_DIALECTS)
@pytest.mark.parametrize("token", ["mine", 0])
def test_progress_comes_in_order_under_the_clients_token_before_the_reply(server, dialect, token):
    response = server.client(dialect).post(*tool_call("steps", progress=token, count=3))
    *reports, reply = events(response)
    assert [each["params"] for each in reports] == [
        {"progressToken": token, "progress": step, "total": 3, "message": f"step {step}"} for step in (1, 2, 3)
    ]
    assert said(reply) == "took 3 steps"
    assert response.headers["x-accel-buffering"] == "no"


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("request_", [tool_call("steps", count=3), tool_call("steps", progress=1, count=0)])
def test_a_call_with_nothing_to_send_begins_no_stream(server, dialect, request_):
    assert server.client(dialect).post(*request_).headers["content-type"] == "application/json"


def test_a_script_gets_a_stream_only_by_asking_for_one_by_name(server):
    request = tool_call("steps", progress=1, count=1)
    assert said(server.client().post(*request).json()) == "took 1 steps"
    assert len(list(events(server.client().post(*request, {"Accept": "text/event-stream"})))) == 2


def test_a_session_gets_log_messages_from_its_level_up(server):
    client = server.client("session")
    assert levels(client.call("chatter")) == ["info", "error"]
    client.result("logging/setLevel", {"level": "debug"})
    assert levels(client.call("chatter")) == ["debug", "info", "error"]
    assert next(events(client.call("chatter")))["params"] == {
        "level": "debug",
        "logger": "specimen",
        "data": "at debug",
    }


def test_a_stateless_request_gets_log_messages_only_if_it_names_a_level(server):
    client = server.client("stateless")
    assert levels(client.call("chatter")) == []
    assert levels(client.post("tools/call", {"name": "chatter", "_meta": {LOG_LEVEL: "warning"}})) == ["error"]


@pytest.mark.parametrize(("dialect", "clients"), [("session", 1), ("session", 2), ("stateless", 1)])
def test_overlapping_calls_with_one_id_each_get_their_own_progress_and_reply(server, dialect, clients):
    callers = [server.client(dialect) for _ in range(clients)]
    first, second = new_key(), new_key()
    with (
        callers[0].stream(*tool_call("hold", progress=1, key=first), id=1) as early,
        callers[-1].stream(*tool_call("hold", progress=1, key=second), id=1) as late,
    ):
        for key, stream in ((second, late), (first, early)):
            server.client().text("release", key=key)
            *reports, reply = events(stream)
            assert [each["params"]["message"] for each in reports] == [key, key]
            assert (reply["id"], said(reply)) == (1, key)


@pytest.mark.parametrize("dialect", ["plain", "stateless"])
@pytest.mark.parametrize(("tool", "progress"), [("hold", None), ("hold", 1), ("hold_thread", 1)])
def test_a_disconnect_cancels_a_call_outside_a_session(server, dialect, tool, progress):
    key = new_key()
    with send_raw(server, server.client(dialect).prepare(*tool_call(tool, progress=progress, key=key))):
        wait_until(server, key, "started")
    wait_until(server, key, "cancelled")


@pytest.mark.parametrize("tool", ["hold", "hold_thread"])
def test_a_session_cancels_by_notification(server, tool):
    client, key = server.client("session"), new_key()
    with client.stream(*tool_call(tool, progress=1, key=key), id="slow") as stream:
        client.post("notifications/cancelled", {"requestId": "slow"})
        assert list(events(stream))[-1]["error"]["code"] == -32800
    wait_until(server, key, "cancelled")


def test_neither_a_disconnect_nor_another_sessions_notification_cancels_a_sessions_call(server):
    client, key = server.client("session"), new_key()
    with send_raw(server, client.prepare(*tool_call("hold", progress=1, key=key), id=1)):
        wait_until(server, key, "started")
    server.client("session").post("notifications/cancelled", {"requestId": 1})
    client.post("notifications/cancelled", {"requestId": "1"})
    client.text("release", key=key)
    wait_until(server, key, "finished")
