"""The order in which waiting work is done, and the room that it leaves for other work."""

import asyncio

import pytest

from mcphost.loop_turns import SLICE_SECONDS, loop_turns


def test_a_step_runs_at_once_on_a_loop_that_is_not_resting():
    async def check():
        assert loop_turns().run("a", abs, -1).result() == 1

    asyncio.run(check())


def test_owners_alternate_and_the_loop_does_other_work_between_slices():
    def costly(name):
        order.append(name)
        loop_turns().charge(SLICE_SECONDS)
        asyncio.get_running_loop().call_soon(order.append, "other work")

    async def check():
        steps = [loop_turns().run(name, costly, name) for name in ["busy"] * 4 + ["late"]]
        assert loop_turns().waiting("busy") == 3
        await asyncio.gather(*steps)

    order = []
    asyncio.run(check())
    assert order[::2] == ["busy", "busy", "late", "busy", "busy"]
    assert order[1::2] == ["other work"] * 5


def test_a_newcomers_short_steps_run_in_another_owners_rest_but_only_a_slice_of_them():
    async def check():
        turns, order = loop_turns(), []
        turns.run("busy", turns.charge, SLICE_SECONDS)
        for owner in ("busy", "new"):
            turns.call_short(owner, lambda owner=owner: order.append(owner))
        turns.call_short("new", lambda: turns.charge(SLICE_SECONDS))
        turns.call_short("newer", lambda: order.append("newer"))
        turns.call_short("busy", lambda: order.append("begun"), goes_first=True)
        assert order == ["new"]
        await turns.run("busy", int)
        assert order == ["new", "begun", "newer", "busy"]

    asyncio.run(check())


def test_a_cancelled_step_is_skipped_and_a_failed_one_costs_no_other():
    async def check():
        turns, reported = loop_turns(), []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: reported.append(context["exception"]))
        turns.run("a", turns.charge, SLICE_SECONDS)
        turns.run("a", reported.append, "it ran").cancel()
        turns.call("a", lambda: 1 / 0)
        with pytest.raises(ValueError, match="invalid literal"):
            await turns.run("a", int, "x")
        assert [type(each) for each in reported] == [ZeroDivisionError]

    asyncio.run(check())
