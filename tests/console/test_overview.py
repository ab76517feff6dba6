import signal
import sqlite3
from contextlib import closing

import pytest

from tests.support.cluster import host_on, running
from tests.support.console import HOSTILE, HOSTILE_SHOWN, MARKUP, HttpViewer, new_link, operator_tab
from tests.support.operating import until
from tests.support.redis import RedisServer
from tests.support.server import Server

SHOP = f"""
@plugin.tool
def order(count: int = 1) -> str:
    return "ordered"

@plugin.tool
def pay() -> str:
    raise ValueError("it broke")

@plugin.tool
def refund() -> str:
    raise ToolError("too late")

@plugin.resource("shop://a'b&amp;c")
def note() -> str:
    return {HOSTILE!r}
"""
BROKEN = f"raise ValueError({HOSTILE!r})"


def card(tab, title):
    return tab.page.locator("section").filter(has=tab.page.get_by_role("heading", name=title, exact=True))


def rows(tab, title):
    return [" ".join(row.split()) for row in card(tab, title).locator("tbody tr").all_inner_texts()]


def test_calls_errors_and_the_busiest_are_shown_for_each_period_and_after_a_restart(browser, tmp_path):
    with (server := Server(tmp_path, {"shop": SHOP})), operator_tab(browser, server) as tab:
        assert "Healthy" in tab.text and "1 of 1 plugin serving" in tab.text
        assert "No calls in the last hour" in tab.text
        tab.check("overview-empty")
        client = server.client(token=server.cli_json("tokens", "create", MARKUP)["token"])
        for tool in ["order"] * 5 + ["pay", "refund", "refund"]:
            client.call(tool)
        client.call("order", count="many")
        server.client().result("resources/read", {"uri": "shop://a'b&amp;c"})

    with server, operator_tab(browser, server) as tab:
        for period in ("week", "day", "hour"):
            tab.press(f"Last {period}")
            assert f"10 in the last {period}" in card(tab, "Calls").inner_text()
            assert "4 40% of calls" in card(tab, "Errors").inner_text()
            assert card(tab, "Latency").get_by_role("img", name=f"Latency over the last {period}. At the peak").count()
        drawn = card(tab, "Errors").locator("rect:not(.step)").evaluate_all("all => all.map(bar => bar.classList[0])")
        assert set(drawn) == {"failed", "tool_errors", "refused"}
        assert rows(tab, "Busiest tools")[:2] == ["order shop 6 1", "refund shop 2 2"]
        assert "shop://a'b&amp;c shop, resource 1 0" in rows(tab, "Busiest tools")
        assert rows(tab, "Busiest callers")[0] == f"{MARKUP} 9 4"
        tab.page.get_by_text("The plots as a table").click()
        assert sum(map(int, tab.page.locator("[data-label='Calls per minute']").all_inner_texts())) == 10
        tab.check("overview")
        assert tab.press("refund").page.locator(".trail tbody tr").count() == 2
        assert "must be one of hour, day, week" in tab.open("/overview?period=year", 400).text


@pytest.fixture
def troubled(tmp_path):
    config = {
        "approvals": {"pay": {"tools": ["shop/pay"], "wait_seconds": 0}},
        "toolsets": {"few": {"tools": ["shop/rfund"]}},
    }
    server = Server(tmp_path, {"shop": SHOP, "stale": ""}, config)
    with server, HttpViewer(server.origin).enter(new_link(server)) as viewer:
        server.cli("plugins", "pin", "shop")
        viewer.open("/activity")  # Now the host has written to the trail, so it leaves a mark when it is killed.
        server.stop(signal.SIGKILL)
    server.configure({"shop": SHOP.replace("int = 1", "int = 2"), "stale": "", "broken": BROKEN}, config)
    with server:
        server.write_plugin("stale", "raise ValueError('a slip')")
        server.reload()
        server.client().call("pay")
        yield server


def test_what_needs_attention_is_listed_worst_first_and_goes_when_it_is_mended(browser, troubled):
    with operator_tab(browser, troubled) as tab:
        until(lambda: "has a gap" in tab.open("/overview").text)
        concerns = card(tab, "Needs attention").locator("li").all_text_contents()
        assert "Something is down" in tab.text and "2 of 3 plugins serving" in tab.text
        assert "The plugin broken has failed" in concerns[0] and HOSTILE_SHOWN in concerns[0]
        for summary, detail in [
            ("shop differs from its pin", "order (changed)"),
            ("stale failed to reload", "a slip"),
            ("[toolsets.few] has no effect", "did you mean shop/refund"),
            ("has a gap", "A host ended without writing"),
            ("A call waits for approval", "pay, called by"),
            ("Incidents in the last hour", "in broken"),
        ]:
            assert any(summary in each and detail in each for each in concerns), (summary, concerns)
        assert rows(tab, "Busiest tools") == ["pay shop 1 0"]  # Waiting for approval is no error.
        tab.check("overview-attention")
        assert "unclean_stop" in tab.press("See the gaps").text

        for name in ("stale", "broken"):
            troubled.write_plugin(name, "")
        troubled.reload()
        assert "Serving, with warnings" in tab.open("/overview").text
        assert "failed" not in card(tab, "Needs attention").text_content()

        with closing(sqlite3.connect(troubled.state / "state.db", timeout=30)) as state, state:
            state.execute("INSERT INTO records VALUES ('~usage', 'hour:0', 'hour', 9e99, CAST('{}' AS BLOB))")
        assert "Usage cannot be shown: a stored usage record is damaged" in tab.open("/overview").text
        assert "differs from its pin" in tab.text
        tab.check("overview-error")


def test_hosts_on_redis_are_shown_together_even_when_one_hangs(browser, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        first = host_on(redis, tmp_path / "first", {"shop": SHOP})
        second = host_on(redis, tmp_path / "second", {"shop": SHOP, "broken": BROKEN})
        with running(first, second), operator_tab(browser, first) as tab:
            first.client().call("order")
            message = second.client().call("pay").json()["error"]["message"]
            with operator_tab(browser, second) as other:  # Looking makes a host save its counts.
                other.open("/overview")
            until(lambda: "1 of 2" in tab.open("/overview").text and "1 in shop" in tab.text)
            assert "2 in the last hour" in tab.text and len(rows(tab, "Hosts")) == 2
            failed = card(tab, "Needs attention").locator("li").first.inner_text()
            assert "broken has failed on " in failed and f":{second.process.pid}" in failed
            tab.check("overview-hosts")
            tab.open("/incidents").page.get_by_role("textbox").fill(message)
            assert "it broke" in tab.press("Find").text

            second.process.send_signal(signal.SIGSTOP)
            try:
                assert "A host's health is unknown" in tab.open("/overview").text
            finally:
                second.process.send_signal(signal.SIGCONT)
            redis.kill()
            for path in ("/overview", "/incidents", "/activity", "/activity/tasks"):
                assert "The store cannot be used just now" in tab.open(path, 503).text
