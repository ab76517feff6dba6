"""The example of docs/existing-servers.md, with the real `uvx` and `npx`. They download from their registries."""

import os
import re
import shlex
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.ecosystem import listed
from tests.support.packages import tool_returning
from tests.support.programs import ROOT, node
from tests.support.server import TOKEN, Server

PAGE = (ROOT / "docs" / "existing-servers.md").read_text()
PROXY = {name: {"env": name} for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY") if name in os.environ}


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def documented(command):
    return shlex.split(re.search(rf"^mcphost ({command}[^>\n]*)", PAGE, re.MULTILINE)[1])


@pytest.fixture
def host(tmp_path):
    path = os.pathsep.join([*(str(Path(each).parent) for each in (node(), find_uv_bin())), os.environ["PATH"]])
    return Server(tmp_path / "host", env={"PATH": path, "WIKI_AUTHORIZATION": f"Bearer {TOKEN}"})


@pytest.mark.timeout(300)
def test_a_clients_file_becomes_an_endpoint_that_then_needs_no_network(host, serve):
    (host.folder / "mcp.json").write_text(block("json"))
    done = host.cli(*documented("plugins import"), cwd=host.folder)
    assert (done.stdout, done.stderr) == ("\n" + block("toml"), block("text"))

    tables = tomllib.loads(done.stdout)["plugins"]
    tables["wiki"]["url"] = serve({"pages": tool_returning("front_page", "'Welcome'")}).url

    def configure(**changes):
        host.configure(config={"plugins": tables | {name: tables[name] | changes for name in ("time", "memory")}})

    configure(network=False)
    for name, report in listed(host).items():
        assert (f"run `mcphost plugins check {name}`" in str(report["error"])) == (name in ("time", "memory")), report
    configure(env=PROXY)
    for name in ("time", "memory"):
        host.cli("plugins", "check", name)

    configure(network=False)
    token = host.cli_json(*documented("tokens create"))["token"]
    with host:
        client = host.client(token=token)
        assert "21:00" in client.text("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
        assert '"entities"' in client.text("read_graph")
        assert client.text("front_page") == "Welcome"
