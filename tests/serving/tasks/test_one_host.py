import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcphost.serving.tasks.book import MAX_ROUND_BYTES
from tests.support.credentials import new_key
from tests.support.operating import until
from tests.support.programs import NODE_PROJECT, ROOT, node
from tests.support.server import DIALECTS, MCPHOST, TOKEN, WAIT_SECONDS, Client, Server, reply_of
from tests.support.tasks import (
    TASK_PLUGIN,
    WITH_TASKS,
    answer,
    audited,
    cancel,
    get,
    refusal_of,
    start,
    start_job,
    task_client,
    text_of,
    until_ended,
    until_task,
)

# A stateless server that would make a task of its own, if it were told that its client has the extension.
COMMAND = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("export_all", "other")]
    result = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
        "tools/list": {"tools": tools},
        "tools/call": {"content": [{"type": "text", "text": "exported"}]},
    }.get(request["method"], {})
    if "io.modelcontextprotocol/tasks" in line:
        result = {"resultType": "task", "taskId": "its-own"}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
CONFIG = {
    "plugins": {
        "hasty": {"prefix": "hasty_", "timeout_seconds": 0.1, "include": ["*nap"], "tasks": ["unmarked_*", "typo"]},
        "command": {"command": [sys.executable, "-c", COMMAND], "tasks": ["export_*"]},
    },
    "toolsets": {"found": {"tools": ["jobs/*"], "search": True}, "small": {"tools": ["jobs/quick"]}},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "tasks.md").read_text(), re.DOTALL)[0]
    plugins = {"jobs": TASK_PLUGIN, "hasty": TASK_PLUGIN, "reports": example}
    with Server(tmp_path_factory.mktemp("tasks"), plugins, CONFIG) as running:
        yield running


@pytest.fixture
def client(server):
    return task_client(server)


def caller(server, *scopes, **terms):
    return task_client(server, new_key(server, "token", *scopes, **terms).secret)


def at_tool_set(server, name):
    return Client(server.http, f"{server.url}/{name}", "stateless", TOKEN, WITH_TASKS)


def test_a_task_shows_its_progress_and_is_logged_once_at_its_end(server, client, tmp_path):
    since = len(server.log)
    task_id = start_job(client, gate := tmp_path / "logged")
    gate.touch()
    task = until_ended(client, task_id)
    assert text_of(task).isdecimal()
    assert "statusMessage" not in task
    assert task["ttlMs"] >= 86_400_000
    client.text("quick")
    server.wait_for_log("call", since=since, item="quick")
    assert [each["outcome"] for each in server.log[since:] if each.get("item") == "job"] == ["ok"]


def test_the_documented_example_is_a_task(client):
    assert text_of(until_ended(client, start(client, "build_report", pages=2))) == "Built 2 pages"


def test_the_official_client_drives_a_task_through_its_questions(server):
    command = [node(), NODE_PROJECT / "tasks.mjs", server.url, TOKEN, "interview"]
    seen = json.loads(subprocess.check_output(command, timeout=2 * WAIT_SECONDS))
    assert seen["result"]["content"][0]["text"] == "answer 1 and answer 2"
    assert seen["questions"] == ["Question 1?", "Question 2?"]
    assert (seen["methods"].count("tools/call"), seen["methods"].count("tasks/update")) == (1, 2)


def test_a_late_answer_is_not_taken_for_the_next_question(client):
    task_id = start(client, "interview")
    (first,) = until_task(client, task_id, status="input_required")["inputRequests"]
    answer(client, task_id, first, "one")
    (second,) = until_task(client, task_id, status="input_required")["inputRequests"]
    answer(client, task_id, first, "again")
    huge = {"taskId": task_id, "inputResponses": {second: {"text": "x" * MAX_ROUND_BYTES}}}
    assert f"{MAX_ROUND_BYTES} bytes" in reply_of(client.post("tasks/update", huge))["error"]["message"]
    answer(client, task_id, second, "two")
    assert text_of(until_ended(client, task_id)) == "one and two"


def test_declared_questions_come_before_the_task(client):
    asking = client.result("tools/call", {"name": "greet"})
    again = {"name": "greet", "inputResponses": {"name": {"action": "accept", "content": {"value": "Ada"}}}}
    forged = reply_of(client.post("tools/call", again | {"requestState": "AAAA"}))
    assert "requestState was not issued" in forged["error"]["message"]
    created = client.result("tools/call", again | {"requestState": asking["requestState"]})
    assert text_of(until_ended(client, created["taskId"])) == "Hello, Ada"


def test_cancelling_stops_the_handler_for_good(server, client, tmp_path):
    task_id = start_job(client, tmp_path / "cancelled")
    cancel(client, task_id)
    ended = get(client, task_id)
    assert (ended["status"], ended["statusMessage"]) == ("cancelled", "Cancelled by its caller")
    server.wait_for_log("plugin_output", line="stopped cancelled")
    server.wait_for_log("call", item="job", outcome="cancelled")
    assert get(client, task_id)["lastUpdatedAt"] == ended["lastUpdatedAt"]


def test_access_arguments_and_the_tools_limit_are_checked_before_there_is_a_task(server, client):
    assert "Invalid arguments" in refusal_of(client, "text", size="many")
    stranger = caller(server, "hasty")
    assert stranger.call("text").status_code == 403
    stranger.capabilities = {}
    assert stranger.call("only_as_task").status_code == 403
    start(client, "rare")
    assert "1 calls a minute" in refusal_of(client, "rare")


def test_a_tools_error_completes_the_task_and_a_failure_is_masked(server, client):
    refused = until_ended(client, start(client, "refuse"))
    assert (text_of(refused), refused["result"]["isError"]) == ("Not today.", True)
    failed = until_ended(client, start(client, "broken"))
    assert failed["status"] == "failed"
    assert "the real cause" not in json.dumps(failed)
    incident = server.wait_for_log("incident", incident=failed["error"]["data"]["incident"])
    assert "the real cause" in incident["exception"]
    assert until_ended(client, start(client, "overdue"))["error"]["message"].startswith("The call timed out")


def test_a_task_fails_with_its_process_and_does_not_run_again(server, client):
    task = until_ended(client, start(client, "crash"))
    assert task["status"] == "failed"
    assert task["statusMessage"].startswith("The plugin's process ended")
    until(lambda: not client.call("quick").json()["result"].get("isError"))
    assert sum(each.get("line") == "crashing" for each in server.log_so_far()) == 1


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("tool", ["hasty_nap", "hasty_unmarked_nap"])
def test_a_client_without_the_extension_gets_a_long_call(server, dialect, tool):
    assert server.client(dialect).text(tool, seconds=0.4) == "rested"


def test_a_tool_that_must_be_a_task_says_what_the_client_lacks(server):
    assert "io.modelcontextprotocol/tasks" in refusal_of(server.client("session"), "only_as_task")
    listening = reply_of(server.client("stateless").post("subscriptions/listen", {"notifications": {"taskIds": ["a"]}}))
    assert listening["error"]["code"] == -32021


def test_the_operator_names_the_tasks_of_any_plugin(server, client):
    assert text_of(until_ended(client, start(client, "export_all"))) == "exported"
    assert client.text("other") == "exported"
    server.wait_for_log("plugin_warning", plugin="hasty", message="tasks: no tool is called typo")


def test_a_long_result_comes_back_whole(client):
    task = until_ended(client, start(client, "text", size=700_001))
    assert text_of(task) == "é" * 700_001


def test_a_task_is_made_through_search_and_is_unknown_in_a_set_without_its_tool(server):
    searching = at_tool_set(server, "found")
    task_id = start(searching, "call_tool", name="text", arguments={"size": 2})
    assert text_of(until_ended(searching, task_id)) == "éé"
    assert "Unknown task" in at_tool_set(server, "small").post("tasks/get", {"taskId": task_id}).text


@pytest.mark.parametrize("method", ["tasks/get", "tasks/update", "tasks/cancel"])
def test_another_caller_gets_what_an_unknown_id_gets(server, client, method):
    owner = caller(server, "jobs", name="ann")
    task_id = start(owner, "interview")
    (key,) = until_task(owner, task_id, status="input_required")["inputRequests"]

    def attempt(who, identifier):
        response = who.post(method, {"taskId": identifier, "inputResponses": {key: {"action": "decline"}}}, id=1)
        return response.status_code, response.text.replace(identifier, "ID")

    for other in (client, caller(server, "*", name="ann"), caller(server, "hasty"), task_client(server, None)):
        assert attempt(other, task_id) == attempt(other, "0" * 32) == attempt(other, "../x%y")
        assert '"error"' in attempt(other, task_id)[1]
    assert list(get(owner, task_id)["inputRequests"]) == [key]
    cancel(owner, task_id)


def test_polls_do_not_count_against_the_limit_on_requests(server):
    limited = caller(server, "jobs", requests_per_minute=2)
    task_id = start(limited, "interview")
    tasks = [get(limited, task_id) for _ in range(70)]
    assert limited.text("quick") == "quick"
    assert 32 * 60_000 / tasks[-1]["pollIntervalMs"] < 80  # All the tasks that it may run fit in its 80 polls.
    cancel(limited, task_id)


def test_tasks_leave_threads_for_other_callers(server, client):
    """Three callers have more tasks than the plugin has threads."""
    callers = [caller(server, "jobs") for _ in range(3)]
    with ThreadPoolExecutor() as threads:
        held = list(threads.map(lambda each: [start(each, "threaded_job") for _ in range(32)], callers))
    assert "too many tasks running" in refusal_of(callers[0], "threaded_job")
    assert callers[0].text("quick") == "quick"
    assert text_of(until_ended(client, start(client, "text"))) == "é"
    pairs = [(each, task_id) for each, ids in zip(callers, held, strict=True) for task_id in ids]
    message = "Waiting for other tasks to end"
    waiting = until(lambda: next((each for each in pairs if get(*each).get("statusMessage") == message), None))
    for each in pairs:
        if each is not waiting:
            cancel(*each)
    until_task(*waiting, statusMessage="1")
    cancel(*waiting)


def test_a_task_runs_over_stdio(tmp_path):
    host = Server(tmp_path, {"jobs": TASK_PLUGIN})
    framing = Client(None, "", "stateless", None, WITH_TASKS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*MCPHOST, "stdio"], env=host.env, text=True, **pipes) as process:

        class Piped:
            def result(self, method, params):
                print(json.dumps(framing.prepare(method, params)["json"]), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())["result"]

        assert text_of(until_ended(Piped(), start(Piped(), "only_as_task"))) == "done"
    assert process.returncode == 0


def test_an_operator_lists_and_cancels_tasks_and_the_trail_says_who(server, tmp_path):
    owner = caller(server, "jobs", name="listed")
    running, finished = start_job(owner, tmp_path / "listed"), start(owner, "text")
    until_ended(owner, finished)
    listed = server.cli_json("tasks", "list", "--caller", "listed")
    assert [(each["id"], each["status"], each["message"]) for each in listed] == [
        (running, "working", "Copying (1 of 4)"),
        (finished, "completed", None),
    ]
    table = server.cli("tasks", "list", "--status", "working").stdout
    assert (running in table, finished in table) == (True, False)

    assert server.cli_json("tasks", "cancel", running)["status"] == "cancelled"
    server.wait_for_log("plugin_output", line="stopped listed")
    assert get(owner, running)["statusMessage"] == "Cancelled by an operator"
    assert "has already completed" in server.cli("tasks", "cancel", finished, check=False).stderr
    assert "there is no task nonsense" in server.cli("tasks", "cancel", "nonsense", check=False).stderr

    assert audited(server, finished, 2) == {("task.started", "ok"), ("call", "ok")}
    assert audited(server, running, 3) == {("task.started", "ok"), ("task.cancelled", "ok"), ("call", "cancelled")}
