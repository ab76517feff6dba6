"""The ways into the console, and out."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.console import HOSTILE, MARKUP, HttpViewer, Tab, new_link
from tests.support.operating import until
from tests.support.server import MCPHOST, TOKEN, Server, merged
from tests.support.sign_in import PLUGIN, Application, host_with_sign_in

SECTIONS = {"/overview", "/plugins", "/try", "/approvals", "/incidents", "/activity", "/access", "/me"}
SETTINGS = {
    "roles": {
        "operators": {"members": ["group:platform"], "admin": True, "scopes": ["*"]},
        "leads": {"members": ["group:leads"]},
    },
    "approvals": {"slow": {"tools": ["demo/wait"], "approvers": ["leads"]}},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider):
    with host_with_sign_in(tmp_path_factory.mktemp("entry"), provider, SETTINGS) as running:
        yield running


def opens(viewer, path="/plugins"):
    return {200: True, 403: False}[viewer.open(path, follow_redirects=True).status_code]


def take_up(server, settings):
    server.configure({"demo": PLUGIN}, merged(server.settings, settings))
    server.reload()


def test_the_printed_link_survives_previews_works_once_and_is_audited(browser, server):
    link = server.cli("console").stdout.strip()
    assert link.startswith(server.origin + "/console/")
    for preview in (server.http.get(link, follow_redirects=True), server.http.head(link)):
        assert preview.status_code == 200 and "set-cookie" not in preview.headers
    with Tab(browser, server.origin) as tab:
        tab.page.goto(link)
        tab.check("link")
        tab.page.keyboard.press("Enter")
        tab.page.wait_for_url(lambda url: "enter" not in url and "#" not in url)
        assert tab.open(link.removeprefix(tab.home)).page.inner_text("h1") == "Overview"
        tab.open("/nothing", 404).check("missing")
        assert "Sign in to the console" in tab.press("Sign out").text
        tab.open("/plugins", 403).check("signed-out")
        assert tab.page.goto(link).status == server.http.post(link).status_code == 403
        assert "no longer works" in tab.text
    records = server.cli_json("audit")[::-1]
    ours = [each["action"] for each in records if each["action"].startswith(("console_link", "sign_in"))]
    assert ours[-4:] == ["console_link.created", "sign_in.console", "sign_in.ended", "sign_in.refused"]
    assert link.partition("code=")[2] not in str([records, server.log])


def test_of_many_who_use_a_link_at_once_one_gets_in(server):
    link = new_link(server)

    def use(_):
        with HttpViewer(server.origin) as viewer:
            return viewer.post(link).status_code

    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(use, range(6))) == [303, *[403] * 5]


def test_signing_out_or_revoking_links_ends_a_copy_of_the_cookie_too(server):
    with HttpViewer(server.origin) as leaving, HttpViewer(server.origin) as other:
        leaving.enter(new_link(server))
        other.cookies, other.headers = leaving.cookies, leaving.headers
        assert opens(other)
        leaving.submit("/sign-out")
        assert not opens(other)
        unused = new_link(server)
        assert opens(other.enter(new_link(server)))
        server.cli("console", "--revoke")
        assert not opens(other) and other.post(unused).status_code == 403


def test_an_admin_signs_in_and_arrives_at_the_page_that_they_asked_for(browser, server, provider):
    login = provider.hire(groups=["platform"], name=HOSTILE)
    with Tab(browser, server.origin) as tab:
        tab.open("/plugins/demo?q=who", 403).press("Sign in")
        tab.page.locator("[name=login]").fill(login)
        tab.page.get_by_role("button", name="Sign in").click()
        tab.page.wait_for_url(tab.home + "/plugins/demo?q=who")
        assert MARKUP[:60] in tab.page.inner_text(".viewer")
        assert "Reloaded demo" in tab.press("Reload").text
    records = server.cli_json("audit")
    [signed_in] = [each for each in records if each["action"] == "sign_in.console" and "<img" in each["caller_name"]]
    assert any("reload" in each["action"] and each["caller"] == signed_in["caller"] for each in records)


@pytest.mark.parametrize("asked", ["//other.test", "https://other.test", "/../_mcp", "/a#key=x", "/a\r\nb: c"])
def test_the_way_back_stays_in_the_console(server, provider, asked):
    with HttpViewer(server.origin) as viewer:
        back = viewer.log_in(viewer.open("/sign-in", params={"next": asked}), provider.hire())
        assert viewer.get(back).headers["location"].startswith("/console#key=mcph_")


@pytest.mark.parametrize(
    ("group", "allowed"),
    [("platform", SECTIONS), ("leads", {"/approvals", "/me"}), ("staff", {"/me"})],
)
def test_a_role_decides_which_pages_open(server, provider, group, allowed):
    with HttpViewer(server.origin).sign_in_as(provider.hire(groups=[group])) as viewer:
        assert {path for path in SECTIONS if opens(viewer, path)} == allowed
        assert opens(viewer, "")
        assert viewer.submit("/plugins/demo").status_code == (303 if "/plugins" in allowed else 403)


def test_somebody_with_no_role_is_turned_away(server, provider):
    with HttpViewer(server.origin) as viewer:
        assert viewer.get(viewer.log_in(viewer.open("/sign-in"), provider.hire(groups=[]))).status_code == 403
        assert not opens(viewer, "")


def test_a_change_of_roles_or_groups_and_people_revoke_count_at_once(server, provider):
    login = provider.hire(groups=["platform"])
    with HttpViewer(server.origin).sign_in_as(login) as viewer:
        elsewhere = {"sign_in": {"issuer": provider.issuer + "/another"}}
        for change in ({"roles": {"operators": {"admin": False}}}, {"oauth": elsewhere}):
            take_up(server, change)
            try:
                assert not opens(viewer)
            finally:
                take_up(server, {})
        assert opens(viewer)
        server.cli("people", "revoke", f"{login}@example.test")
        assert not opens(viewer, "")
        viewer.cookies.clear()
        assert opens(viewer.sign_in_as(login))
        provider.change(accounts={login: {"name": "Moved", "groups": ["staff"]}})
        Application(server.http, server.origin).tokens_for(login)
        assert not opens(viewer)


def test_a_persons_sign_in_lasts_no_longer_than_an_access_token(server, provider):
    take_up(server, {"oauth": {"token_seconds": 1}})
    try:
        with HttpViewer(server.origin).sign_in_as(provider.hire(groups=["platform"])) as viewer:
            until(lambda: not opens(viewer))
    finally:
        take_up(server, {})


def test_no_token_opens_it_and_its_secrets_are_no_tokens(server, provider):
    with_admin_role = server.cli_json("tokens", "create", "boss", "--role", "operators", "--scope", "*")["token"]
    of_an_admin = Application(server.http, server.origin).tokens_for(provider.hire(groups=["platform"]))
    link = new_link(server)
    with HttpViewer(server.origin).enter(new_link(server)) as viewer, HttpViewer(server.origin) as stranger:
        [(name, cookie)] = viewer.cookies.items()
        for token in (TOKEN, with_admin_role, of_an_admin["access_token"]):
            assert server.client(token=token).call("whoami").status_code == 200
            headers = {"Authorization": f"Bearer {token}", "X-MCP-Token": token, "Cookie": f"{name}={token}"}
            assert stranger.open("/plugins", headers=headers).status_code == 403
            assert stranger.submit(f"/enter?code={token}", headers).status_code == 403
        for token in (None, cookie, viewer.form_key, link.partition("code=")[2]):
            reply = server.client(token=token).post("tools/list", headers={"Cookie": f"{name}={cookie}"})
            assert reply.status_code == 401


def test_switching_it_off_removes_it(server):
    link = new_link(server)
    with HttpViewer(server.origin).enter(new_link(server)) as viewer:
        take_up(server, {"console": {"enabled": False}})
        try:
            paths = ("", "/plugins", "/sign-in", "/static/frame/console.css")
            assert {reply.status_code for reply in (*map(viewer.open, paths), viewer.post(link))} == {404}
            refused = server.cli("console", check=False)
            assert (refused.returncode, refused.stdout) == (2, "") and "console.enabled" in refused.stderr
        finally:
            take_up(server, {})


def test_dev_prints_a_link_and_the_command_prints_another(tmp_path):
    server = Server(tmp_path)
    assert "no service is running" in server.cli("console", check=False).stderr
    server.start([*MCPHOST, "dev"], stdout=subprocess.PIPE)
    with server.process.stdout as printed:
        try:
            first = next(line for line in printed if line.startswith(b"Console: ")).split()[1].decode()
            for link in (first, server.cli("console").stdout.strip()):
                with HttpViewer(server.origin).enter(link) as viewer:
                    assert "No plugin is running" in viewer.open("/plugins").text
        finally:
            server.stop()
