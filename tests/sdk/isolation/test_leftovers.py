"""Nothing of a plugin outlives it or the host."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from tests.support.operating import until
from tests.support.server import MCPHOST, Server
from tests.support.supervision import FAULTY, containing, hold, is_gone, release

BREEDING = (
    FAULTY
    + """
import subprocess, tempfile

@plugin.tool
def breed() -> str:
    child = subprocess.Popen(["sleep", "300"])
    daemon = subprocess.check_output(
        "trap '' TERM HUP; sleep 300 > /dev/null 2>&1 & echo $!", shell=True, start_new_session=True
    )
    os.mkdir(locked := os.path.join(tempfile.gettempdir(), "locked"))
    open(os.path.join(locked, "file"), "w").close()
    os.chmod(locked, 0)
    return str([os.getppid(), os.getpid(), child.pid, int(daemon)])
"""
)


def breed(server):
    """The keeper, the plugin, its child and a daemon."""
    family = json.loads(server.client().text("breed"))
    assert not any(map(is_gone, family))
    return family


def temp_folders(server):
    return set((server.state / "tmp").iterdir())


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("sandbox", [True, False])
def test_nothing_outlives_the_host(serve, how, sandbox):
    server = serve({"faulty": BREEDING}, {"plugins": {"faulty": {"sandbox": sandbox}}})
    family = breed(server) + [child.pid for child in psutil.Process(server.process.pid).children()]
    assert server.client().call("block_loop").status_code == 500
    server.stop(how)
    until(lambda: all(map(is_gone, family)) and not temp_folders(server))  # A replacement may have one too.


def test_nothing_outlives_a_host_that_is_killed_while_a_plugin_loads(tmp_path):
    source = "import os, time\nopen(os.path.expanduser('~/pid'), 'w').write(str(os.getpid()))\ntime.sleep(300)"
    server = Server(tmp_path, {"slow": source})
    note = server.state / "data/slow/pid"
    with subprocess.Popen([*MCPHOST, "serve"], env=server.env) as host:
        try:
            pid = until(lambda: note.exists() and note.read_text())
        finally:
            host.kill()
    until(lambda: is_gone(pid) and not temp_folders(server))


def test_a_crash_takes_the_children_and_the_temp_folder_with_it(serve):
    server = serve({"faulty": BREEDING})
    family, before = breed(server), temp_folders(server)
    server.client().call("exit")
    assert all(map(is_gone, family[1:]))
    assert not before & temp_folders(server)


def test_a_killed_keeper_takes_its_plugin_along_and_its_folder_is_removed_later(serve):
    server = serve({"faulty": BREEDING, "bystander": ""})
    keeper, plugin, child, daemon = breed(server)
    before = temp_folders(server)
    abandoned = next(folder for folder in before if list(folder.glob("*/locked")))
    next(abandoned.glob("*/locked")).chmod(0o700)
    for folder in before:
        os.utime(folder, (0, 0))
    os.kill(daemon, signal.SIGKILL)  # only a service manager could find it now
    os.kill(keeper, signal.SIGKILL)
    server.wait_for_log("incident", exception=containing("lost its keeper"))
    until(lambda: is_gone(plugin) and is_gone(child))
    assert server.client().call("pid").status_code == 200
    until(lambda: before & temp_folders(server) == before - {abandoned})


def test_calls_in_flight_at_sigterm_finish_before_the_lifespan_ends(serve):
    server = serve({"faulty": FAULTY + "@plugin.lifespan\ndef life():\n    yield\n    print('cleaned up')"})
    held = hold(server, "last")
    server.process.send_signal(signal.SIGTERM)
    server.wait_for_log("draining")
    release(server, "faulty", "last")
    assert held.result().status_code == 200
    server.wait_for_log("plugin_output", line="cleaned up")
    assert server.process.wait() == 0


def test_a_call_that_outlasts_the_drain_does_not_hold_up_the_exit(serve):
    server = serve({"faulty": BREEDING}, {"server": {"drain_seconds": 0.2}})
    family = breed(server)
    hold(server, "forever")
    assert server.stop() == 0
    until(lambda: all(map(is_gone, family)))
