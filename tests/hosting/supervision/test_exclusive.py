"""An exclusive plugin never runs twice at once, and its calls wait while it changes hands."""

import signal

import pytest

from tests.support.operating import until
from tests.support.supervision import (
    containing,
    exclusive,
    hold,
    in_background,
    is_gone,
    printed,
    release,
    steady_load,
    text_of,
)


@pytest.fixture
def server(serve):
    server = serve({"app": exclusive(1)})
    yield server
    server.stop()
    assert "overlap" not in printed(server)


def test_reloads_under_load_take_turns_and_fail_no_call(server):
    with steady_load(server, "version"):
        for number in range(2, 8):
            server.write_plugin("app", exclusive(number))
            assert server.reload()["failed"] == []
            assert server.client().text("version") == str(number)
    server.stop()
    assert sorted(printed(server)) == [f"{what} {number}" for what in ("started", "stopped") for number in range(1, 8)]


def test_the_successor_waits_for_calls_in_flight_and_new_calls_wait_for_it(server):
    before, held = server.client().text("pid"), hold(server, "across")
    server.write_plugin("app", exclusive(2) + "print('imported')")
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("plugin_output", line="imported")
    queued = in_background(until, lambda: server.client().text("version") == "2")
    assert "started 2" not in printed(server)
    release(server, "app", "across")
    assert text_of(held.result()) == before
    assert queued.result()


@pytest.mark.parametrize("failing", ["raise OSError('no database')", "os._exit(1)"])
def test_the_old_code_starts_again_when_its_successor_cannot(server, failing):
    before = server.client().text("pid")
    with steady_load(server, "version") as answers:
        server.write_plugin("app", exclusive(2, failing))
        assert server.reload()["failed"] == ["app"]
        assert server.client().text("pid") == before
    assert set(answers) == {"1"}
    until(lambda: printed(server) == ["started 1", "stopped 1", "started 1"])


def test_several_ordinary_processes_come_back_when_an_exclusive_successor_cannot_start(serve):
    server = serve({"app": "import os\nplugin.tool(os.getpid)"}, {"plugins": {"app": {"processes": 2}}})
    client = server.client()
    before = {client.text("getpid") for _ in range(2)}
    server.configure({"app": exclusive(2, "raise OSError")})
    assert server.reload()["failed"] == ["app"]
    until(lambda: {client.text("getpid") for _ in range(2)} == before)


def test_it_is_replaced_after_a_crash(server):
    assert server.client().call("exit").status_code == 500
    assert server.client().text("version") == "1"


def test_a_process_with_a_stuck_thread_is_gone_before_the_next_starts(server):
    before, held = server.client().text("pid"), hold(server, "neighbour")
    server.client().call("outlive_timeout")
    server.wait_for_log("incident", pid=int(before))
    queued = in_background(server.client().text, "pid")
    release(server, "app", "neighbour")
    assert text_of(held.result()) == before != queued.result()
    assert is_gone(before)


def test_a_clean_up_that_fails_does_not_stop_the_successor(serve):
    server = serve({"app": exclusive(1).replace("await asyncio.sleep(0.05)", "raise OSError('cannot flush')")})
    server.write_plugin("app", exclusive(2))
    assert server.reload()["failed"] == []
    server.wait_for_log("plugin_cleanup_failed", cause=containing("cannot flush"))
    assert server.client().text("version") == "2"


def test_it_cannot_have_two_processes(serve):
    server = serve({"app": exclusive(1)}, {"plugins": {"app": {"processes": 2}}})
    server.wait_for_log("incident", plugin="app", exception=containing("exclusive"))
    assert not printed(server)


def test_stdio_beside_the_service_does_not_start_it_again(server):
    before = server.client().text("pid")
    done = server.cli("stdio", input="", timeout=60)
    assert "it is exclusive, and another host" in done.stderr
    assert "overlap" not in done.stderr
    assert server.client().text("pid") == before
