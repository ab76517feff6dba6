"""Published Python servers, installed from their registry at the pinned versions, and run with no network."""

from pathlib import Path

import pytest

from tests.published.servers import SERVERS
from tests.support.programs import ENVIRONMENTS


@pytest.mark.parametrize("name", ["time", "git", "calculator", "sqlite", "excel"])
def test_a_published_server_installs_and_answers(idle, tmp_path, name):
    (folder := tmp_path / "files").mkdir()
    published = SERVERS[name](folder)
    script, *arguments = published.command
    package = Path(script).name
    pins = ENVIRONMENTS / f"{Path(script).parents[1].name}.txt"
    idle.env["UV_CONSTRAINT"] = str(pins)
    pinned = pins.read_text().splitlines()
    spec, sdk = (next(line for line in pinned if line.startswith(f"{each}==")) for each in (package, "mcp"))
    table = {"args": arguments, "write": [str(folder)], "network": False, "start_seconds": 60}
    idle.configure(config={"plugins": {package: table}})
    assert f"Installed {spec.replace('==', ' ')} " in idle.cli("plugins", "install", spec, "--with", sdk).stdout
    with idle:
        results = [idle.client("stateless").result(*request) for request in published.succeeding]
    assert results and not any(result.get("isError") for result in results)
