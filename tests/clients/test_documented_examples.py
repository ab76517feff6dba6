"""The programs in docs/clients.md run as printed, but for the port."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import NODE_PROJECT, ROOT, node, require
from tests.support.specimen import shared_server

server = shared_server(plugins={"directory": "plugin.tool(lambda name: f'Created user: {name}', name='create_user')"})
RUNNERS = {
    "sh": lambda: require(shutil.which("curl"), "curl") and ["sh", "-c"],
    "python": lambda: [sys.executable, "-c"],
    "js": lambda: [node(), "--input-type=module", "--eval"],
}


@pytest.mark.parametrize("language", RUNNERS)
def test_the_example_calls_a_tool(server, language):
    (example,) = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "clients.md").read_text(), re.DOTALL)
    command = [*RUNNERS[language](), example.replace("http://127.0.0.1:9292", server.origin)]
    done = subprocess.run(command, env=server.env, cwd=NODE_PROJECT, capture_output=True, text=True)
    assert done.returncode == 0 and "Created user: " in done.stdout, done.stderr
