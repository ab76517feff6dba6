"""Kills, outages and a full disk stop no call, and what they may have cost is recorded as a gap."""

import asyncio
import os
import signal

import pytest

from mcphost.audit import open_trail
from mcphost.config import load_config
from tests.store.test_full_disk import small_disk
from tests.support.audit import everything_in, recorded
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

        with (filler := small_disk / "filler").open("wb", buffering=0) as file, pytest.raises(OSError, match="space"):
            while True:
                os.write(file.fileno(), bytes(4096))
        until(call_until_it_fails)
        call_until_it_fails()
        filler.unlink()
        gaps = until(lambda: recorded(server, action="gap"))
        assert {(each.outcome, each.details["lost"]) for each in gaps} == {("store_outage", 0)}
        assert len(recorded(server, action="call")) == calls
