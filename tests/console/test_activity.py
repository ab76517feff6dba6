import asyncio
import csv
import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from mcphost.audit import AuditRecord, open_trail
from mcphost.config import load_config
from tests.support import tasks
from tests.support.console import HOSTILE, HOSTILE_SHOWN, HttpViewer, Tab, new_link, operator_tab
from tests.support.operating import until
from tests.support.server import Server

PLUGIN = """
import asyncio
from typing import Annotated

from pydantic import AfterValidator

@plugin.tool(task=True)
async def build(text: str, ctx: Context) -> str:
    try:
        ctx.progress(1, message=text)
        await asyncio.Event().wait()
    finally:
        print("stopped", flush=True)

@plugin.tool(task=True)
async def check(passes: bool) -> None:
    if not passes:
        raise ToolError("It does not pass")

def refuse(card):
    raise ValueError(f"{card} is no card")

@plugin.tool(task=True)
async def pay(card: Annotated[str, AfterValidator(refuse)]) -> None:
    pass
"""
COUNT = 4500  # more than an export reads at once
START = (time.time() // 86400 - 1) * 86400  # yesterday in UTC


def with_old_records(folder, count=COUNT):
    """A call each second, whose subject is its number, and before them a record with hostile text in every field."""
    server = Server(folder, {"jobs": PLUGIN})

    async def fill():
        async with open_trail(load_config(server.config_file)) as trail:
            trail.add(AuditRecord(START - 1, *[HOSTILE] * 10, 1.5, *[HOSTILE] * 6, {HOSTILE: HOSTILE}, 3))
            for n in range(count):
                caller, outcome = ("ann", "bo")[n % 2], "ok" if n % 10 else "tool_error"
                who = f"token:{caller}", caller, None, "127.0.0.1"
                trail.add(AuditRecord(START + n, "call", outcome, "here:1", *who, "old", str(n), "tools/call", 2.5))
                if n == 300:  # So the oldest calls are in the only block of two chunks.
                    await trail.flush()

    with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's event loop.
        thread.submit(asyncio.run, fill()).result()
    return server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with with_old_records(tmp_path_factory.mktemp("activity")) as started:
        yield started


def search(tab, **fields):
    tab.open("/activity")
    for name, text in fields.items():
        tab.page.locator(f"input[name={name}]").fill(text)
    return tab.press("Filter")


def numbers(tab):
    return list(map(int, tab.page.locator("summary strong").all_inner_texts()))


def exported(tab, button):
    with tab.page.expect_download() as download:
        tab.page.get_by_role("button", name=button).click()
    return download.value.path().read_text()


def test_the_trail_is_filtered_paged_and_exported(browser, server):
    with operator_tab(browser, server) as tab:
        assert "sign_in.console" in tab.press("Activity").text
        wanted = list(range(COUNT - 10, -1, -10))
        assert numbers(search(tab, caller="ann", plugin="old", outcome="tool_error", action="call")) == wanted[:50]
        assert numbers(tab.press("Next").press("Next")) == wanted[100:150]
        assert numbers(tab.press("Previous")) == wanted[50:100]
        assert [int(each["subject"]) for each in json.loads(exported(tab, "Export JSON"))] == wanted

        table = csv.DictReader(exported(search(tab, plugin="old"), "Export CSV").splitlines())
        assert [int(row["subject"]) for row in table] == list(reversed(range(COUNT)))
        assert numbers(tab.press("bo"))[:2] == [COUNT - 1, COUNT - 3]
        assert search(tab, action="audit.exported").page.locator("tbody tr").count() == 2
        tab.check("activity")


def test_times_are_typed_in_the_viewers_zone(browser, server):
    day = time.strftime("%Y-%m-%d", time.gmtime(START))
    with Tab(browser, server.origin) as tab:
        tab.context.new_cdp_session(tab.page).send("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"})
        tab.enter(new_link(server))
        shown = numbers(search(tab, since=f"{day}T05:31", until=f"{day}T05:32"))
        assert shown + numbers(tab.press("Next")) == list(reversed(range(60, 120)))
        assert tab.page.get_by_label("From").input_value() == f"{day}T05:31"
        assert "05:31:09" in tab.text


def test_hostile_text_stays_text_and_a_bad_search_says_why(browser, server):
    with operator_tab(browser, server) as tab:
        search(tab, **dict.fromkeys(["caller", "plugin", "subject", "action", "outcome"], HOSTILE))
        tab.page.locator("summary").click()
        assert tab.text.count(HOSTILE_SHOWN) >= 15
        assert tab.page.get_by_label("Caller").input_value() == HOSTILE
        tab.check("activity-hostile")
        assert [each["subject"] for each in json.loads(exported(tab, "Export JSON"))] == [HOSTILE]

        assert "No record matches" in search(tab, caller="nobody").text
        tab.check("activity-empty")
        assert "soon is not a time" in tab.open("/activity?since=soon", 400).text
        assert "must be earlier" in tab.open("/activity?since=2030-01-02&until=2030-01-01", 400).text


def test_a_running_task_is_shown_and_cancelled(browser, server):
    with operator_tab(browser, server) as tab:
        assert "No tasks" in tab.open("/activity").press("Tasks").text
        tab.check("tasks-empty")
        task = tasks.start(client := tasks.task_client(server), "build", text=HOSTILE)
        until(lambda: HOSTILE_SHOWN in tab.open("/activity/tasks").text)
        assert "1 task running" in tab.text
        tab.check("tasks")

        assert "The task of build is cancelled" in tab.press("Cancel").text and "No task running" in tab.text
        assert tasks.get(client, task)["status"] == "cancelled"
        server.wait_for_log("plugin_output", line="stopped")
        assert task in search(tab, action="task.cancelled", caller="local").page.text_content("tbody")


@pytest.mark.parametrize(("passes", "state"), [(True, "completed"), (False, "tool error")])
def test_a_task_reads_as_completed_only_if_its_tool_gave_no_error(browser, server, passes, state):
    client = tasks.task_client(server)
    tasks.until_ended(client, task := tasks.start(client, "check", passes=passes))
    with operator_tab(browser, server) as tab:
        row = tab.open("/activity/tasks").page.locator("tr", has_text=task[:8])
        assert row.locator(".badge").text_content() == state


def test_no_list_of_tasks_shows_a_plugin_s_refusal_which_may_quote_arguments(server):
    client = tasks.task_client(server)
    ended = tasks.until_ended(client, task := tasks.start(client, "pay", card="4111-1111"))
    assert "4111-1111 is no card" in tasks.text_of(ended)
    [listed] = [each for each in server.cli_json("tasks", "list") if each["id"] == task]
    assert (listed["outcome"], listed["message"]) == ("invalid_arguments", None)
    with HttpViewer(server.origin).enter(new_link(server)) as viewer:
        page = viewer.open("/activity/tasks").text
    assert (task[:8] in page, "4111-1111" in page) == (True, False)


def test_an_export_that_fails_midway_does_not_pass_for_a_whole_one(tmp_path):
    server = with_old_records(tmp_path, 4 * COUNT)  # A page reads ahead, and the first must not reach the damage.
    with server, HttpViewer(server.origin).enter(new_link(server)) as viewer:
        assert viewer.open("/activity/export.csv").status_code == 405
        with closing(sqlite3.connect(server.state / "audit.db", timeout=30)) as trail, trail:
            oldest = "SELECT block FROM parts WHERE number < 16 GROUP BY block HAVING count(*) = 2"
            assert trail.execute(f"UPDATE parts SET data = x'00' WHERE number = 0 AND block IN ({oldest})").rowcount
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            viewer.submit("/activity/export.csv")
        assert viewer.open("/activity").status_code == 200


def test_a_trail_that_is_turned_off_says_so(tmp_path):
    server = Server(tmp_path, config={"audit": {"enabled": False}})
    with server, HttpViewer(server.origin).enter(new_link(server)) as viewer:
        page = viewer.open("/activity").text
        assert "Nothing is recorded yet" in page and "nothing new is recorded" in page
        assert viewer.submit("/activity/export.json").json() == []
