import json
import subprocess
import sys

import pytest

from tests.support.server import HEADER

SOURCE = """
@plugin.lifespan
def factor(setup):
    yield setup.settings.get("factor", 2)

@plugin.tool
def times(number: int, ctx: Context) -> int:
    product = number * ctx.lifespan
    breakpoint()
    return product
"""


def debug(tmp_path, *arguments, typed=""):
    (file := tmp_path / "sums.py").write_text(HEADER + SOURCE)
    command = [sys.executable, "-m", "mcphost.sdk.debug", file, *arguments]
    return subprocess.run(command, input=typed, capture_output=True, text=True)


def test_a_breakpoint_stops_a_call_that_is_run_for_debugging(tmp_path):
    done = debug(tmp_path, "times", '{"number": 7}', "--settings", '{"factor": 3}', typed="p product + 100\nc\n")
    assert "(Pdb) 121\n" in done.stdout
    assert json.loads(done.stdout.rpartition("(Pdb) ")[2])["content"] == [{"type": "text", "text": "21"}]


@pytest.mark.parametrize(("tool", "cause"), [("time", "there are times"), ("times", "number: Field required")])
def test_a_call_that_cannot_be_made_says_why(tmp_path, tool, cause):
    done = debug(tmp_path, tool)
    assert done.returncode == 2
    assert cause in done.stderr


def test_under_the_host_a_breakpoint_is_skipped_and_the_log_says_how_to_stop_there(start_source):
    client = start_source(SOURCE)
    assert client.call("times", {"number": 7}).text == "14"
    client.close()
    [line] = [record["line"] for record in client.log if record["event"] == "plugin_output"]
    assert "subject.py:11" in line
    assert "python -m mcphost.sdk.debug" in line
