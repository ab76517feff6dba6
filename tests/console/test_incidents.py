import re

from tests.support.console import HOSTILE, HOSTILE_SHOWN, operator_tab
from tests.support.server import Server

SECRET = "correct-horse-battery-staple"
PLUGIN = """
import os

@plugin.tool
def NAME(text: str) -> str:
    raise ValueError(f"{text} with {os.environ['API_KEY']}")
"""


def serving(folder):
    plugins = {name: PLUGIN.replace("NAME", f"{name}_tool") for name in ("shop", "noisy")}
    return Server(folder, plugins, {"plugins": {name: {"env": ["API_KEY"]} for name in plugins}}, {"API_KEY": SECRET})


def find(tab, text):
    tab.open("/incidents").page.get_by_label("Id or error message").fill(text)
    return tab.press("Find").text


def causes(tab):
    return [text.split()[1] for text in tab.page.locator("tbody td:first-child").all_inner_texts()]


def test_a_pasted_error_leads_to_its_cause_after_a_restart_and_another_plugins_flood(browser, tmp_path):
    with (server := serving(tmp_path)), operator_tab(browser, server) as tab:
        assert "Nothing has gone wrong" in tab.open("/incidents").text
        tab.check("incidents-empty")
        reply = server.client().call("shop_tool", text=HOSTILE).text
        assert "ValueError" not in reply
        for number in range(260):  # more than can wait for one save
            server.client().call("noisy_tool", text=str(number))

    with server, operator_tab(browser, server) as tab:
        assert f"ValueError: {HOSTILE_SHOWN} with [hidden]" in find(tab, f"It said {reply} {HOSTILE}")
        assert "in shop_tool" in tab.page.inner_text("#traceback") and SECRET not in tab.page.content()
        assert not any(SECRET.encode() in each.read_bytes() for each in server.state.glob("*.db*"))
        tab.check("incident")

        assert causes(tab.press("Incidents"))[:25] == [str(259 - each) for each in range(25)]
        assert causes(tab.press("Next").press("Next"))[0] == "209"
        assert causes(tab.press("Previous"))[0] == "234"
        assert HOSTILE_SHOWN in tab.press("shop 1").text and len(causes(tab)) == 1
        tab.check("incidents")

        tab.open("/activity?plugin=shop&action=call").press("Cause")
        assert re.search(r"incident (\w+)", reply)[1] in tab.page.inner_text("h1")

        tab.expect_status(400, 404)
        assert "There is no id in that" in find(tab, HOSTILE)
        assert tab.page.get_by_role("textbox").input_value() == HOSTILE
        tab.check("incidents-mistake")
        assert f"No incident {'0' * 16} is kept" in find(tab, "0" * 16)
        tab.check("incidents-missing")
        assert "No incidents here" in tab.open("/incidents?plugin=%3Cb%3E").text
        assert "This link is damaged" in tab.open("/incidents?before=nan", 400).text
