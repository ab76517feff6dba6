"""Plugins that load together share one fork server, and few workers."""

import asyncio

import psutil
import pytest

from mcphost.config import config_from_mapping
from mcphost.host import Host
from mcphost.hosting.process import launcher
from mcphost.hosting.process.launcher import Launcher
from mcphost.hosting.supervision import check_turns, rollout
from mcphost.hosting.supervision.check_turns import CheckTurns
from mcphost.logs import Log
from tests.support.operating import until
from tests.support.supervision import is_gone

NEVER = 3600
NAMES = ("one", "two", "three")
SMALL = "from mcphost import Plugin\nplugin = Plugin()\n"
LARGE = SMALL + "plugin.tool(lambda: 1, name=__name__, description='word ' * 20_000)\n"
WITH_SETTINGS = "from mcphost import Plugin\nplugin = Plugin(settings=dict[str, str])\n"


def host_for(source, folder, **table):
    for name in NAMES:
        (folder / f"{name}.py").write_text(source)
    tables = {"server": {"state_dir": "state"}, "plugins": {name: {"path": f"{name}.py", **table} for name in NAMES}}
    return Host(config_from_mapping(tables, folder), Log(lambda lines: None), only=NAMES)


def programs_started_for(source, folder, **table):
    """The module that each child of a host runs, once it has loaded three plugins."""

    async def load():
        earlier = set(psutil.Process().children())
        async with host_for(source, folder, **table) as host:
            assert not host.load_failures
            return sorted(child.cmdline()[3] for child in set(psutil.Process().children()) - earlier)

    return asyncio.run(asyncio.wait_for(load(), 30))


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


def test_a_check_that_is_cancelled_gives_up_its_turn_or_its_place(monkeypatch):
    monkeypatch.setattr(check_turns, "cores", lambda: 1)
    monkeypatch.setattr(check_turns, "TURN_SECONDS", NEVER)

    async def take_turns():
        turns = CheckTurns()

        async def check(seconds):
            async with turns.turn():
                await asyncio.sleep(seconds)

        running, waiting, last = (asyncio.create_task(check(seconds)) for seconds in (NEVER, NEVER, 0))
        await asyncio.sleep(0)
        running.cancel()
        waiting.cancel()
        await asyncio.wait([last], timeout=30)
        assert last.done()

    asyncio.run(take_turns())


def test_settings_wait_for_no_turn_since_a_call_may_be_waiting_for_them(tmp_path, monkeypatch):
    monkeypatch.setattr(check_turns, "cores", lambda: 0)
    assert "mcphost.workers" in programs_started_for(WITH_SETTINGS, tmp_path, settings={"text": "word " * 400_000})


def test_a_cancelled_load_lets_its_fork_server_go(monkeypatch):
    monkeypatch.setattr(launcher, "IDLE_SECONDS", 0)

    async def load():
        earlier, starter = set(psutil.Process().children()), Launcher()
        with pytest.raises(asyncio.CancelledError), starter.loading():
            starter.keep_ready(True)
            starter.keep_ready(False)
            [server] = set(psutil.Process().children()) - earlier
            raise asyncio.CancelledError
        await asyncio.to_thread(until, lambda: is_gone(server.pid))

    asyncio.run(load())


def test_a_reload_gets_a_fresh_fork_server_even_while_plugins_may_sleep(tmp_path):
    """The old one holds the libraries that were installed when it started."""

    def fork_servers(host):
        return {psutil.Process(pid).parent().ppid() for report in host.fleet.reports() for pid in report.pids}

    async def reload():
        async with host_for(SMALL, tmp_path, idle_seconds=NEVER) as host:
            [before] = fork_servers(host)
            assert not await host.reload()
            [after] = fork_servers(host)
            assert after != before

    asyncio.run(reload())
