"""A client that has the tasks extension."""

from tests.support.operating import until
from tests.support.server import TOKEN

WITH_TASKS = {"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
ENDED = ("completed", "failed", "cancelled")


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
