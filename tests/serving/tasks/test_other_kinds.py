"""An operator makes tasks of the tools of a remote server, a REST API and a server object."""

import json

import pytest

from tests.support.server import TOKEN, Server
from tests.support.tasks import TASK_PLUGIN, cancel, start, start_job, task_client, text_of, until_ended, until_task

OBJECT = """
import asyncio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("object")

@server.tool()
async def count(ctx: Context, forever: bool = False) -> str:
    await ctx.report_progress(1, 2)
    if forever:
        await asyncio.Event().wait()
    return "counted"
"""
API = {
    "openapi": "3.0.3",
    "info": {"title": "health", "version": "1"},
    "paths": {"/healthz": {"get": {"operationId": "health", "responses": {"200": {"description": "Alive"}}}}},
}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("front")
    (folder / "api.json").write_text(json.dumps(API))
    (folder / "object.py").write_text(OBJECT)
    with Server(tmp_path_factory.mktemp("behind"), {"jobs": TASK_PLUGIN}) as behind:
        plugins = {
            "remote": {"url": behind.url, "headers": {"Authorization": f"Bearer {TOKEN}"}, "tasks": ["job"]},
            "api": {"openapi": "api.json", "url": behind.origin, "tasks": ["health"]},
            "object": {"path": "object.py", "tasks": ["*"], "start_seconds": 120},
        }
        with Server(folder, {}, {"plugins": plugins}) as front:
            yield front, behind


def test_a_remote_tool_reports_progress_ends_and_is_cancelled(servers, tmp_path):
    front, behind = servers
    client = task_client(front)
    finishing = start_job(client, gate := tmp_path / "finishing")
    cancel(client, start_job(client, tmp_path / "remote"))
    behind.wait_for_log("plugin_output", line="stopped remote")
    gate.touch()
    assert text_of(until_ended(client, finishing)).isdecimal()


def test_a_rest_operation_is_a_task(servers):
    client = task_client(servers[0])
    assert json.loads(text_of(until_ended(client, start(client, "health")))) == {"status": "ok"}


def test_a_server_objects_tool_is_a_task(servers):
    client = task_client(servers[0])
    assert text_of(until_ended(client, start(client, "count"))) == "counted"
    until_task(client, task_id := start(client, "count", forever=True), statusMessage="1 of 2")
    cancel(client, task_id)
