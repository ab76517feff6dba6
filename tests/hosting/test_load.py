"""Spreading calls over processes, and refusing those that do not fit."""

from concurrent.futures import as_completed

import pytest

from tests.support.operating import until
from tests.support.server import reply_of
from tests.support.supervision import FAULTY, HEALTHY, HOLDING, SLOW_TO_RESTART, hold, in_background, release, text_of


def test_calls_take_turns_and_avoid_a_busy_process(serve):
    server = serve({"many": HOLDING}, {"plugins": {"many": {"processes": 3}}})
    client = server.client()
    everyone = {client.text("pid") for _ in range(3)}
    held = hold(server, "one")
    idle = {client.text("pid") for _ in range(6)}
    release(server, "many", "one")
    assert len(everyone) == 3
    assert idle == everyone - {text_of(held.result())}


def test_one_process_dying_spares_the_calls_of_the_others(serve):
    server = serve({"faulty": FAULTY}, {"plugins": {"faulty": {"processes": 2}}})
    held = hold(server, "one")
    assert server.client().call("exit").status_code == 500
    replacement = server.wait_for_log("plugin_started")["pid"]
    assert server.client().text("pid") == str(replacement)
    release(server, "faulty", "one")
    assert held.result().status_code == 200


def test_overload_is_refused_as_the_error_table_says(serve):
    server = serve({"full": HOLDING, "healthy": HEALTHY}, {"plugins": {"full": {"max_pending": 2}}})
    held = [hold(server, name) for name in "ab"]
    plain = server.client().call("pid")
    assert (plain.status_code, plain.headers["retry-after"]) == (503, "1")
    for dialect in ("session", "stateless"):
        response = server.client(dialect).call("pid")
        result = reply_of(response)["result"]
        assert (response.status_code, result["isError"]) == (200, True)
        assert result["content"][0]["text"] == "The plugin is overloaded; retry in 1 s"
    assert server.client().text("echo", text="free") == "free"
    for name, call in zip("ab", held, strict=True):
        release(server, "full", name)
        assert call.result().status_code == 200
    assert server.client().call("pid").status_code == 200


@pytest.fixture
def restarting(serve):
    """A server whose plugin is coming back, and the two calls that wait for it. A third did not fit."""
    server = serve({"faulty": FAULTY + SLOW_TO_RESTART}, {"plugins": {"faulty": {"max_pending": 2}}})
    server.client().call("exit")
    calls = {in_background(server.client().call, "pid") for _ in range(3)}
    refused = next(as_completed(calls))
    assert "overloaded" in refused.result().json()["error"]["message"]
    return server, calls - {refused}


def test_calls_wait_for_a_restart_in_a_bounded_queue(restarting):
    server, waiting = restarting
    release(server, "faulty", "go")
    assert [call.result().status_code for call in waiting] == [200, 200]


def test_calls_that_wait_for_a_plugin_are_answered_when_it_is_removed(restarting):
    server, waiting = restarting
    server.configure({})
    server.reload()
    assert ["stopping" in call.result().json()["error"]["message"] for call in waiting] == [True, True]
    until(lambda: not list((server.state / "tmp").iterdir()))


def test_calls_that_wait_for_a_restart_go_to_a_reloaded_version(restarting):
    server, waiting = restarting
    server.write_plugin("faulty", FAULTY)
    server.reload()
    assert [call.result().status_code for call in waiting] == [200, 200]
    until(lambda: len(list((server.state / "tmp").iterdir())) == 1)
