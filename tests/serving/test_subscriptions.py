"""Notices of changed lists and resources."""

import contextlib
import sys

import pytest

from tests.support.programs import ROOT
from tests.support.server import events
from tests.support.specimen import MCP_DIALECTS, SPECIMEN, new_key, new_token, outcome, shared_server

server = shared_server()
both_eras = pytest.mark.parametrize("dialect", MCP_DIALECTS)
ALL_LISTS = {"toolsListChanged": True, "promptsListChanged": True, "resourcesListChanged": True}
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


@contextlib.contextmanager
def notices(client, *uris):
    """What a client of either era hears of every list, and of `uris`."""
    for uri in uris if client.dialect == "session" else ():
        client.result("resources/subscribe", {"uri": uri})
    with client.listen(**ALL_LISTS, resourceSubscriptions=uris) as stream:
        heard = events(stream)
        if client.dialect == "stateless":
            assert next(heard)["method"] == "notifications/subscriptions/acknowledged"
        yield heard


@both_eras
@pytest.mark.parametrize("kind", ["tool", "resource", "prompt"])
def test_a_running_plugin_adds_and_removes_items_and_clients_are_told(server, dialect, kind):
    client, key = server.client(dialect), ("new://" if kind == "resource" else "") + new_key()
    with notices(client) as heard:
        for change, is_listed in (("grow", True), ("shrink", False)):
            client.text(change, kind=kind, key=key)
            assert next(heard)["method"] == f"notifications/{kind}s/list_changed"
            assert (key in client.post(f"{kind}s/list").text) == is_listed
            if kind == "tool":
                assert ("Buy milk" in client.call(key).text) == is_listed


@both_eras
def test_a_subscriber_hears_of_its_own_resources_in_its_own_spelling(server, dialect):
    client = server.client(dialect)
    with notices(client, "/users", "file://notes/a") as heard:
        for uri in ("note://today", "users", "file://notes/b", "file://notes/a"):
            client.text("touch", uri=uri)
        assert [next(heard)["params"]["uri"] for _ in range(2)] == ["/users", "file://notes/a"]


def test_a_session_subscribes_and_unsubscribes_while_its_stream_is_open(server):
    client = server.client("session")
    with notices(client, "users") as heard:
        client.result("resources/subscribe", {"uri": "note://today"})
        client.result("resources/unsubscribe", {"uri": "resource://users"})
        client.text("touch", uri="users")
        client.text("touch", uri="note://today")
        assert next(heard)["params"]["uri"] == "note://today"
    with notices(client) as heard:
        client.text("touch", uri="users")
        client.text("touch", uri="note://today")
        assert next(heard)["params"]["uri"] == "note://today"


@both_eras
def test_nobody_hears_of_an_item_beyond_their_scopes(server, dialect):
    limited, admin = server.client(dialect, new_token(server, "--scope", "specimen")), server.client(dialect)
    if dialect == "session":
        assert limited.post("resources/subscribe", {"uri": "note://private"}).status_code == 403
    else:
        with limited.listen(resourceSubscriptions=["note://private"]) as refused:
            assert refused.status_code == 403
    with notices(limited, "users") as heard, notices(admin) as overheard:
        admin.text("grow", kind="tool", key=new_key(), scope="admin")
        assert next(overheard)["method"] == "notifications/tools/list_changed"
        admin.text("touch", uri="users")
        assert next(heard)["method"] == "notifications/resources/updated"


def test_a_listen_stream_acknowledges_what_it_honours_and_sends_only_that(server):
    client = server.client("stateless")
    wanted = {"promptsListChanged": True, "resourceSubscriptions": ["note://today", "note://nope"]}
    with client.stream("subscriptions/listen", {"notifications": wanted}, id="ears") as stream:
        heard = events(stream)
        honoured = wanted | {"resourceSubscriptions": ["note://today"]}
        assert next(heard)["params"] == {"notifications": honoured, "_meta": {SUBSCRIPTION: "ears"}}
        with notices(client) as everything:
            client.text("grow", kind="tool", key=new_key())
            next(everything)
        client.text("touch", uri="note://today")
        assert next(heard)["params"] == {"uri": "note://today", "_meta": {SUBSCRIPTION: "ears"}}


def test_subscribing_is_not_logged_as_a_call(server):
    server.client("session").result("resources/subscribe", {"uri": "note://scan"})
    server.client("session").result("logging/setLevel", {"level": "info"})
    server.wait_for_log("request", method="logging/setLevel")
    assert not [record for record in server.log if record.get("item") == "note://scan"]


def test_a_sessions_newest_stream_replaces_the_one_before(server):
    client = server.client("session")
    with notices(client, "users") as old, notices(client) as new:
        assert list(old) == []
        client.text("touch", uri="users")
        assert next(new)["params"]["uri"] == "users"


def test_subscriptions_need_a_session_and_a_resource_and_are_bounded(server):
    client = server.client("session")
    assert outcome(server.client().post("resources/subscribe", {"uri": "users"})) == (400, -32000)
    assert outcome(client.post("resources/subscribe", {"uri": "note://nope"})) == (200, -32002)
    outcomes = [outcome(client.post("resources/subscribe", {"uri": f"file://notes/{n}"})) for n in range(101)]
    assert outcomes == [(200, "ok")] * 100 + [(200, -32602)]


def test_shutdown_closes_streams_gracefully(serve):
    server = serve(SPECIMEN)
    with notices(server.client("session")) as session, notices(server.client("stateless")) as stateless:
        server.process.terminate()
        assert list(session) == []
        (farewell,) = stateless
    assert farewell["result"]["_meta"][SUBSCRIPTION] == farewell["id"]
    assert server.process.wait(30) == 0


def test_a_refused_subscription_does_not_reach_a_command_plugin(serve):
    odd_server = ROOT / "tests/hosting/links/servers/odd_server.py"
    server = serve(config={"plugins": {"odd": {"command": [sys.executable, str(odd_server), "session", "templates"]}}})
    assert outcome(server.client().post("resources/subscribe", {"uri": "odd://refused"})) == (400, -32000)
    server.client("session").result("resources/subscribe", {"uri": "odd://granted"})
    heard = server.client().text("heard")
    assert ("odd://granted" in heard, "odd://refused" in heard) == (True, False)
