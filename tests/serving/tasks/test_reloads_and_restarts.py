import signal

import pytest

from tests.support.audit import recorded
from tests.support.credentials import new_key
from tests.support.server import Server
from tests.support.tasks import (
    TASK_PLUGIN,
    audited,
    get,
    refusal_of,
    start,
    start_job,
    task_client,
    text_of,
    until_ended,
    until_task,
)

PLUGINS = {"jobs": TASK_PLUGIN}
SETTINGS = {"tasks": {"lease_seconds": 1}, "server": {"drain_seconds": 0.5}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("tasks"), PLUGINS, SETTINGS) as running:
        yield running


def reload_with(server, plugins=PLUGINS, **tables):
    server.configure(plugins, SETTINGS | tables)
    return server.reload()


def test_a_task_finishes_in_its_old_process_after_a_reload(server, tmp_path):
    client = task_client(server)
    old = start_job(client, gate := tmp_path / "old")
    reload_with(server)
    new = start_job(client, gate)
    gate.touch()
    assert text_of(until_ended(client, old)) != text_of(until_ended(client, new))


def test_an_exclusive_plugin_serves_on_until_its_tasks_have_ended(server, tmp_path):
    client, exclusive = task_client(server), {"jobs": TASK_PLUGIN.read_text() + "plugin.exclusive = True"}
    assert reload_with(server, exclusive)["failed"] == []
    task_id = start_job(client, gate := tmp_path / "exclusive")
    assert server.reload()["failed"] == ["jobs"]
    assert client.text("quick") == "quick"
    gate.touch()
    assert until_ended(client, task_id)["status"] == "completed"
    assert reload_with(server)["failed"] == []


def test_losing_access_stops_a_task_and_hides_a_result(server, tmp_path):
    reload_with(server, roles={"staff": {"scopes": ["jobs"]}})
    member, revoked = new_key(server, "token", roles=("staff",)), new_key(server, "token", "jobs")
    client = task_client(server, member.secret)
    finished = start(client, "secret")
    assert text_of(until_ended(client, finished)) == "for few"
    running = start_job(client, tmp_path / "demoted")
    start_job(task_client(server, revoked.secret), tmp_path / "revoked")

    revoked.revoke()
    reload_with(server, roles={"staff": {"tools": ["jobs/quick"]}})
    assert "Unknown task" in client.post("tasks/get", {"taskId": finished}).json()["error"]["message"]
    server.wait_for_log("plugin_output", line="stopped demoted")
    server.wait_for_log("plugin_output", line="stopped revoked")

    reload_with(server, roles={"staff": {"scopes": ["jobs"]}})
    assert until_ended(client, running)["statusMessage"] == "Its caller may no longer use the tool"


def test_a_caller_at_its_limits_is_told_which_and_leaves_others_room(server):
    reload_with(server, tasks={"max_per_caller": 3, "max_bytes_per_caller": 10_000})
    client, other = (task_client(server, new_key(server, "token", "jobs").secret) for _ in range(2))
    kept, dropped = (until_ended(client, start(client, "text", size=size)) for size in (1500, 4000))
    assert text_of(kept) == "é" * 1500
    assert dropped["status"] == "failed"
    assert "has run, but its result cannot be kept" in dropped["error"]["message"]
    assert "max_bytes_per_caller is 10000" in dropped["error"]["message"]
    start(client, "text")
    assert "max_per_caller is 3" in refusal_of(client, "text")
    assert text_of(until_ended(other, start(other, "text", size=1500)))


def test_results_survive_a_restart_and_unfinished_tasks_fail(server, tmp_path):
    reload_with(server)
    client = task_client(server)
    finished = until_ended(client, start(client, "text", size=2000))
    stopped, asking = start_job(client, tmp_path / "stopped"), start(client, "interview")
    until_task(client, asking, status="input_required")
    assert server.stop() == 0

    client = task_client(server.start())
    for task in (get(client, stopped), get(client, asking)):
        assert task["status"] == "failed"
        assert task["error"]["message"].startswith("The host that ran this task was stopped. Some of the task may")
    killed = start_job(client, tmp_path / "killed")
    audited(server, killed, 1)
    server.stop(signal.SIGKILL)

    client = task_client(server.start())
    assert audited(server, killed, 2) == {("task.started", "ok"), ("task.lost", "failed")}  # before anybody asks
    assert len({each.caller for each in recorded(server, action="task") if each.task_id == killed}) == 1
    assert get(client, killed)["error"]["message"].startswith("The host that ran this task has died")
    assert get(client, finished["taskId"])["result"] == finished["result"]
    assert sum(each.get("line") == "started killed" for each in server.log) <= 1
