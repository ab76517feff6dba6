"""A plugin that keeps failing waits longer each time, but no caller can keep it down."""

from types import SimpleNamespace

import pytest

from mcphost.hosting.supervision import backoff as module
from tests.support.operating import until
from tests.support.supervision import FAULTY


@pytest.fixture
def crash(monkeypatch):
    """Starts a process when the back-off allows, crashes it `after` seconds later, and gives the next wait."""
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    backoff = module.Backoff()

    def crash(after=0.5, was_called=False, has_answered=False, started=None):
        clock.now += backoff.remaining + after
        backoff.crashed(started or clock.now - after, was_called=was_called, has_answered=has_answered)
        return round(backoff.remaining, 3)

    return crash


def test_the_wait_doubles_up_to_a_limit_and_a_steady_run_clears_it(crash):
    assert [crash() for _ in range(12)] == [0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30]
    assert [crash(after=11), crash()] == [0, 0.1]


def test_crashes_that_calls_may_have_caused_cost_little(crash):
    assert [crash(was_called=True) for _ in range(7)] == [0, 0.1, 0.2, 0.4, 0.8, 1, 1]
    assert crash(was_called=True, has_answered=True) == 0.1


def test_processes_that_fail_together_count_once(crash):
    assert [crash(started=999) for _ in range(8)] == [0] * 8


def test_one_caller_repeating_a_crash_does_not_keep_the_plugin_from_others(serve):
    client = serve({"faulty": FAULTY}).client()
    assert [client.call("exit").status_code for _ in range(8)] == [500] * 8
    assert client.call("pid").status_code == 200


def test_a_plugin_that_cannot_come_back_is_refused_with_a_growing_retry_after(serve):
    server = serve({"faulty": FAULTY})
    client = server.client()
    server.write_plugin("faulty", "raise RuntimeError('broken on disk')")
    client.call("exit")

    def retry_after():
        response = client.call("pid")
        assert response.status_code == 503
        assert "broken on disk" not in response.text
        return int(response.headers["retry-after"])

    assert retry_after() == 1
    until(lambda: retry_after() > 1)
    server.write_plugin("faulty", FAULTY)
    assert server.reload()["failed"] == []
    assert client.call("pid").status_code == 200
