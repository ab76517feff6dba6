"""The approvers' page."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import approvals, tasks
from tests.support.approvals import GUARDED, is_held, new_table, runs, said
from tests.support.console import HOSTILE, HOSTILE_SHOWN, HttpViewer, Tab, new_link, operator_tab
from tests.support.credentials import new_key
from tests.support.operating import until
from tests.support.server import TOKEN
from tests.support.sign_in import Application, host_with_sign_in

RULES = {
    "roles": {
        "dba": {"members": ["group:dba"], "tools": ["db/*"]},
        "legal": {"members": ["group:legal"]},
    },
    "approvals": {
        "data": {"tools": ["db/drop", "db/patient", "db/odd"], "approvers": ["dba"], "wait_seconds": 0},
        "law": {"tools": ["db/patient", "db/brief"], "approvers": ["legal"], "wait_seconds": 0},
    },
}
PLUGIN = f"""{GUARDED}
@plugin.tool(description={HOSTILE!r})
async def odd(ctx: Context, table: str, options: dict[str, Any]) -> str:
    return await drop(ctx, table)
"""


def aside(action, *arguments):
    """Playwright has this thread's event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(action, *arguments).result()


@pytest.fixture(scope="module")
def shared(tmp_path_factory, provider):
    server = host_with_sign_in(tmp_path_factory.mktemp("approvals"), provider, RULES)
    server.configure({"db": PLUGIN}, server.settings)
    with server:
        yield server


@pytest.fixture
def server(shared):
    """With nothing waiting."""
    for call in aside(approvals.waiting, shared):
        aside(approvals.decide, shared, call.id, "deny")
    return shared


def held(server, tool="drop", client=None, **more):
    table = new_table()
    assert is_held(client or server.client(), tool, table=table, **more)
    return table, aside(approvals.request_for, server, table)


def test_an_approver_approves_one_call_and_denies_another(browser, server, provider):
    options = {"cascade": True, "keep": ["audit", "billing"]}
    (first, request_id), (second, _), (hidden, _) = held(server, options=options), held(server), held(server, "brief")
    with Tab(browser, server.origin).sign_in(provider.hire(groups=["dba"])) as tab:
        assert f'"table": "{first}"' in tab.open("/approvals").text
        assert hidden not in tab.text
        tab.check("approvals")
        assert "Approved drop" in tab.press("Approve").text
        tab.page.get_by_label("Reason").fill("Not on a Friday.\n" + HOSTILE)
        assert "Nothing is waiting" in tab.press("Deny").text
        tab.check("approvals-empty")
        assert "not waiting for you: Test User approved it." in tab.open(f"/approvals/{request_id}", 404).text
        tab.check("approvals-gone")
    assert said(server.client(), "drop", table=first, options=options).startswith("dropped")
    assert said(server.client(), "drop", table=second).endswith("denied it: Not on a Friday.\n" + HOSTILE)
    records = until(lambda: [it for it in aside(approvals.trail_of, server, request_id) if "approved" in it.action])
    assert [(each.caller[:7], each.caller_name) for each in records] == [("person:", "Test User")]


def test_what_callers_and_plugins_wrote_stays_text(browser, server, provider):
    application = Application(server.http, server.origin)
    client = application.calling(application.tokens_for(provider.hire(groups=["dba"], name=HOSTILE)))
    _, request_id = held(server, "odd", client, options={HOSTILE: [HOSTILE, "x" * 300, 2**70]})
    with operator_tab(browser, server) as tab:
        for path, name in [("/approvals", "approvals-hostile"), (f"/approvals/{request_id}", "approvals-request")]:
            tab.open(path).check(name)
            assert tab.page.inner_text("main pre").count(HOSTILE_SHOWN) == 2
            assert str(2**70) in tab.text
            assert HOSTILE_SHOWN in tab.page.inner_text("dd.prose")
            assert "<img src=x" in tab.page.inner_text("dd strong")
        assert "<img src=x" in tab.press("Deny").text


def test_long_arguments_are_decided_only_where_they_are_shown_whole(browser, server):
    held(server, options={"padding": "x " * 5000, "last": "the catch"})
    with operator_tab(browser, server) as tab:
        assert tab.open("/approvals").page.get_by_role("button", name="Approve").count() == 0
        assert "the catch" in tab.press("Read them and decide").text
        assert "Approved drop" in tab.press("Approve").text


def test_a_host_without_rules_says_how_to_add_one(browser, serve):
    with operator_tab(browser, serve()) as tab:
        assert "[approvals.writes]" in tab.open("/approvals").text
        tab.check("approvals-no-rules")


def test_a_person_cannot_approve_their_own_call_or_another_rule_s(server, provider):
    application, login = Application(server.http, server.origin), provider.hire(groups=["dba"])
    client = application.calling(application.tokens_for(login))
    (table, own), (_, others), (_, both) = held(server, client=client), held(server, "brief"), held(server, "patient")
    with HttpViewer(server.origin).sign_in_as(login) as viewer:
        assert 'value="approve"' not in viewer.open(f"/approvals/{own}").text
        assert "your own call" in viewer.submit(f"/approvals/{own}", verdict="approve").text
        assert viewer.open(f"/approvals/{others}").status_code == 404
        assert viewer.submit(f"/approvals/{others}", verdict="approve").status_code == 404
        assert viewer.submit(f"/approvals/{both}", verdict="maybe").status_code == 400
        assert viewer.submit(f"/approvals/{both}", verdict="approve").status_code == 303
        assert "still needs an approver of law" in viewer.open("/approvals").text
    assert is_held(client, "drop", table=table)


def test_neither_a_token_nor_a_person_without_the_role_decides(server, provider):
    table, request_id = held(server)
    with_role = aside(lambda: new_key(server, "token", "*", roles=["dba"])).secret
    for token in (TOKEN, with_role):
        headers, url = {"Authorization": f"Bearer {token}"}, f"{server.origin}/console/approvals/{request_id}"
        assert server.http.get(url, headers=headers).status_code == 403
        assert server.http.post(url, headers=headers, data={"verdict": "approve"}).status_code == 403
    with HttpViewer(server.origin).sign_in_as(provider.hire()) as viewer:
        assert viewer.submit(f"/approvals/{request_id}", verdict="approve").status_code == 403
    assert is_held(server.client(), "drop", table=table)
    assert runs(table, server) == 0


def test_the_list_has_pages(server):
    tables = [new_table() for _ in range(21)]
    assert all(is_held(server.client(), "drop", table=table) for table in tables)
    with HttpViewer(server.origin).enter(new_link(server)) as viewer:
        pages = [viewer.open(f"/approvals?page={number}").text for number in (1, 2)]
    assert [[table for table in tables if table in page] for page in pages] == [tables[:20], tables[20:]]


def test_an_approver_sees_who_has_decided_before_them(server, provider):
    _, request_id = held(server, "patient")
    path = f"/approvals/{request_id}"
    with (
        HttpViewer(server.origin).sign_in_as(provider.hire(groups=["dba"], name="Ada <b>")) as first,
        HttpViewer(server.origin).sign_in_as(provider.hire(groups=["legal"], name="Grace")) as second,
    ):
        assert "Approved by" not in second.open(path).text
        first.submit(path, verdict="approve")
        assert "<dt>Approved by</dt><dd>Ada &lt;b&gt;</dd>" in second.open(path).text
        assert "approved by Ada <b>; it still needs law" in server.cli("approvals", "show", request_id).stdout
        second.submit(path, verdict="deny")
        for late in (first.open(path), first.submit(path, verdict="deny")):
            assert (late.status_code, "Ada &lt;b&gt; approved it, and then Grace denied it" in late.text) == (404, True)


def test_a_revoked_person_s_request_is_listed_only_once_they_have_signed_in_again(server, provider):
    application, login = Application(server.http, server.origin), provider.hire(groups=["dba"])
    _, request_id = held(server, client=application.calling(application.tokens_for(login)))
    server.cli("people", "revoke", f"{login}@example.test")
    with HttpViewer(server.origin).enter(new_link(server)) as viewer:
        assert "Nothing is waiting" in viewer.open("/approvals").text
        assert "no longer has access" in viewer.submit(f"/approvals/{request_id}", verdict="approve").text
        application.tokens_for(login)
        assert request_id in viewer.open("/approvals").text


def test_a_denied_task_does_not_read_as_completed(browser, server):
    client, table = tasks.task_client(server), new_table()
    task = tasks.start(client, "drop", table=table)
    aside(approvals.decide, server, aside(approvals.request_for, server, table), "deny", "Not on a Friday")
    assert tasks.until_ended(client, task)["status"] == "completed"
    with operator_tab(browser, server) as tab:
        row = tab.open("/activity/tasks").page.locator("tr", has_text=task[:8])
        assert row.locator(".badge").text_content() == "not approved"
        assert "An approver denied it: Not on a Friday" in row.inner_text()
