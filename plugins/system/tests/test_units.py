"""A test cannot start systemd, so scripts on PATH answer in its formats and record how they were called."""

import json
from pathlib import Path

import pytest

from mcphost.testing import PluginFailed

UNITS = {"units": ["nginx", "-.mount"]}
STATUS = "MainPID=7\nMemoryCurrent=[not set]\nDescription=a=b\nLoadState=loaded\nActiveState=active\nSubState=running\n"


@pytest.fixture
def with_program(start_plugin, tmp_path, monkeypatch):
    def start(name, script, output=""):
        (tmp_path / "output").write_text(output)
        (tmp_path / name).write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >> "$HOME/arguments"\ncd {tmp_path}\n{script}\n')
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        return start_plugin("system", UNITS)

    return start


def arguments(system):
    return (system.data_dir / "arguments").read_text().splitlines()


def record(message, second=0):
    return json.dumps({"__REALTIME_TIMESTAMP": str(second * 10**6), "PRIORITY": "3", "MESSAGE": message}) + "\n"


def test_status_covers_the_exposed_units_and_names_stay_text(with_program):
    system = with_program("systemctl", "cat output", STATUS + "Environment=SECRET=hunter2\n")
    reply = system.call("get_unit_status")
    nginx, _ = reply.structured["units"]
    assert nginx.items() >= {"name": "nginx.service", "description": "a=b", "main_pid": 7, "memory_bytes": None}.items()
    assert arguments(system)[-2:] == ["--", "-.mount"] and "hunter2" not in reply.text


def test_other_units_options_and_patterns_start_no_program(with_program):
    system = with_program("journalctl", "cat output", record("hello"))
    for unit in ["ssh", "*", "nginx*", "--directory=/", "nginx.service ssh.service", "nginx.service\n", ""]:
        assert "Use one of: nginx.service, -.mount" in system.call("read_journal", {"unit": unit}).text
    assert not (system.data_dir / "arguments").exists()


def test_a_pattern_in_the_settings_is_refused(start_plugin):
    with pytest.raises(PluginFailed, match="units"):
        start_plugin("system", {"units": ["nginx*"]})


def test_the_journal_reads_oldest_first_in_each_of_its_encodings(with_program):
    newest_first = [record("x" * 2005, 3), record(["a", [98]], 2), record([27, 255], 1), record("plain\u2028text")]
    system = with_program("journalctl", "cat output", "".join(newest_first))
    entries = system.call("read_journal", {"unit": "nginx", "priority": "err", "minutes": 5}).structured["entries"]
    assert entries[0] == {"time": "1970-01-01T00:00:00Z", "priority": "err", "message": "plain\u2028text"}
    assert [entry["message"] for entry in entries[1:]] == ["\x1b\ufffd", "a\nb", "x" * 2000 + " [5 more characters]"]
    assert {"--unit=nginx.service", "--priority=err", "--since=-5min"} <= set(arguments(system))


def test_endless_output_is_cut(with_program):
    system = with_program("journalctl", 'exec yes "$(cat output)"', record("x" * 1000))
    journal = system.call("read_journal", {"unit": "nginx"}).structured
    assert journal["truncated"] and len(journal["entries"]) == 50


def test_a_quiet_unit_has_no_entries(with_program):
    system = with_program("journalctl", 'case "$*" in *--unit=*) ;; *) cat output ;; esac', record("of another unit"))
    assert system.call("read_journal", {"unit": "nginx"}).structured == {"entries": [], "truncated": False}


@pytest.mark.parametrize("script", ["true", "echo insufficient permissions >&2; exit 1"])
def test_an_unreadable_journal_is_an_error(with_program, script):
    reply = with_program("journalctl", script).call("read_journal", {"unit": "nginx"})
    assert reply.is_error and "systemd-journal" in reply.text


def test_the_real_systemctl_answers_or_its_absence_is_explained(start_plugin):
    reply = start_plugin("system", UNITS).call("get_unit_status", {"unit": "-.mount"})
    if Path("/run/systemd/system").is_dir():
        assert reply.structured["units"][0]["active_state"] == "active"
    else:
        assert reply.is_error and ("systemd is not running" in reply.text or "no systemd" in reply.text)
