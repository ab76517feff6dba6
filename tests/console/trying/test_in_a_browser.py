"""Finding a tool, filling in its form and running it."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.console import HOSTILE, HOSTILE_SHOWN, MARKUP, HttpViewer, new_link, operator_tab
from tests.support.operating import until
from tests.support.server import WAIT_SECONDS, Server

expect.set_options(timeout=WAIT_SECONDS * 1000)

DEMO = f"""
import asyncio
from typing import Annotated, Literal
from pydantic import BaseModel, Field

HOSTILE = {HOSTILE!r}

class Line(BaseModel):
    item: str
    count: int = Field(1, ge=1)

@plugin.tool
def order(
    customer: Annotated[str, Field(description="Who it is for.")],
    lines: list[Line],
    speed: Literal["usual", "express"] = "usual",
    tags: list[str] = [],
    is_gift: bool = False,
) -> dict:
    '''Place an order.

    It is priced when it ships.'''
    return {{"customer": customer, "lines": [dict(each) for each in lines], "speed": speed, "tags": tags}}

@plugin.tool(description=HOSTILE)
def hostile(
    text: Annotated[str, Field(description=HOSTILE, alias=HOSTILE)] = HOSTILE, pick: Literal[HOSTILE, "b"] = "b"
):
    svg = b'<svg xmlns="http://www.w3.org/2000/svg" width="240" height="80"><script>alert(1)</script>'
    svg += b'<rect width="240" height="80" fill="teal"/></svg>'
    return [ascii([text, pick]), HOSTILE, Image(svg, "image/svg+xml")]

@plugin.tool(timeout=600)
async def wait(ctx: Context) -> str:
    ctx.progress(1, 4, HOSTILE)
    ctx.notify(HOSTILE)
    while not (ctx.data_dir / "go").exists():
        await asyncio.sleep(0.02)
    (ctx.data_dir / "go").unlink()
    return "finished"

@plugin.tool
def go(ctx: Context) -> None:
    (ctx.data_dir / "go").touch()

@plugin.tool
def ask(table: str, reason: Annotated[str, Elicit(HOSTILE)]) -> str:
    return ascii([table, reason])

@plugin.tool
def fail(is_told: bool) -> None:
    raise ToolError(HOSTILE) if is_told else RuntimeError("the inner cause")

@plugin.tool
def guarded() -> str:
    return "it ran"

for number in range(60):
    plugin.tool(name=f"many_{{number:02}}", description=f"Counts to {{number}} slowly.")(lambda: None)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = {"approvals": {"writes": {"tools": ["demo/guarded"]}}}
    with Server(tmp_path_factory.mktemp("try"), {"demo": DEMO}, config) as running:
        yield running


@pytest.fixture
def tab(browser, server):
    with operator_tab(browser, server) as opened:
        yield opened


def click(tab, name):
    """Waits until the page has its answer."""
    tab.page.get_by_role("button", name=name, exact=True).click()
    settle(tab)


def settle(tab):
    expect(tab.page.locator("#arguments")).not_to_have_attribute("aria-busy", "true")


def field(tab, label):
    return tab.page.get_by_label(label, exact=True)


def outcome(tab):
    return tab.page.locator("#outcome")


def test_a_tool_is_found_by_parts_of_its_name_or_description(tab):
    assert "1 to 50 of 67" in tab.open("/try").text
    assert HOSTILE_SHOWN in tab.text
    tab.check("try-list")
    assert "many_59" in tab.press("Next").text
    field(tab, "Find a tool").fill("SLOW any_5")
    assert tab.press("Find").page.locator("tbody tr").count() == 10
    field(tab, "Find a tool").fill(HOSTILE + "absent")
    assert "No tool matches" in tab.press("Find").text
    assert "No tool is called" in tab.open("/try/tool?name=%3Cb%3E", 404).text


def test_a_form_is_filled_in_by_keyboard_and_gives_tables(tab):
    page = tab.open("/try/tool?name=order").page
    click(tab, "Run")
    expect(field(tab, "customer")).to_be_focused()
    assert "This is required" in tab.text
    page.keyboard.insert_text(f" {HOSTILE}\n")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    settle(tab)
    expect(field(tab, "item")).to_be_focused()
    page.keyboard.insert_text(HOSTILE)
    page.keyboard.press("Tab")
    page.keyboard.insert_text("0")
    page.keyboard.press("Enter")
    expect(page.locator("[aria-invalid=true]")).to_have_attribute("name", "a/lines/0/count")
    settle(tab)
    tab.check("try-mistake")
    page.locator("[aria-invalid=true]").fill("3")
    click(tab, "Add to tags")
    click(tab, "Add to tags")
    field(tab, "tags 2").fill("kept")
    click(tab, "Remove tags 1")
    page.keyboard.press("Control+Enter")
    expect(outcome(tab)).to_contain_text("Done")
    assert outcome(tab).locator("table").first.locator("td").all_inner_texts() == [HOSTILE_SHOWN, "3"]
    result = json.loads(outcome(tab).locator("details pre").text_content())
    lines = [{"item": HOSTILE, "count": 3}]
    assert result["structuredContent"] == {
        "customer": f" {HOSTILE}\n",
        "lines": lines,
        "speed": "usual",
        "tags": ["kept"],
    }
    tab.check("try-table")


def test_arguments_move_between_the_form_and_json_without_loss(tab):
    field(tab.open("/try/tool?name=order"), "customer").fill(HOSTILE)
    click(tab, "Edit as JSON")
    assert json.loads(field(tab, "JSON").input_value())["customer"] == HOSTILE
    for text, mistake in [("{", "not JSON"), ("[]", "must be an object"), ('{"other": 1}', "cannot hold")]:
        field(tab, "JSON").fill(text)
        click(tab, "Edit as a form")
        assert mistake in tab.text
        assert field(tab, "JSON").input_value() == text
    field(tab, "JSON").fill('{"customer": "", "lines": [{"item": "tea"}]}')
    click(tab, "Run")
    expect(outcome(tab)).to_contain_text("tea")
    tab.check("try-json")
    field(tab, "JSON").fill('{"lines": [{"item": "tea"}]}')
    click(tab, "Edit as a form")
    assert field(tab, "item").input_value() == "tea"
    field(tab, "item").fill("x" * 2**16)
    tab.page.locator("#run").click()
    expect(outcome(tab)).to_contain_text("at most 64 KiB")


def test_what_a_plugin_wrote_stays_text_and_goes_back_exactly(tab):
    tab.open("/try/tool?name=hostile").page.get_by_role("combobox").select_option(label=HOSTILE_SHOWN)
    click(tab, "Run")
    assert outcome(tab).locator("> pre").all_inner_texts() == [ascii([HOSTILE, HOSTILE]), HOSTILE_SHOWN]
    expect(outcome(tab).locator("img")).to_have_js_property("naturalWidth", 240)
    tab.check("try-hostile")


def test_progress_shows_while_the_tool_runs_and_the_call_can_be_cancelled(tab, server):
    page = tab.open("/try/tool?name=wait").page
    page.locator("#run").click()
    expect(page.locator("#progress")).to_have_text(f"{HOSTILE_SHOWN} · 1 of 4")
    expect(page.locator("#messages")).to_contain_text(HOSTILE_SHOWN)
    tab.check("try-progress")
    server.client().call("go")
    expect(outcome(tab)).to_contain_text("finished")
    expect(page.locator("#cancel")).to_be_hidden()
    page.locator("#run").click()
    expect(page.locator("#cancel")).to_be_visible()
    expect(page.locator("progress")).to_have_js_property("value", 0.25)
    page.locator("#cancel").click()
    expect(outcome(tab)).to_contain_text("Cancelled")
    server.wait_for_log("call", item="wait", outcome="cancelled")


def test_a_tools_question_is_answered_in_a_form(tab):
    field(tab.open("/try/tool?name=ask"), "table").fill(HOSTILE)
    click(tab, "Run")
    assert HOSTILE_SHOWN in outcome(tab).inner_text()
    click(tab, "Answer")
    assert "This is required" in outcome(tab).inner_text()
    tab.check("try-question")
    outcome(tab).get_by_role("textbox").fill(MARKUP)
    click(tab, "Answer")
    assert outcome(tab).locator("> pre").inner_text() == ascii([HOSTILE, MARKUP])
    click(tab, "Run")
    click(tab, "Decline")
    assert "declined" in outcome(tab).inner_text()


def test_a_failure_is_masked_and_names_its_incident(tab, server):
    field(tab.open("/try/tool?name=fail"), "is_told").select_option("true")
    click(tab, "Run")
    assert HOSTILE_SHOWN in outcome(tab).inner_text()
    field(tab, "is_told").select_option("false")
    click(tab, "Run")
    incident = server.wait_for_log("incident", item="fail")["incident"]
    assert "inner cause" not in tab.text
    assert outcome(tab).get_by_role("link").get_attribute("href") == f"/console/incidents/{incident}"
    tab.check("try-failed")


def test_a_held_call_waits_for_its_approver_and_is_audited(tab, server):
    page = tab.open("/try/tool?name=guarded").page
    page.locator("#run").click()
    expect(page.locator("#progress")).to_contain_text("Waiting for approval")
    server.cli("approvals", "approve", request := page.locator("#progress").inner_text().split()[-1])
    expect(outcome(tab)).to_contain_text("it ran")
    assert "guarded" in tab.open("/me/calls").text
    [call] = [each for each in server.cli_json("audit", "--tool", "guarded") if each["action"] == "call"]
    assert (call["caller"], call["client"], call["approval_id"]) == ("local", "console", request)


def test_cancelling_a_held_call_withdraws_its_request(tab, server):
    assert tab.open("/try").text.count("needs approval") == 1
    page = tab.press("guarded").page
    page.locator("#run").click()
    expect(page.locator("#progress")).to_contain_text("Waiting for approval")
    request = page.locator("#progress").inner_text().split()[-1]
    with HttpViewer(server.origin).enter(new_link(server)) as approver:
        assert request in approver.open("/approvals").text
        page.locator("#cancel").click()
        until(lambda: request not in approver.open("/approvals").text)


def test_enter_runs_a_tool_and_with_shift_starts_a_line(tab):
    (text := tab.open("/try/tool?name=hostile").page.get_by_role("textbox")).press_sequentially("one\n")
    expect(outcome(tab)).to_contain_text("['one', 'b']")
    settle(tab)
    text.press("End")
    text.press("Shift+Enter")
    text.press_sequentially("two\n")
    assert text.input_value() == "one\ntwo\n"


def test_an_ended_session_is_said_in_place_and_keeps_what_was_typed(tab):
    field(tab.open("/try/tool?name=ask"), "table").fill("typed")
    tab.context.clear_cookies()
    tab.expect_status(403)
    click(tab, "Run")
    assert "Your sign-in has ended" in outcome(tab).inner_text()
    assert field(tab, "table").input_value() == "typed"
