"""A client that has the tasks extension."""

import asyncio
from pathlib import Path

from mcphost.operations.audit import SearchAudit
from tests.support.operating import until
from tests.support.server import TOKEN

WITH_TASKS = {"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
ENDED = ("completed", "failed", "cancelled")
TASK_PLUGIN = Path(__file__).with_name("task_plugin.py")


def task_client(server, token=TOKEN):
    return server.client("stateless", token, capabilities=WITH_TASKS)


def start(client, tool, /, **arguments):
    """The id of the task that the call must become."""
    result = client.result("tools/call", {"name": tool, "arguments": arguments})
    assert result["resultType"] == "task", result
    return result["taskId"]


def get(client, task_id):
    return client.result("tasks/get", {"taskId": task_id})


def until_task(client, task_id, **fields):
    """The task, once it has these fields. It must not end without them."""

    def look():
        task = get(client, task_id)
        has_them = fields.items() <= task.items()
        assert has_them or task["status"] not in ENDED, task
        return has_them and task

    return until(look)


def until_ended(client, task_id):
    return until(lambda: (task := get(client, task_id))["status"] in ENDED and task)


def text_of(task):
    assert task["status"] == "completed", task
    return task["result"]["content"][0]["text"]


def cancel(client, task_id):
    return client.result("tasks/cancel", {"taskId": task_id})


def answer(client, task_id, key, value):
    responses = {key: {"action": "accept", "content": {"value": value}}}
    return client.result("tasks/update", {"taskId": task_id, "inputResponses": responses})


def refusal_of(client, tool, /, **arguments):
    """The text of a call that must be refused at once."""
    result = client.result("tools/call", {"name": tool, "arguments": arguments})
    assert result.get("isError"), result
    return result["content"][0]["text"]


def start_job(client, gate):
    """A `job` of TASK_PLUGIN, named after the file that ends it, once it is at work."""
    task_id = start(client, "job", until=str(gate), name=gate.name)
    until_task(client, task_id, statusMessage="Copying (1 of 4)")
    return task_id


def audited(server, task_id, count):
    """The action and outcome of a task's records in the audit trail, once there are `count`."""

    def look():
        records = [each for each in asyncio.run(SearchAudit().ask(server.state))[0].records if each.task_id == task_id]
        return len(records) == count and {(each.action, each.outcome) for each in records}

    return until(look)
