"""One host in front of a server of each library and transport. Each plugin's tools have its name as their prefix."""

import asyncio
import contextlib
import subprocess
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from tests.support.operating import until
from tests.support.ports import free_port, is_listening
from tests.support.programs import NODE_PACKAGES, node, python_with
from tests.support.server import DIALECTS, TOKEN, Server, events

HERE = Path(__file__).parent
PYTHON_SERVERS = {
    "sdk1": ("mcp1", "sdk1", "mcp"),
    "sdk1sse": ("mcp1", "sdk1", "sse"),
    "sdk2": ("peers", "sdk2", "mcp"),
    "fastmcp": ("peers", "fastmcp", "mcp"),
}
NODE_SERVERS = {"node": ("streamableHttp", "mcp"), "nodesse": ("sse", "sse")}
SECOND_HOST = '''
@plugin.tool
async def echo(message: str) -> str:
    """Say it back."""
    return f"Echo: {message}"
'''


class Program:
    def __init__(self, name):
        self.port = free_port()
        if name in PYTHON_SERVERS:
            environment, library, path = PYTHON_SERVERS[name]
            self.command = [python_with(environment), HERE / "python_server.py", library, path, str(self.port)]
        else:
            mode, path = NODE_SERVERS[name]
            script = NODE_PACKAGES / "server-everything" / "dist" / "index.js"
            self.command = [node(), "--require", HERE / "loopback_only.cjs", script, mode]
        self.url = f"http://127.0.0.1:{self.port}/{path}"
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, env={"PORT": str(self.port)}, stdout=subprocess.DEVNULL)

    def is_listening(self):
        return is_listening(self.port)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        programs = {}
        for name in (*PYTHON_SERVERS, *NODE_SERVERS):
            programs[name] = Program(name)
            stack.callback(programs[name].kill)
        second = Server(tmp_path_factory.mktemp("second"), {"inner": SECOND_HOST}, {"oauth": {"enabled": True}})
        issued = stack.enter_context(second).cli_json("clients", "create", "front")
        until(lambda: all(each.is_listening() for each in programs.values()))
        tables = {name: {"url": each.url} for name, each in programs.items()}
        tables["mcphost"] = {"url": second.url, "headers": {"Authorization": {"env": "SECOND"}, "Accept": "text/html"}}
        tables["oauth"] = {"url": second.url, "oauth": {key: issued[key] for key in ("client_id", "client_secret")}}
        tables = {name: table | {"prefix": f"{name}_", "start_seconds": 30} for name, table in tables.items()}
        front = Server(tmp_path_factory.mktemp("front"), config={"plugins": tables}, env={"SECOND": f"Bearer {TOKEN}"})
        front.programs, front.second = programs, second
        yield stack.enter_context(front)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", [*PYTHON_SERVERS, *NODE_SERVERS, "mcphost", "oauth"])
def test_a_call_is_answered(host, name, dialect):
    assert host.client(dialect).text(f"{name}_echo", message="Grüße\n世界") == "Echo: Grüße\n世界"


@pytest.mark.parametrize("name", PYTHON_SERVERS)
def test_a_tools_error_is_masked(host, name):
    reply = host.client("stateless").call(f"{name}_fail")
    assert "its reason is in the host's log" in reply.text
    assert "db.internal" not in reply.text


@pytest.mark.parametrize("name", PYTHON_SERVERS)
def test_progress_reaches_the_caller_and_its_leaving_cancels_the_call(host, name):
    client = host.client("stateless")
    with client.stream("tools/call", {"name": f"{name}_hold", "_meta": {"progressToken": "mine"}}) as stream:
        assert next(events(stream))["params"] == {"progressToken": "mine", "progress": 1, "total": 2}
    assert client.text(f"{name}_wait_until_cancelled") == "cancelled"


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("name", NODE_SERVERS)
def test_a_question_in_a_session_reaches_the_caller(host, name, mode):
    async def reply(context, params):
        return ElicitResult(action="accept", content={"name": "Zed"})

    async def call():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=30) as http,
            Client(streamable_http_client(host.url, http_client=http), mode=mode, elicitation_callback=reply) as client,
        ):
            return await client.call_tool(f"{name}_trigger-elicitation-request", {})

    assert "Zed" in str(asyncio.run(call()).content)


@pytest.mark.parametrize("name", ["sdk1", "sdk1sse", "node", "nodesse"])
def test_calls_fail_while_a_server_is_down_and_the_first_one_after_is_answered(host, name):
    client, program, since = host.client(), host.programs[name], len(host.log)
    program.kill()
    until(lambda: not program.is_listening())
    failed = client.call(f"{name}_echo", message="hello")
    assert failed.status_code == 500
    assert "127.0.0.1" not in failed.text
    host.wait_for_log("incident", since=since, plugin=name, exception=lambda text: "connect" in text)
    program.start()
    until(program.is_listening)
    assert client.text(f"{name}_echo", message="again") == "Echo: again"


def test_a_tool_that_a_second_host_gains_is_announced(host):
    client = host.client("stateless")
    with client.listen(toolsListChanged=True) as stream:
        notices = events(stream)
        next(notices)
        host.second.write_plugin("inner", SECOND_HOST + SECOND_HOST.replace("def echo", "def again"))
        host.second.reload()
        assert next(notices)["method"] == "notifications/tools/list_changed"
    until(lambda: {"mcphost_again", "oauth_again"} <= set(client.tool_names()))
    assert client.text("mcphost_again", message="new") == "Echo: new"
