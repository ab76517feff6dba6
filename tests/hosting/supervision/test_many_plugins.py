"""Plugins that load together share one fork server, and few workers."""

import asyncio

import psutil

from mcphost.config import config_from_mapping
from mcphost.host import Host
from mcphost.hosting.process import launcher
from mcphost.hosting.supervision import check_turns, rollout
from mcphost.hosting.supervision.check_turns import CheckTurns
from mcphost.logs import Log

NEVER = 3600
NAMES = ("one", "two", "three")
SMALL = "from mcphost import Plugin\nplugin = Plugin()\n"
LARGE = SMALL + "plugin.tool(lambda: 1, name=__name__, description='word ' * 20_000)\n"


def programs_started_for(source, folder):
    """The module that each child of a host runs, once it has loaded three plugins."""
    for name in NAMES:
        (folder / f"{name}.py").write_text(source)
    tables = {"server": {"state_dir": "state"}, "plugins": {name: {"path": f"{name}.py"} for name in NAMES}}

    async def load():
        earlier = set(psutil.Process().children())
        async with Host(config_from_mapping(tables, folder), Log(lambda lines: None), only=NAMES):
            return sorted(child.cmdline()[3] for child in set(psutil.Process().children()) - earlier)

    return asyncio.run(load())


def test_one_fork_server_lasts_a_whole_load(tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "IDLE_SECONDS", 0)
    monkeypatch.setattr(rollout, "LOADS_AT_ONCE", 1)
    assert programs_started_for(SMALL, tmp_path) == ["mcphost.sdk.isolation.forkserver"]


def test_large_manifests_take_no_more_workers_than_there_are_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(check_turns, "cores", lambda: 1)
    monkeypatch.setattr(check_turns, "TURN_SECONDS", NEVER)
    assert programs_started_for(LARGE, tmp_path) == ["mcphost.sdk.isolation.forkserver", "mcphost.workers"]


def test_a_check_that_outlasts_its_turn_lets_just_one_other_begin(monkeypatch):
    monkeypatch.setattr(check_turns, "cores", lambda: 1)

    async def take_turns():
        turns, next_turn = CheckTurns(), asyncio.Event()

        async def check():
            async with turns.turn():
                next_turn.set()

        monkeypatch.setattr(check_turns, "TURN_SECONDS", 0)
        async with turns.turn():
            monkeypatch.setattr(check_turns, "TURN_SECONDS", NEVER)
            await check()
        next_turn.clear()
        async with turns.turn():
            waiting = asyncio.create_task(check())
            await asyncio.sleep(0)
            assert not next_turn.is_set()
        await waiting

    asyncio.run(asyncio.wait_for(take_turns(), 30))
