"""SQLite under other processes, SIGKILL and a full disk."""

import random
import time

import pytest

from tests.store.programs import on_a_small_disk, run_together, start
from tests.store.samples import working

pytestmark = pytest.mark.anyio


def named(lines, verb):
    return [line.split()[1] for line in lines if line.startswith(verb)]


async def test_many_processes_can_open_a_fresh_state_at_once(opened, tmp_path):
    names = [str(number) for number in range(6)]
    run_together(("add_on_cue", tmp_path / "state", name) for name in names)
    assert await working(await opened(), *names) == names


async def test_sigkill_at_any_moment_loses_no_acknowledged_write(opened, tmp_path):
    moments, lines = random.Random(5), []
    for turn, writes in enumerate([0, 0, *moments.choices(range(2, 200), k=6)]):
        with start("write_forever", tmp_path / "state", str(turn)) as process:
            lines += [process.stdout.readline() for _ in range(writes + 1)]
            time.sleep(moments.uniform(0, 0.01))
            process.kill()
            lines += process.stdout.readlines()
            assert process.wait() == -9
    store, added, revoked = await opened(), named(lines, "added"), named(lines, "revoked")
    assert await working(store, *added, *revoked) == added
    assert all([(await store.credential(name)).revoked for name in revoked])
    assert await store.session("7-0")


async def test_a_write_that_does_not_fit_fails_and_loses_nothing(opened, tmp_path):
    with start("write_past_a_size_limit", tmp_path / "state") as process:
        added = named(process.stdout, "added")
        assert process.wait() == 0
    assert added
    assert [each.id for each in await (await opened()).credentials()] == added


def test_the_store_opens_and_serves_on_a_full_disk(tmp_path):
    with start("outlive_a_full_disk", tmp_path, under=on_a_small_disk(tmp_path)) as process:
        assert process.stdout.read() == "survived\n"
