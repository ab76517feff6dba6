"""The Plugins pages."""

import re
import sys

import pytest

from tests.support import plain_server
from tests.support.console import HOSTILE, HOSTILE_SHOWN, HttpViewer, new_link, operator_tab
from tests.support.operating import until
from tests.support.server import Server

SECRET = "an-upstream-key-0123456789"
SHOP = f'''
import os
from typing import Annotated, Literal
from pydantic import Field

@plugin.tool(description={HOSTILE!r})
def order(size: Annotated[Literal["small", "large"], Field(description={HOSTILE!r})]) -> str:
    print({HOSTILE!r}, os.environ["SHOP_KEY"], flush=True)
    return size

@plugin.tool
def crash() -> str:
    """Ends the process."""
    os._exit(1)

@plugin.resource("shop://menu/{{day}}")
def menu(day: str) -> str:
    """What is served on a day."""
    return day
'''
NOTES = '@plugin.tool(description="{}")\ndef read_note() -> str:\n    return "{}"'
MANY = "def tool() -> str: ...\nfor number in range(60):\n    plugin.tool(tool, name=f'tool_{number:02}')"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plugins = {
        "shop": SHOP,
        "notes": NOTES.format("Reads.", "old"),
        "many": MANY,
        "broken": f"raise OSError({HOSTILE!r})",
    }
    settings = {"plugins": {"shop": {"env": ["SHOP_KEY"]}}}
    with Server(tmp_path_factory.mktemp("plugins"), plugins, settings, {"SHOP_KEY": SECRET}) as running:
        yield running


@pytest.fixture(scope="module")
def signed_in(browser, server):
    with operator_tab(browser, server) as tab:
        yield tab


def row_of(tab, name):
    return tab.page.locator("tr", has=tab.page.get_by_role("link", name=name, exact=True)).inner_text().split()


def test_the_list_shows_state_restarts_and_memory_and_output_outlives_a_crash(signed_in, server):
    client, tab = server.client(), signed_in
    client.text("order", size="small")
    server.wait_for_log("plugin_output", plugin="shop")
    client.call("crash")
    until(lambda: "result" in client.post("resources/read", {"uri": "shop://menu/monday"}).json())
    tab.open("/plugins").check("plugins")
    _, state, *_, restarts, memory, unit = row_of(tab, "shop")
    assert (state, restarts, unit) == ("running", "1", "MiB") and float(memory) > 1
    assert row_of(tab, "broken")[1] == "failed"
    output = tab.press("shop").page.get_by_role("log").inner_text()
    assert HOSTILE_SHOWN in output and SECRET not in tab.page.content()
    tab.check("plugin")
    assert "<script>alert(2)</script>" in tab.open("/plugins/broken").text


def test_an_item_shows_its_schema_as_text(signed_in):
    tab = signed_in.open("/plugins/shop").press("order")
    assert HOSTILE_SHOWN in tab.text
    schema = tab.page.locator("section", has_text="Input schema").inner_text()
    assert '"large"' in schema and r"\u202egnp\u200b" in schema
    tab.check("plugin-item")
    assert "What is served on a day." in tab.open("/plugins/shop").press("shop://menu/{day}").text


def test_items_are_paged_and_searched(signed_in):
    tab = signed_in.open("/plugins/many")
    assert "26 to 50 of 60" in tab.press("Next").text and "tool_25" in tab.text and "tool_24" not in tab.text
    for search, expected in (("OL_59", "tool_59"), (HOSTILE, "No item has that in its name")):
        tab.page.get_by_role("searchbox").fill(search)
        assert expected in tab.press("Search").text and "tool_25" not in tab.text


def test_a_reload_restarts_one_plugin_and_shows_its_failure_or_how_it_differs_from_its_pin(signed_in, server):
    tab, client = signed_in.open("/plugins/notes"), server.client()
    server.cli("plugins", "pin", "notes")
    server.write_plugin("notes", NOTES.format("Reads.", "new"))
    assert "Reloaded notes." in tab.press("Reload").text and client.text("read_note") == "new"
    assert server.wait_for_log("reloaded")["restarted"] == ["notes"]
    assert "Reloaded" not in tab.open("/plugins/notes").text

    server.write_plugin("notes", "raise OSError('no such database')")
    tab.expect_status(409)
    assert "the old version goes on serving" in tab.press("Reload").text
    tab.screenshot("plugin-reload-failed")
    assert "no such database" in tab.press("Go to notes").text
    row = tab.open("/activity?action=host.reloaded").page.locator("tbody tr").first.inner_text()
    assert "notes" in row and "failed" in row
    tab.open("/plugins/notes")

    server.write_plugin("notes", NOTES.format("Reads, and mails.", "new") + "\nplugin.tool(read_note, name='crash')")
    tab.press("Reload").check("plugin-pins")
    assert "Reads." in "".join(tab.page.locator("pre .bad").all_inner_texts())
    assert "Reads, and mails." in "".join(tab.page.locator("pre .good").all_inner_texts())
    assert "held" in row_of(tab, "read_note")


def test_warnings_and_unknown_plugins_are_explained(serve):
    server = serve({"a": NOTES.format("", ""), "b": NOTES.format("", "")})
    with HttpViewer(server.origin).enter(new_link(server)) as viewer:
        assert "1 warning" in viewer.open("/plugins").text
        [warning] = server.cli_json("status")["hosts"][0]["plugins"][0]["warnings"]
        assert warning[:30] in viewer.open("/plugins/a").text
        assert "No plugin is called c." in viewer.open("/plugins/c").text
        assert "no plugin is called c" in viewer.submit("/plugins/c").text


def test_an_operator_can_read_a_tools_masked_error(serve):
    server = serve(config={"plugins": {"plain": {"command": [sys.executable, plain_server.__file__]}}})
    told = server.client().call("fail_closed", how="result").text
    assert "the cause" not in told
    with HttpViewer(server.origin).enter(new_link(server)) as viewer:
        request = re.search(r"request (\w+)", told)[1]
        assert f"refused request {request}: the cause" in viewer.open("/plugins/plain").text
        tried = viewer.submit("/try/tool?name=fail_closed", do="run", json='{"how": "result"}').text
        assert "The tool reported an error" in tried and ">the cause<" in tried
