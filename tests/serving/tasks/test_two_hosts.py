import time

import pytest

from tests.support.cluster import ON_REDIS, cluster, readiness
from tests.support.operating import until
from tests.support.tasks import (
    TASK_PLUGIN,
    answer,
    cancel,
    get,
    start,
    start_job,
    task_client,
    text_of,
    until_ended,
    until_task,
)

PLUGINS = {"jobs": TASK_PLUGIN}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("tasks"), PLUGINS, {"tasks": {"lease_seconds": 60}}) as running:
        yield running


def test_a_task_is_read_answered_and_cancelled_through_the_other_host(parts, tmp_path):
    _, first, second = parts
    here, there = task_client(first), task_client(second)
    task_id = start(here, "interview")
    for value in ("one", "two"):
        (key,) = until_task(there, task_id, status="input_required")["inputRequests"]
        answer(there, task_id, key, value)
    assert text_of(until_ended(there, task_id)) == "one and two"
    assert text_of(until_ended(there, start(here, "text", size=300_000))) == "é" * 300_000

    cancel(there, task_id := start_job(here, tmp_path / "far"))
    first.wait_for_log("plugin_output", line="stopped far")
    assert get(here, task_id)["status"] == "cancelled"


def test_progress_is_written_about_once_a_second(parts):
    redis, first, second = parts

    def writes():
        return redis.command("INFO", "commandstats")["cmdstat_zadd"]["calls"]

    task_id = start(task_client(first), "chatty", reports=300)
    began, before = time.monotonic(), writes()
    until_task(task_client(second), task_id, statusMessage="300 of 300")
    assert writes() - before <= 10 + 5 * (time.monotonic() - began)
    cancel(task_client(second), task_id)


def test_a_task_is_stopped_and_fails_when_its_host_loses_the_store(parts, tmp_path):
    redis, first, second = parts
    first.configure(PLUGINS, ON_REDIS | {"tasks": {"lease_seconds": 2}})
    first.reload()
    task_id = start_job(task_client(first), tmp_path / "cut off")
    with redis.frozen():
        first.wait_for_log("plugin_output", line="stopped cut off")
    until(lambda: readiness(first) == readiness(second) == 200)
    assert "has lost its store" in until_ended(task_client(second), task_id)["error"]["message"]
