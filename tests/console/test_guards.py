"""What keeps other sites, and others' text, from acting in the console."""

import html
import itertools
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.console.frame.templates import as_text, marked
from mcphost.visible_text import visible
from tests.support.console import HttpViewer, new_link, operator_tab
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guards"), {"demo": ""}) as running:
        yield running


@pytest.fixture
def viewer(server):
    with HttpViewer(server.origin).enter(new_link(server)) as signed_in:
        yield signed_in


def reloads(server):
    return sum(each["event"] == "reloaded" for each in server.log)


class Neighbour(BaseHTTPRequestHandler):
    """A blank page on another port, which notes the cookies that it is sent."""

    def do_GET(self):
        self.server.cookies.append(self.headers["Cookie"])
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<body>")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def neighbour():
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as site:
        site.cookies = []
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield site
        site.shutdown()


def test_a_page_on_another_loopback_port_can_neither_read_nor_act_even_with_the_cookie(browser, server, neighbour):
    with operator_tab(browser, server) as tab:
        target, before, page = tab.home + "/plugins/demo", reloads(server), tab.context.new_page()
        page.goto(f"http://127.0.0.1:{neighbour.server_port}/console/")
        assert page.evaluate("[document.cookie, localStorage.length]") == ["", 0]
        read = "url => fetch(url, {credentials: 'include'}).then(() => 'read', () => 'refused')"
        assert page.evaluate(read, target) == "refused"
        with page.expect_event("console", lambda message: "frame-ancestors" in message.text):
            page.set_content(f'<iframe src="{target}"></iframe>')
        page.set_content(f'<form method="post" action="{target}"><button>Go</button></form>')
        page.click("button")
        page.get_by_text("sent from another site").wait_for()

        headers = {"Cookie": neighbour.cookies[0], "Origin": server.origin}
        assert "mcph_cf_" not in tab.open("/plugins/demo").page.content()
        paths = [*tab.page.locator("a[href^='/']").evaluate_all("all => all.map(each => each.href)"), target + "-gone"]
        assert len(paths) > 8
        [loader] = {server.http.get(path, headers=headers).text for path in paths}
        assert "demo" not in loader and "sidebar" not in loader
        for url in (target, tab.home + "/enter", tab.home + "/signed-out", target + "?q=%ff"):
            for method, key in itertools.product(("GET", "POST", "PUT"), ({}, {"X-Console-Key": "guess"})):
                assert "sidebar" not in server.http.request(method, url, headers=headers | key).text
        assert server.http.get(target, headers=headers | {"X-Console-Key": ""}).status_code == 403
        assert server.http.post(target, headers=headers).status_code == 403
        assert reloads(server) == before

        page.goto(target + "#key=another")
        assert "Reloaded demo" in tab.open("/plugins/demo").press("Reload").text


def test_a_browser_that_has_lost_its_key_is_told_how_to_get_in_again(browser, server):
    with operator_tab(browser, server) as tab:
        tab.expect_status(403)
        tab.open("/plugins/demo").page.evaluate("localStorage.clear()")
        assert "Nothing was changed" in tab.press("Reload").text and "mcphost console" in tab.text
        assert "mcphost console" in tab.open("/plugins/demo", 403).text
        assert "Reloaded demo" in tab.enter(new_link(server)).open("/plugins/demo").press("Reload").text


def test_a_change_needs_this_sessions_key_and_this_origin(server, viewer):
    with HttpViewer(server.origin).enter(new_link(server)) as other:
        for key in ("", "é", other.form_key):
            assert viewer.submit("/sign-out", _xsrf=key).status_code == 403
    link = new_link(server)
    for origin in ("http://127.0.0.1:1", "https://other.test", "null"):
        assert viewer.submit("/sign-out", {"Origin": origin}).status_code == 403
        assert viewer.post(link, headers={"Origin": origin}).status_code == 403
    assert viewer.open("/sign-out").status_code == 405
    assert viewer.submit("/sign-out", {"Origin": server.origin}).status_code == 303


def test_a_foreign_host_name_is_refused(server, viewer):
    assert viewer.open("/plugins").status_code == 200
    for url in (viewer.home + "/plugins", viewer.home + "/static/frame/console.js", new_link(server)):
        reply = viewer.get(url, headers={"Host": "other.test"})
        assert reply.status_code == 403 and "server.allowed_hosts" in reply.text


def test_the_cookie_is_out_of_scripts_reach_and_every_page_has_a_strict_policy(server, viewer):
    attributes = set(viewer.post(new_link(server)).headers["set-cookie"].split("; ")[1:])
    assert attributes == {"HttpOnly", "Path=/console", "SameSite=Lax"}
    for reply in (viewer.open("/plugins"), viewer.open("/nothing"), viewer.open("/enter"), viewer.put(viewer.home)):
        policy = dict(each.split(" ", 1) for each in reply.headers["content-security-policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'" and policy["script-src"] == "'self'"
        assert set(" ".join(policy.values()).split()) == {"'none'", "'self'", "data:"}
        assert reply.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/plugins?page=-1", 200),
        ("/plugins?page=" + "9" * 5000, 200),
        ("/plugins?page=%C2%B2&host=gone", 200),
        ("/plugins/demo?q=%ff", 400),
        ("/plugins/%ff", 400),
        ("/plugins/demo/tool", 400),
        ("/enter?code=%00", 303),
        ("/static/frame/page.py", 404),
        ("/sign-in", 404),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_no_incident(viewer, path, status):
    assert viewer.open(path).status_code == status


def test_strangers_at_a_viewers_address_do_not_use_up_their_limit(serve):
    server = serve(config={"limits": {"requests_per_minute": 2, "tools_per_minute": 2}})
    with HttpViewer(server.origin).enter(new_link(server)) as viewer:
        assert 429 in [server.http.get(viewer.home).status_code for _ in range(12)]
        assert viewer.open("/plugins").status_code == 200


def test_a_slow_answer_outlasts_the_deadline_for_reading_a_request(serve):
    server = serve({"slow": ""})
    with HttpViewer(server.origin).enter(new_link(server)) as viewer:
        server.configure({"slow": ""}, {"server": {"read_seconds": 2}})
        server.reload()
        server.write_plugin("slow", "import time; time.sleep(2.5)")
        assert viewer.submit("/plugins/slow").status_code == 303


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("<>&\"'\u202e\u200b")))
def test_any_text_stays_text(text):
    for escaped in (as_text(text), re.sub(r'<span class="unseen">(\\\w+)</span>', r"\1", marked(text))):
        assert not set(escaped) & set("<>\"'\u202e\u200b")
        assert html.unescape(escaped) == visible(text)
