"""What people who sign in see and do: their own pages, trying a tool as themselves, and an operator's view of them."""

import json
import re
import shlex

import pytest

from tests.support.accounts import Employee
from tests.support.console import HOSTILE, HOSTILE_SHOWN, MARKUP, HttpViewer, Tab, operator_tab
from tests.support.credentials import eventually, status_with
from tests.support.server import Client, merged
from tests.support.sign_in import Application, host_with_sign_in

SETTINGS = {
    "roles": {
        "staff": {"scopes": ["demo", "crm"]},
        "operators": {"members": ["group:platform"], "admin": True, "tools": ["demo/*"], "tools_per_minute": 3},
        "idle": {"members": ["group:idle"]},
    },
    "toolsets": {"basics": {"tools": ["demo/whoami"]}, "sales": {"tools": ["crm/*"]}},
}
CRM = f"""
@plugin.tool(description={HOSTILE!r})
def find_lead(ctx: Context) -> str:
    return ctx.account.id
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    host = host_with_sign_in(tmp_path_factory.mktemp("people"), provider, SETTINGS)
    crm = {"path": str(host.write_plugin("crm", CRM)), "auth": "per-user", "key": {}}
    host.configure({"demo": host.folder / "demo.py"}, merged(host.settings, {"plugins": {"crm": crm}}))
    with host:
        yield host


def changes(server, principal):
    records = reversed(server.cli_json("audit"))
    return [(each["action"], each["caller"]) for each in records if each["subject"] == principal]


def events(viewer, tool):
    return [json.loads(line) for line in viewer.submit(f"/try/tool?name={tool}", do="run").text.splitlines()]


def test_a_person_sees_how_to_connect_and_only_their_own_tools(browser, server, provider):
    with (
        Employee(server, provider, groups=[], email="a@partner.test", name=MARKUP) as partner,
        Tab(browser, server.origin).sign_in(partner.login) as tab,
    ):
        assert tab.page.url.endswith("/console/me")
        assert "sales" not in tab.text
        tab.press("Set up basics").check("me-connect")
        entry = json.loads(tab.page.inner_text("#setting-0"))["mcpServers"]["basics"]
        assert entry == {"type": "http", "url": server.url + "/basics"}
        assert shlex.split(tab.page.inner_text("#setting-2"))[-2:] == ["basics", entry["url"]]
        assert partner.client(url=entry["url"]).tool_names() == ["whoami"]
        assert tab.press("Tools").page.locator("tbody th").all_inner_texts() == ["whoami"]
        assert "No calls yet" in tab.press("Calls").text
        tab.check("me-no-calls")
        for path, status in [("/me?set=sales", 404), ("/access", 403), ("/try/tool?name=whoami", 403)]:
            tab.open(path, status)


def test_a_person_whose_roles_give_nothing_is_told_whom_to_ask(server, provider):
    with HttpViewer(server.origin).sign_in_as(provider.hire(groups=["idle"])) as viewer:
        assert all("You have no tools yet" in viewer.open(path).text for path in ("/me", "/me/tools"))


def test_a_person_ends_their_own_clients_and_accounts_and_nobody_elses(browser, server, provider):
    with Employee(server, provider, name=HOSTILE) as ada, Employee(server, provider, name=HOSTILE) as twin:
        second = Application(server.http, server.origin, client_name=MARKUP[:60]).tokens_for(ada.login)["access_token"]
        for each in (ada, twin):
            each.connect("crm")
        principal = ada.client().text("whoami").split()[0]
        twin.client().text("find_lead")
        with Tab(browser, server.origin).sign_in(ada.login) as tab:
            assert HOSTILE_SHOWN in tab.press("Tools").text
            tab.check("me-tools")
            assert tab.press("Calls").page.locator("tbody th").all_inner_texts() == ["whoami"]
            tab.check("me-calls")
            tab.press("Connections").check("me-connections")
            key = tab.page.get_by_role("button", name="End access for Notes").get_attribute("value")
            with HttpViewer(server.origin).sign_in_as(twin.login) as other:
                other.submit("/me/connections", client=key)
                assert "That client has no access" in other.open("/me/connections").text
                assert other.submit(f"/access/person/{principal}", client=key).status_code == 403
            assert "access has ended" in tab.press(f"End access for {MARKUP[:60]}").text
            eventually(lambda: status_with(server, second) == 401)
            assert "No account is connected" in tab.press("Disconnect crm").text
            assert "Connect your crm account" in ada.error_of("find_lead")
            assert twin.client().text("find_lead")
            tab.press("Calls")
        ends = [each for each in changes(server, principal) if each[0] in ("sign_in.ended", "account.disconnected")]
        assert ends == [("sign_in.ended", principal), ("account.disconnected", principal)]


def test_a_persons_calls_have_pages(server, provider):
    with Employee(server, provider) as ada, HttpViewer(server.origin).sign_in_as(ada.login) as viewer:
        client = ada.client()
        for _ in range(51):
            client.result("tools/call", {"name": "whoami"})
        first = viewer.open("/me/calls").text
        second = viewer.get(server.origin + re.search(r'rel="next" href="(.*?)"', first)[1]).text
        assert [page.count(">whoami<") for page in (first, second)] == [50, 1] and 'rel="prev"' in second


def test_an_operator_finds_a_person_and_revokes_them(browser, server, provider):
    claims = {"name": HOSTILE, "groups": ["staff", HOSTILE], "email": f"{MARKUP}@lost.test", "email_verified": False}
    with Employee(server, provider, **claims) as ada, operator_tab(browser, server) as tab:
        ada.connect("crm")
        principal = ada.client().text("whoami").split()[0]
        assert "You came by a link" in tab.open("/me/connections").text
        tab.open("/access/people").check("access-people")
        tab.page.get_by_label("Find a person").fill(HOSTILE + "absent")
        assert "Nobody matches" in tab.press("Find").text
        tab.page.get_by_label("Find a person").fill("@LOST")
        with tab.press("Find").page.expect_navigation():
            tab.page.locator("tbody a").click()
        assert all(each in tab.text for each in (principal, HOSTILE_SHOWN, "unverified", "Notes", "crm"))
        tab.check("access-person")
        assert "group:staff" in tab.press("What can they use?").text
        assert "No client is connected" in tab.open(f"/access/person/{principal}").press("Revoke").text
        eventually(lambda: status_with(server, ada.token) == 401)
        tab.open("/me/calls")  # Reading the trail writes what waits.
        assert changes(server, principal).count(("person.revoked", "local")) == 1


def test_trying_a_tool_has_the_persons_rights_and_shares_their_limit(server, provider):
    with (
        Employee(server, provider, groups=["platform"]) as ada,
        HttpViewer(server.origin).sign_in_as(ada.login) as viewer,
    ):
        assert "find_lead" not in viewer.open("/try").text
        assert viewer.open("/try/tool?name=find_lead").status_code == 403
        assert "insufficient_scope" in events(viewer, "find_lead")[-1]["outcome"]
        said = Client(server.http, server.url, "plain", ada.token).text("whoami")
        assert said in events(viewer, "whoami")[-1]["outcome"]
        assert "tools_per_minute = 3" in events(viewer, "whoami")[-1]["outcome"]
        server.wait_for_log("request", caller=said.split()[0], outcome="tool_limited")
        assert viewer.open("/me/calls").text.count(">console<") >= 2


def test_a_tool_that_needs_an_account_leads_to_where_it_is_connected(server, provider):
    with HttpViewer(server.origin).sign_in_as(provider.hire(groups=["platform", "staff"])) as viewer:
        assert 'href="/accounts/crm"' in events(viewer, "find_lead")[-1]["outcome"]


def test_revoking_a_person_ends_the_call_that_they_are_trying(server, provider):
    login = provider.hire(groups=["platform"])
    with HttpViewer(server.origin).sign_in_as(login) as viewer:
        form = {"_xsrf": viewer.form_key, "do": "run"}
        with viewer.stream("POST", viewer.home + "/try/tool?name=wait", data=form) as answer:
            lines = map(json.loads, answer.iter_lines())
            next(each for each in lines if "progress" in each)
            server.cli("people", "revoke", f"{login}@example.test")
            assert "your access has ended" in list(lines)[-1]["problem"]
        server.wait_for_log("call", item="wait", outcome="cancelled")
