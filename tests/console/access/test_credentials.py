"""Tokens and clients in the console, on both stores."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.console import HOSTILE, HOSTILE_SHOWN, MARKUP, HttpViewer, new_link, operator_tab
from tests.support.credentials import OAUTH, WHOAMI, Key, eventually, status_with
from tests.support.redis import RedisServer
from tests.support.server import Server

ROLES = {"roles": {"support": {"tools": ["demo/whoami"]}}, "toolsets": {"few": {"tools": ["demo/who*"]}}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("access"), {"demo": WHOAMI}, OAUTH | ROLES) as running:
        yield running


@pytest.fixture
def tab(browser, server):
    with operator_tab(browser, server) as opened:
        yield opened


def changes(server, principal):
    records = reversed(server.cli_json("audit"))
    return [(each["action"], each["client"]) for each in records if each["subject"] == principal]


def create(viewer, once, **form):
    return viewer.submit("/access/tokens/new", **{"once": once, "name": "ci", "scopes": "demo"} | form)


def test_a_token_is_created_once_explained_rotated_and_revoked(tab, server):
    page = tab.open("/access").press("New token").page
    page.get_by_label("Name").fill(HOSTILE)
    tab.expect_status(400)
    assert "give it a role or a scope" in tab.press("Create token").text
    page.get_by_label("support").check()
    page.get_by_label("Expires").select_option("In 30 days")
    page.get_by_label("Tool calls a minute").fill(HOSTILE)
    assert "must be a whole number" in tab.press("Create token").text
    page.get_by_label("Tool calls a minute").fill("7")
    page.get_by_label("Scopes").fill(HOSTILE)
    assert "printable characters" in tab.press("Create token").text
    page.get_by_label("Name").fill(MARKUP)
    assert "Nothing was created" in tab.press("Create token").text
    tab.check("access-new")
    page.get_by_label("Scopes").fill("dem")
    assert "nothing has the scope dem (did you mean demo?)" in tab.press("Create token").text
    tab.check("access-secret")
    first = page.inner_text("#secret")
    principal = server.client(token=first).text("whoami")

    tab.press("Tokens").page.go_back()
    assert page.inner_text("h2") == "New token" and first not in page.content()
    page.reload()
    assert principal in tab.press("Tokens").press(MARKUP).text
    [stored] = [each for each in server.cli_json("tokens", "list") if each["name"] == MARKUP]
    assert (stored["roles"], stored["tools_per_minute"], bool(stored["expires"])) == (["support"], 7, True)
    tab.check("access-token")

    assert "role support: tools has demo/whoami" in tab.press("What can it use?").text
    assert "demo/address" not in tab.text
    tab.check("access-explain")
    page.get_by_label("Tool (optional)").fill("address")
    assert "it needs the scopes" in tab.press("Explain", page.locator("form.card")).text
    page.get_by_label("Caller").fill(HOSTILE)
    assert (
        f"No credential, person or role is called {HOSTILE_SHOWN}"
        in tab.press("Explain", page.locator("form.card")).text
    )

    tab.press("Tokens").check("access-tokens")
    tab.press(MARKUP).page.get_by_label("The old secret").select_option("Stops at once")
    second = tab.press("Rotate").page.inner_text("#secret")
    page.reload()
    eventually(lambda: status_with(server, first) == 401)
    assert server.client(token=second).text("whoami") == principal
    assert "Revoked the token" in tab.press("Revoke").text
    eventually(lambda: status_with(server, second) == 401)
    tab.open("/me/calls")  # Reading the trail writes what waits.
    assert changes(server, principal) == [(f"token.{verb}", "console") for verb in ("created", "rotated", "revoked")]
    assert not re.search(f"{first}|{second}", str(server.log) + server.cli("audit", "--json").stdout)


def test_a_client_is_created_and_gets_tokens(tab, server):
    assert "No clients yet" in tab.open("/access/clients").text
    tab.check("access-empty")
    page = tab.press("Create a client").page
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_label("Scopes").fill("demo")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    key = Key(server, "client", page.inner_text("#client-id"), page.inner_text("#secret"))
    tab.check("access-client-secret")
    assert server.client(token=key.access_token()).text("whoami") == f"client:{key.id}"
    key.secret = tab.press("Done").press("Rotate").page.inner_text("#secret")
    token = key.access_token()
    tab.press("Done").press("Revoke")
    eventually(lambda: status_with(server, token) == 401)
    assert "No token has that id" in tab.open(f"/access/token/{key.id}", 404).text
    assert "Sign-in is off" in tab.open("/access/people").text


def test_commands_record_each_change_once_with_the_service_stopped(idle):
    made = idle.cli_json("tokens", "create", "ci")
    for verb in ("rotate", "revoke", "revoke"):
        idle.cli("tokens", verb, made["id"])
    assert [action for action, _ in changes(idle, made["principal"])] == [
        "token.created",
        "token.rotated",
        "token.revoked",
    ]
    assert all(each["caller"] and each["caller_name"] for each in idle.cli_json("audit"))


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_form_sent_many_times_at_once_makes_one_token_and_lists_are_paged(serve, tmp_path, store, request):
    config = {}
    if store == "redis":
        config = {"store": {"url": request.getfixturevalue("redis").url}}
    server = serve({}, config)
    with HttpViewer(server.origin).enter(new_link(server)) as viewer, ThreadPoolExecutor(6) as threads:
        answers = threads.map(lambda _: create(viewer, "same", name="first").status_code, range(6))
        assert sorted(answers) == [200, *[303] * 5]
        assert "already sent" in viewer.open("/access/tokens").text
        for number in range(50):
            create(viewer, number)
        newest = viewer.open("/access/tokens").text
        older = viewer.get(server.origin + re.search(r'rel="next" href="(.*?)"', newest)[1]).text
        assert (newest.count(">ci<"), older.count(">ci<"), older.count(">first<")) == (50, 0, 1)
        assert viewer.open("/access/tokens?q=IRS").text.count('scope="row"') == 1
        assert "can mean several" in viewer.open("/access/explain?who=ci").text
        assert "No tools yet" in viewer.open("/try").text
        assert "may use nothing" in viewer.open("/access/explain?who=first").text
        for path in ("tokens?before=-1&q=%00%25", "token/%00", "people?page=9", "person/%C3%A9", "explain?who=%00"):
            assert viewer.open(f"/access/{path}").status_code in (200, 404), path


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as running:
        yield running
