"""Kills, outages and a full disk stop no call, and what they may have cost is recorded as a gap."""

import asyncio
import os
import signal

import pytest

from mcphost.audit import HOST, AuditTrail, open_trail
from mcphost.audit.leftovers import LeftoverFile
from mcphost.config import load_config
from mcphost.operations.audit import reading_trail
from tests.store.test_full_disk import small_disk
from tests.support.audit import everything_in, recorded, trail_config
from tests.support.cluster import host_on, running
from tests.support.operating import PLUGIN, until
from tests.support.server import Server

__all__ = ["small_disk"]


def written(server, **wanted):
    """Unlike the command, this neither asks a host to write nor looks for gaps."""

    async def read():
        async with open_trail(load_config(server.config_file)) as trail:
            return await everything_in(trail, **wanted)

    return asyncio.run(read())


def test_a_kill_loses_nothing_written_and_the_next_start_records_one_gap(idle):
    idle.configure({"a": PLUGIN})
    idle.start()
    try:
        for _ in range(20):
            idle.client().text("hello")
        until(lambda: len(written(idle, action="call")) == 20)
    finally:
        idle.stop(signal.SIGKILL)
    killed = idle.process.pid
    with idle:
        until(lambda: written(idle, action="gap"))
    [gap] = recorded(idle, action="gap")
    assert gap.outcome == "unclean_stop" and gap.subject.endswith(f":{killed}") and gap.details["since"]
    assert len(recorded(idle, action="call")) == 20


def test_the_command_covers_all_hosts_on_redis_and_shows_one_that_was_killed(tmp_path, empty_redis):
    hosts = [host_on(empty_redis, tmp_path / name, {"a": PLUGIN}) for name in ("first", "second", "never started")]
    with running(*hosts[:2]) as (first, second):
        for host in (first, second):
            host.client().text("hello")
        until(lambda: len(recorded(hosts[2], action="call")) == 2)
        assert recorded(hosts[2], action="gap") == []
        second.stop(signal.SIGKILL)
        found = hosts[2].cli_json("audit")
    pids = [int(each["host"].rpartition(":")[2]) for each in found if each["action"] == "call"]
    assert pids == [second.process.pid, first.process.pid]
    assert found[0]["action"] == "gap" and found[0]["subject"].endswith(f":{second.process.pid}")


def test_a_redis_that_comes_back_empty_is_a_gap(tmp_path, empty_redis):
    with host_on(empty_redis, tmp_path, {"a": PLUGIN}, {"limits": {"enabled": False}}) as server:
        assert recorded(server)
        empty_redis.kill()
        try:
            server.client().call("hello")
            server.wait_for_log("audit_failing")
        finally:
            empty_redis.start()
        until(
            lambda: {each.outcome for each in recorded(server, action="gap")} == {"store_outage", "store_lost_writes"}
        )
        assert len(recorded(server, subject="hello")) == 1


@pytest.mark.parametrize("small_disk", ["tmpfs"], indirect=True)
def test_calls_go_on_while_the_disk_is_full_and_are_written_afterwards(small_disk, tmp_path):
    with Server(tmp_path / "host", {"a": PLUGIN}, {"server": {"state_dir": str(small_disk / "state")}}) as server:
        calls = 0

        def call_until_it_fails():
            nonlocal calls
            calls += server.client().text("hello") == "hello"
            return any(line["event"] == "audit_failing" for line in server.log)

        fill(small_disk)
        until(call_until_it_fails)
        call_until_it_fails()
        (small_disk / "filler").unlink()
        gaps = until(lambda: recorded(server, action="gap"))
        assert {(each.outcome, each.details["lost"]) for each in gaps} == {("store_outage", 0)}
        assert len(recorded(server, action="call")) == calls


def fill(disk):
    with (disk / "filler").open("wb", buffering=0) as file, pytest.raises(OSError, match="space"):
        while True:
            os.write(file.fileno(), bytes(4096))


async def found_by_a_command(config):
    async with reading_trail(config) as trail:
        return [(each.action, each.details and each.details.get("lost")) for each in await everything_in(trail)]


@pytest.mark.anyio
@pytest.mark.parametrize("is_host", [False, True])
async def test_what_an_outage_keeps_from_being_written_is_added_once_afterwards(tmp_path, empty_redis, is_host):
    config = trail_config(tmp_path, empty_redis.url)
    async with AuditTrail(config, print).kept() if is_host else open_trail(config) as trail:
        trail.record("token.created", HOST)
        assert await trail.flush()
        empty_redis.command("CONFIG", "SET", "maxmemory", 1)
        trail.record("plugin.installed", HOST)
    try:
        assert await found_by_a_command(config) == [("token.created", None)]
    finally:
        empty_redis.command("CONFIG", "SET", "maxmemory", 0)
    for _ in range(2):
        assert await found_by_a_command(config) == [("token.created", None), ("plugin.installed", None), ("gap", 0)]
    assert not list(tmp_path.glob("audit-unwritten*"))


@pytest.mark.anyio
@pytest.mark.parametrize("small_disk", ["tmpfs"], indirect=True)
async def test_a_command_on_a_full_disk_leaves_a_gap(small_disk, capsys):
    config = trail_config(small_disk / "state")
    fill(small_disk)
    async with open_trail(config) as trail:
        trail.record("token.revoked", HOST)
    assert "lost; the trail will show a gap" in capsys.readouterr().err
    (small_disk / "filler").unlink()
    assert await found_by_a_command(config) == [("gap", None)]


def test_a_host_that_is_killed_before_it_could_ever_write_leaves_a_gap(idle):
    idle.configure({"a": PLUGIN})
    (obstacle := idle.state / "audit.db").mkdir(parents=True)
    idle.start()
    try:
        idle.client().text("hello")
        until(lambda: list(idle.state.glob("audit-unwritten*")))
        assert LeftoverFile.take_abandoned(idle.state) is None
    finally:
        idle.stop(signal.SIGKILL)
    obstacle.rmdir()
    [gap] = recorded(idle)
    assert (gap.action, gap.outcome) == ("gap", "store_outage") and gap.subject.endswith(f":{idle.process.pid}")


@pytest.mark.anyio
async def test_by_default_the_trail_keeps_to_a_quarter_of_what_redis_may_use(tmp_path, empty_redis):
    async with open_trail(trail_config(tmp_path, empty_redis.url)) as trail:
        empty_redis.command("CONFIG", "SET", "maxmemory", 100 * 2**20)
        try:
            assert await trail.table.default_max_bytes() == 25 * 2**20
        finally:
            empty_redis.command("CONFIG", "SET", "maxmemory", 0)
