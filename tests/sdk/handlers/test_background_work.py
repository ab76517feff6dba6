"""`@plugin.background`: when it runs, and what becomes of its failures."""

from datetime import datetime

import pytest

from mcphost import Plugin
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.handlers.background_work import FIRST_SECONDS
from tests.support.supervision import containing, printed

WORKING = """
import asyncio

@plugin.lifespan
async def life():
    print("set up")
    yield {"tries": 0}
    print("cleaned up")

@plugin.background
async def poll(setup, state):
    state["tries"] += 1
    if state["tries"] < FAILURES + 1:
        raise ValueError(f"try {state['tries']}")
    print("working in", setup.data_dir.name)
    try:
        await asyncio.Future()
    finally:
        await asyncio.sleep(0)
        print("stopped")

@plugin.background
async def once():
    await asyncio.sleep(0)

@plugin.tool
def tries(ctx: Context) -> int:
    return ctx.lifespan["tries"]
"""


def test_it_runs_inside_the_lifespan_and_stops_at_a_drain(serve):
    server = serve({"a": "FAILURES = 0" + WORKING})
    server.wait_for_log("plugin_output", line="working in a")
    server.stop()
    assert printed(server) == ["set up", "working in a", "stopped", "cleaned up"]
    assert "incident" not in [record["event"] for record in server.log]


def test_a_failure_is_an_incident_and_a_restart_after_a_growing_wait(serve):
    server = serve({"a": "FAILURES = 3" + WORKING})
    incidents = [server.wait_for_log("incident", exception=containing(f"ValueError: try {n}")) for n in (1, 2, 3)]
    assert "in poll" in incidents[0]["traceback"]
    first, third = (datetime.fromisoformat(each["timestamp"]) for each in incidents[::2])
    assert (third - first).total_seconds() > 2 * FIRST_SECONDS
    server.wait_for_log("plugin_output", line="working in a")
    assert server.client().text("tries") == "4"
    assert server.cli_json("status")["hosts"][0]["plugins"][0]["restarts"] == 0


async def takes_three(setup, state, more): ...


@pytest.mark.parametrize(("function", "cause"), [(lambda: None, "asyncio.to_thread"), (takes_three, "at most")])
def test_a_function_that_cannot_be_supervised_is_refused(function, cause):
    with pytest.raises(DeclarationError, match=cause):
        Plugin().background(function)
