import os
import shutil
import subprocess
import sys

import pytest

from mcphost.testing import PluginClient


@pytest.fixture(scope="module")
def system():
    with PluginClient("system") as client:
        yield client


def test_cpu_memory_and_disks_are_this_machines(system):
    cpu = system.call("get_cpu").structured
    assert len(cpu["percent_each"]) == os.cpu_count() and 0 <= cpu["percent"] <= 100
    memory = system.call("get_memory").structured
    assert memory["available_bytes"] < memory["total_bytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    disks = {disk["mount_point"]: disk for disk in system.call("list_disks").structured["disks"]}
    assert disks["/"]["total_bytes"] == shutil.disk_usage("/").total


def test_processes_are_ordered_and_limited(system):
    result = system.call("list_processes", {"order": "memory", "limit": 2}).structured
    first, second = result["processes"]
    assert first["memory_bytes"] >= second["memory_bytes"] and result["matching"] > 2


def test_a_process_shows_no_command_line_or_environment_even_in_its_title(system, tmp_path):
    program = tmp_path / "fifteen-letters"
    program.symlink_to(sys.executable)
    command = [f"{program.name} --password=hunter2", "-c", "print(flush=True); input()", "hunter2"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"SECRET": "hunter2", "PYTHONHOME": sys.base_prefix}
    with subprocess.Popen(command, executable=program, env=environment, **pipes) as child:
        child.stdout.readline()
        reply = system.call("list_processes", {"name": "FIFTEEN"})
        child.communicate(b"\n")
    assert (child.pid, program.name) in [(each["pid"], each["name"]) for each in reply.structured["processes"]]
    assert "hunter2" not in reply.text


def test_no_unit_is_exposed_by_default(system):
    reply = system.call("read_journal", {"unit": "ssh"})
    assert reply.is_error and "[plugins.system.settings]" in reply.text
