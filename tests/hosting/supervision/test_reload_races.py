"""A reload that meets a crash, a shutdown or another reload."""

import asyncio
import signal

import psutil
import pytest
import uvloop

from mcphost.config import load_config
from mcphost.host import Host
from mcphost.logs import Log
from tests.support.operating import until
from tests.support.server import Server
from tests.support.supervision import (
    HOLDING,
    exclusive,
    hold,
    in_background,
    printed,
    release,
    steady_load,
    text_of,
)

WAITS = "print('waiting')\n    while not (setup.data_dir / 'go').exists():\n        await asyncio.sleep(0.01)"


def test_crashes_during_reloads_leave_exactly_one_process(serve):
    server = serve({"app": exclusive(0)})
    client = server.client()
    for number in range(1, 7):
        server.write_plugin("app", exclusive(number))
        reloading = in_background(server.reload)
        while not reloading.done():
            assert client.call("exit").status_code == 500
        reloading.result()
        until(lambda number=number: text_of(client.call("version")) == str(number))
    until(lambda: len(list((server.state / "tmp").iterdir())) == 1)
    assert "overlap" not in printed(server)


def test_a_burst_of_signals_ends_at_the_last_version(serve):
    server = serve({"app": exclusive(0)})
    with steady_load(server, "version") as answers:
        server.write_plugin("app", exclusive(1))
        for _ in range(5):
            server.process.send_signal(signal.SIGHUP)
        until(lambda: "1" in answers)
    assert server.stop() == 0
    assert "overlap" not in printed(server)


def test_calls_queued_by_a_hand_over_are_served_when_a_shutdown_cancels_it(serve):
    server = serve({"app": exclusive(1)}, {"plugins": {"app": {"max_pending": 1}}})
    server.write_plugin("app", exclusive(2, WAITS))
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("plugin_output", line="waiting")
    calls = [in_background(server.client().call, "version") for _ in range(2)]
    until(lambda: any(call.done() for call in calls))  # refused, so the other is queued
    server.process.send_signal(signal.SIGTERM)
    refused, served = sorted((call.result() for call in calls), key=lambda response: -response.status_code)
    assert (refused.status_code, text_of(served)) == (503, "1")
    assert server.stop() == 0
    assert not list((server.state / "tmp").iterdir())


def test_a_plugin_that_a_cancelled_reload_had_started_is_cleaned_up(serve):
    server = serve({})
    server.configure(
        {"added": exclusive(1), "slow": f"{HOLDING}\n@plugin.lifespan\nasync def life(setup):\n    {WAITS}\n    yield"}
    )
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("plugin_output", line="waiting")
    server.wait_for_log("plugin_output", line="started 1")
    assert server.stop() == 0
    assert "stopped 1" in printed(server)


def test_an_exclusive_plugin_that_is_removed_and_added_again_waits_for_itself(serve):
    server = serve({"app": exclusive(1)})
    held = hold(server, "across")
    server.configure({})
    server.reload()
    server.configure({"app": exclusive(2), "witness": "print('loading')"})
    reloading = in_background(server.reload)
    server.wait_for_log("plugin_output", line="loading")
    release(server, "app", "across")
    assert held.result().status_code == 200
    assert reloading.result()["failed"] == []
    assert "overlap" not in printed(server)


@pytest.mark.parametrize("is_cancelled", [True, False], ids=["cancelled", "left running"])
def test_a_host_that_stops_during_a_reload_leaves_nothing(tmp_path, is_cancelled):
    files = Server(tmp_path, {"app": exclusive(1)})
    before = load_config(files.config_file)
    files.configure({"app": exclusive(1), "added": ""})
    after = load_config(files.config_file)

    async def interrupt(launches):
        """Stops once the reload has launched that many processes."""
        log = Log(lambda lines: None)
        async with Host(before, log, is_private=True) as host:
            reloading = asyncio.create_task(host.reload(after))
            while not reloading.done() and len(list((files.state / "tmp").iterdir())) <= launches:
                await asyncio.sleep(0.001)
            await asyncio.sleep(0.05 * (launches == 0))
            if is_cancelled:
                reloading.cancel()
        await asyncio.wait([reloading])
        log.close()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert not list((files.state / "tmp").iterdir())

    uvloop.run(interrupt(0))  # the first loop opens descriptors that later ones share
    descriptors = psutil.Process().num_fds()
    for launches in (0, 1, 2):
        uvloop.run(interrupt(launches))
    assert psutil.Process().num_fds() <= descriptors
