"""The official Python and TypeScript clients, of both generations, over HTTP and stdio."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import NODE_PROJECT, node, python_with
from tests.support.server import MCPHOST, STATELESS, TOKEN
from tests.support.specimen import shared_server

server = shared_server()


def program(language, mode):
    if language == "typescript":
        return [node(), NODE_PROJECT / "client.mjs"]
    return [python_with("mcp1") if mode == "1.x" else sys.executable, Path(__file__).with_name("python_client.py")]


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize("mode", ["modern", "legacy", "1.x"])
@pytest.mark.parametrize("language", ["python", "typescript"])
def test_a_client_lists_calls_reads_sees_progress_answers_and_outlives_errors(server, language, mode, transport):
    target = [server.url, TOKEN] if transport == "http" else [*MCPHOST, "stdio"]
    done = subprocess.run([*program(language, mode), mode, *target], env=server.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    seen, is_modern = json.loads(done.stdout), mode == "modern"

    def text(name):
        return seen[name]["content"][0]["text"]

    assert seen["revision"] == (STATELESS if is_modern else "2025-11-25")
    assert [tool["name"] for tool in seen["tools"]["tools"]] == server.client().tool_names()
    assert "resource://users" in [resource["uri"] for resource in seen["resources"]["resources"]]
    assert text("add") == "3"
    assert seen["squares"]["structuredContent"] == ([1, 4] if is_modern else {"result": [1, 4]})
    kinds = [block["type"] for block in seen["media"]["content"]]
    assert kinds == ["text", "image", "audio", "resource", "resource_link"]
    assert seen["routed"]["structuredContent"] == {"region": "Zürich", "shard": {"number": 7}}
    assert seen["users"]["contents"][0]["text"] == "Ada"
    assert seen["invite"]["messages"][0]["content"]["text"] == "A warm invitation to Oslo"
    assert seen["progress"] == {"progress": 0, "message": text("hold")}
    assert text("survey") == "Ada, a poem, file:///home"

    if is_modern:
        assert seen["incapable"] == {"code": -32021}
    else:
        assert seen["incapable"]["isError"] and "elicitation" in text("incapable")
    assert seen["unknown"] == {"code": -32602}
    assert seen["leak"]["isError"] and text("leak").startswith("Internal error")
    assert text("afterwards") == "3"
