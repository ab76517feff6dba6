"""What a release stored opens whole today: where it lies, and from its export."""

import json
from types import SimpleNamespace

import pytest

from tests.support.cluster import moved
from tests.support.packages import tool_returning
from tests.support.server import Server, events, reply_of
from tests.upgrade.released import STORES, ReleasedServer, new_store

CONFIG = {"oauth": {"enabled": True}, "server": {"public_url": "https://mcp.example.com", "input_seconds": 3600}}
CAN_ANSWER = {"elicitation": {}}
NOTES = """
@plugin.tool
def whoami(ctx: Context) -> str:
    return ctx.principal.id

@plugin.tool
def chatter(ctx: Context) -> str:
    for level in ("info", "error"):
        ctx.notify("hello", level)
    return "done"

@plugin.resource("notes://today")
def today() -> str:
    return "a note"

@plugin.tool
async def touch() -> str:
    plugin.resource_updated("notes://today")
    return "done"

@plugin.tool
def order(ctx: Context):
    if "pay" not in ctx.answers:
        return InputRequired({"pay": Elicit("Pay?", schema=bool)}, state={"price": 6})
    return f"Paid {ctx.state['price']}"
"""
# The holder is neither first nor last by name, so only the stored record can give it the tool.
HOLDER = {"notes": NOTES + tool_returning("contested", '"notes"')}
RIVALS = {name: tool_returning("contested", repr(name)) + tool_returning(name, "'hi'") for name in ("early", "rival")}


def access_token(server, client):
    login, form = (client["client_id"], client["client_secret"]), {"grant_type": "client_credentials"}
    return server.http.post(server.origin + "/oauth/token", data=form, auth=login).json()["access_token"]


def fill(old):
    """Stores one of everything through the running release, and returns what its users would keep."""
    kept = SimpleNamespace()
    terms = ["--scope", "notes", "--requests-per-minute", "500", "--tools-per-minute", "2", "--expires", "30d"]
    kept.limited = old.cli_json("tokens", "create", "limited", *terms)
    kept.original = old.cli_json("tokens", "create", "rotated")
    kept.rotated = old.cli_json("tokens", "rotate", kept.original["id"])
    kept.revoked = old.cli_json("tokens", "create", "revoked")
    old.cli("tokens", "revoke", kept.revoked["id"])

    kept.client = old.cli_json("clients", "create", "app")
    kept.access_token, kept.revoked_access_token = (access_token(old, kept.client) for _ in range(2))
    login, form = (kept.client["client_id"], kept.client["client_secret"]), {"token": kept.revoked_access_token}
    old.http.post(old.origin + "/oauth/revoke", data=form, auth=login).raise_for_status()

    kept.session = old.client("session", kept.rotated["token"], revision="2025-06-18")
    kept.session.result("logging/setLevel", {"level": "error"})
    kept.session.result("resources/subscribe", {"uri": "notes://today"})
    asker = old.client("stateless", kept.rotated["token"], capabilities=CAN_ANSWER)
    kept.sealed = asker.result("tools/call", {"name": "order"})["requestState"]
    return kept


@pytest.fixture(scope="module", params=STORES)
def past(request, release, tmp_path_factory):
    """A stopped release, with its store, its export, and what its users kept."""
    folder = tmp_path_factory.mktemp("past")
    with new_store(request.param, folder, CONFIG) as store:
        with ReleasedServer(release, folder / "host", HOLDER, **store) as old:
            old.configure(HOLDER | RIVALS, store["config"])
            old.reload()
            assert old.client().text("contested") == "notes"
            kept = fill(old)
        kept.listings = {kind: old.cli_json(kind, "list") for kind in ("tokens", "clients")}
        kept.old, kept.export = old, folder / "export.json"
        old.cli("store", "export", kept.export)
        yield kept


@pytest.fixture(scope="module", params=["in place", *STORES], ids=lambda way: way if " " in way else f"into {way}")
def today(request, past, tmp_path_factory):
    """Today's service, on the release's own store or on a new one that has imported the export."""
    if request.param == "in place":
        with past.old.upgraded() as server:
            yield server
        return
    folder = tmp_path_factory.mktemp("imported")
    with new_store(request.param, folder, CONFIG) as store:
        server = Server(folder / "host", HOLDER | RIVALS, **store)
        server.cli("store", "import", past.export)
        with server:
            yield server


def test_credentials_are_listed_with_all_that_they_had(past, today):
    for kind, count in ("tokens", 3), ("clients", 1):
        before, after = past.listings[kind], today.cli_json(kind, "list")
        assert len(before) == count
        for old, new in zip(before, after, strict=True):
            # Other tests use these credentials, and a later version may list more fields.
            assert {key: new[key] for key in old if "used" not in key} == {
                key: value for key, value in old.items() if "used" not in key
            }


def test_a_token_keeps_its_scopes_and_limits(past, today):
    client = today.client(token=past.limited["token"])
    assert "rival" in set(today.client().tool_names()) - set(client.tool_names())
    assert client.text("whoami") == f"token:{past.limited['id']}"
    assert [client.call("whoami").status_code for _ in range(2)] == [200, 429]
    assert "tools_per_minute = 2" in json.dumps(reply_of(client.call("whoami")))


def test_both_secrets_of_a_rotated_token_work(past, today):
    callers = {today.client(token=each["token"]).text("whoami") for each in (past.original, past.rotated)}
    assert callers == {f"token:{past.original['id']}"}


def test_what_was_revoked_stays_revoked(past, today):
    for token in past.revoked["token"], past.revoked_access_token:
        assert today.client(token=token).post("ping").status_code == 401


def test_a_client_keeps_its_access_token_and_gets_new_ones(past, today):
    for token in past.access_token, access_token(today, past.client):
        assert today.client(token=token).text("whoami") == f"client:{past.client['client_id']}"


def test_a_session_keeps_its_owner_log_level_and_subscription(past, today):
    session = moved(past.session, today)
    assert session.post("ping", headers=today.client().headers).status_code == 404
    *messages, _ = events(session.call("chatter"))
    assert [each["params"]["level"] for each in messages] == ["error"]
    with session.listen() as stream:
        session.text("touch")
        assert next(events(stream))["params"] == {"uri": "notes://today"}


def test_a_question_asked_before_the_upgrade_is_answered_after_it(past, today):
    answers = {"pay": {"action": "accept", "content": {"value": True}}}
    client = today.client("stateless", past.rotated["token"], capabilities=CAN_ANSWER)
    result = client.result("tools/call", {"name": "order", "inputResponses": answers, "requestState": past.sealed})
    assert result["content"][0]["text"] == "Paid 6"


def test_a_contested_name_stays_with_its_holder(today):
    assert today.client().text("contested") == "notes"
