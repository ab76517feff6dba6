"""Calls that do not end with their request: tasks, held calls and questions."""

import json

from tests.support.approvals import GUARDED, YES, decide, is_held, request_for
from tests.support.audit import recorded
from tests.support.tasks import TASK_PLUGIN, start_job, task_client


def test_a_task_that_is_cut_short_has_failed_and_says_who_asked_for_what(idle, tmp_path):
    idle.configure({"jobs": TASK_PLUGIN}, {"audit": {"arguments": ["jobs/job"]}, "server": {"drain_seconds": 1}})
    with idle:
        start_job(task_client(idle), tmp_path / "stopped")
    *_, call, stop = recorded(idle)
    assert (call.action, call.outcome, stop.action) == ("call", "failed", "host.stopped")
    assert "was stopped" in idle.wait_for_log("incident", incident=call.incident)["exception"]
    [started] = recorded(idle, action="task.started")
    assert json.loads(started.arguments)["name"] == "stopped" and started.client == call.client is not None


def test_a_held_call_is_recorded_with_its_arguments_and_its_denial(serve):
    settings = {"audit": {"arguments": ["db/*"]}, "approvals": {"drops": {"tools": ["db/drop"], "wait_seconds": 0}}}
    server = serve({"db": GUARDED}, settings)
    assert is_held(server.client(), "drop", table="people")
    decide(server, request_id := request_for(server, "people"), "deny")
    [asked], [held] = recorded(server, action="approval.requested"), recorded(server, outcome="awaiting_approval")
    assert json.loads(asked.arguments) == {"table": "people"} and asked.request_id == held.request_id
    assert [each.approval_id for each in recorded(server, outcome="denied")] == [request_id]


def test_a_call_that_only_asks_a_question_is_not_taken_for_a_run(serve):
    server = serve({"db": GUARDED})
    client = server.client("stateless", capabilities={"elicitation": {}})
    asking = client.result("tools/call", params := {"name": "asking", "arguments": {"table": "t"}})
    answers = dict.fromkeys(asking["inputRequests"], YES)
    client.result("tools/call", params | {"inputResponses": answers, "requestState": asking["requestState"]})
    assert [each.outcome for each in recorded(server, action="call")] == ["input_required", "ok"]
