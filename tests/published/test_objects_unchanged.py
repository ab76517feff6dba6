"""Published servers, installed from their registry at the pinned versions, and run as objects with no network."""

import json

from tests.support.programs import ENVIRONMENTS
from tests.support.server import reply_of

# For each package: its object, the environment that pins it, a request, and a part of the right answer.
OBJECTS = {
    "mcp-server-calculator": (
        "mcp_server_calculator.calculator:mcp",
        "objects1",
        "calculate",
        {"expression": "6*7"},
        "42",
    ),
    "mcp-shell-server": (
        "mcp_shell_server.server:app",
        "objects1",
        "shell_execute",
        {"command": ["expr", "6", "+", "36"], "directory": "/usr"},
        "42",
    ),
    "arxiv-mcp-server": ("arxiv_mcp_server.server:server", "objects1", "list_papers", {}, "total_papers"),
    "duckduckgo-mcp-server": (
        "duckduckgo_mcp_server.server:mcp",
        "objects2",
        "expand_link",
        {"token": "ref://0"},
        "ref://0",
    ),
    "calculator-mcp-server": ("main:mcp", "objects2", "multiply", {"a": 6, "b": 7}, "42"),
}
OWN_FILE = """
from fastmcp import FastMCP

mcp = FastMCP("own")
mcp.tool(name="own")(lambda: "from a file")

if __name__ == "__main__":
    mcp.run()
"""


def test_five_published_servers_answer_as_objects_and_lend_a_file_their_library(idle, tmp_path):
    common = {"network": False, "start_seconds": 60, "env": {"ALLOW_COMMANDS": "expr"}}
    tables = {package: {"object": reference, **common} for package, (reference, *_) in OBJECTS.items()}
    idle.configure(config={"plugins": tables})
    for package, (_, environment, *_) in OBJECTS.items():
        idle.env["UV_CONSTRAINT"] = str(ENVIRONMENTS / f"{environment}.txt")
        assert f"Installed {package} " in idle.cli("plugins", "install", package).stdout
    (file := tmp_path / "own.py").write_text(OWN_FILE)
    idle.configure(
        config={"plugins": tables | {"own": {"path": str(file), "plugin": "calculator-mcp-server", **common}}}
    )
    with idle:
        client = idle.client("stateless")
        for package, (_, _, tool, arguments, expected) in OBJECTS.items():
            result = reply_of(client.call(tool, **arguments))["result"]
            assert not result.get("isError") and expected in json.dumps(result["content"]), (package, result)
        assert client.text("own") == "from a file"
