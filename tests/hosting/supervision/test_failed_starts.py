"""A plugin that cannot start is reported with its cause, and the others run."""

import pytest

from tests.support.operating import until
from tests.support.server import Server
from tests.support.supervision import HEALTHY

BROKEN = {
    "missing": ("import no_such_library", "No module named 'no_such_library'"),
    "syntax": ("def broken(:", "SyntaxError"),
    "hangs": ("import time\ntime.sleep(600)", "timed out after 5 s while loading (see start_seconds)"),
    "quits": ("raise SystemExit('no licence')", "SystemExit: no licence"),
    "dies": ("import os\nprint('bad build')\nos._exit(7)", "exited with status 7 while loading: bad build"),
    "refuses": ("@plugin.lifespan\ndef life():\n    raise OSError('no database')\n    yield", "OSError: no database"),
    "stalls": ("import time\n@plugin.lifespan\ndef life():\n    time.sleep(600)\n    yield", "5 s while starting"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plugins = {name: source for name, (source, _) in BROKEN.items()} | {"healthy": HEALTHY}
    config = {"plugins": {name: {"start_seconds": 5} for name in ("hangs", "stalls")}}
    with Server(tmp_path_factory.mktemp("starts"), plugins, config) as running:
        yield running


@pytest.mark.parametrize("name", BROKEN)
def test_the_cause_is_logged(server, name):
    assert BROKEN[name][1] in server.wait_for_log("incident", plugin=name, stage="load")["exception"]


def test_the_others_run(server):
    assert server.client().tool_names() == ["echo"]
    assert server.client().text("echo", text="here") == "here"


def test_a_plugin_is_tried_again_until_what_it_needs_is_there(serve):
    source = """
        @plugin.lifespan
        def life(setup):
            with open(setup.data_dir / "tries", "a") as tries:
                tries.write(".")
            (setup.data_dir / "database").read_text()
            yield

        @plugin.tool
        def late() -> str:
            return "up"
    """
    server = serve({"patient": source})
    data = server.state / "data/patient"
    until(lambda: len((data / "tries").read_text()) >= 2)
    (data / "database").touch()
    server.wait_for_log("plugin_started", plugin="patient")
    assert server.client().text("late") == "up"
    assert sum(record["event"] == "incident" for record in server.log) == 1
