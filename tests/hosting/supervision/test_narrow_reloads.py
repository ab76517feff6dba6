"""A change restarts only the plugins that it concerns, and a refused reload changes nothing."""

import contextlib
import os

import pytest
import uvloop

from mcphost.config import load_config
from mcphost.host import Host
from mcphost.hosting.process.sandbox_plan import landlock_version
from mcphost.logs import Log
from mcphost.store import StoreError
from tests.support.packages import tool_returning, write_wheel
from tests.support.server import Server


def source(name):
    return f"import os\n{tool_returning(name, 'str(os.getpid())')}"


def plugins(*names):
    return {name: source(name) for name in names}


def pids(server):
    client = server.client()
    return {name: client.text(name) for name in client.tool_names()}


def touched_by(server, *command):
    """The plugins that the command started, stopped or restarted, and what it printed."""
    before, output = pids(server), server.cli(*command).stdout
    return {name for name, _ in before.items() ^ pids(server).items()}, output


def test_a_reload_by_name_takes_up_the_hosts_settings_and_leaves_other_plugins_alone(serve):
    server = serve(plugins("a", "b", "gone"), env={"SECOND": "second-token-0123456789"})
    config = {"auth": {"token_env": ["MCP_TOKEN", "SECOND"]}, "plugins": {"b": {"timeout_seconds": 5}}}
    server.configure(plugins("a", "b", "new"), config)
    second = server.client(token="second-token-0123456789")

    refused = server.cli("reload", "a", "typo", check=False)
    assert refused.returncode != 0
    assert "no plugin is called typo" in refused.stderr
    assert second.call("a").status_code == 401

    touched, output = touched_by(server, "reload", "a")
    assert touched == {"a"}
    assert output.splitlines() == [
        "Reloaded a, with warnings:",
        *(f"{name}: its changes wait for `mcphost reload --changed`" for name in ("b", "gone", "new")),
    ]
    assert second.call("gone").status_code == 200
    assert touched_by(server, "reload", "gone", "new")[0] == {"gone", "new"}
    assert touched_by(server, "reload", "--changed") == ({"b"}, "Reloaded b.\n")


def test_a_reload_of_what_changed_sees_tables_files_secrets_and_what_must_be_hidden(serve, tmp_path):
    (secret := tmp_path / "secret").write_text("first-secret")
    tables = {"secret": {"settings": {"key": {"file": str(secret)}}}, "open": {"sandbox": False}}
    keyed = {"secret": source("secret") + "plugin.settings_type = {'type': 'object'}"}
    server = serve(plugins("edited", "gone", "same", "open") | keyed, {"plugins": tables})
    assert touched_by(server, "reload", "--changed") == (set(), "Reloaded the host's settings alone.\n")

    sources = plugins("new", "same", "open") | keyed | {"edited": source("edited") + "# more"}
    server.configure(sources, {"plugins": tables})
    secret.write_text("second-secret")
    assert touched_by(server, "reload", "--changed")[0] == {"edited", "gone", "new", "secret"}

    (another := tmp_path / "another").write_text("third-secret")
    tables["secret"]["settings"]["another"] = {"file": str(another)}
    server.configure(sources, {"plugins": tables})
    sandboxed = {"edited", "new", "same"} if landlock_version() else set()
    assert touched_by(server, "reload", "secret")[0] == {"secret", *sandboxed}

    del tables["secret"]["settings"]["another"]
    server.configure(sources, {"plugins": tables})
    assert touched_by(server, "reload", "secret")[0] == {"secret"}
    assert touched_by(server, "reload", "--changed")[0] == sandboxed


def test_installing_upgrading_pinning_and_uninstalling_leave_other_plugins_running(serve, tmp_path):
    server = serve(plugins("other", "pinned"))
    wheel = write_wheel(tmp_path, "acme-demo", "1", source("demo"), plugins=["demo"])
    assert touched_by(server, "plugins", "install", str(wheel))[0] == {"demo"}
    assert touched_by(server, "plugins", "upgrade", "demo")[0] == {"demo"}
    server.write_plugin("pinned", source("pinned") + tool_returning("added", "'1'"))
    assert touched_by(server, "plugins", "pin")[0] == {"pinned", "added"}
    assert touched_by(server, "plugins", "uninstall", "demo")[0] == {"demo"}


@pytest.mark.parametrize("failing", ["holders", "has_credentials"])
def test_a_reload_that_the_store_fails_changes_nothing(tmp_path, monkeypatch, failing):
    monkeypatch.setenv("MCP_TOKEN", "first-token-0123456789")
    monkeypatch.setenv("SECOND", "second-token-0123456789")
    files = Server(tmp_path)
    before = load_config(files.config_file)
    files.configure(plugins("new"), {"auth": {"token_env": ["SECOND"]}, "limits": {"tools_per_minute": 1}})

    async def fail():
        raise StoreError("the store is down")

    async def check():
        async with Host(before, log) as host:
            gate = host.gate
            monkeypatch.setattr(type(host.store), failing, lambda self: fail())
            with pytest.raises(StoreError):
                await host.reload(load_config(files.config_file))
            assert (host.config, host.gate, host.fleet.supervisors) == (before, gate, {})
            known = [await gate.authenticator.identify(os.environ[name], "") for name in ("MCP_TOKEN", "SECOND")]
            assert [identity is not None for identity in known] == [True, False]

    with contextlib.closing(Log(lambda lines: None)) as log:
        uvloop.run(check())


def test_new_personal_files_restart_only_plugins_that_could_read_them(serve, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / ".profile").touch()
    (home / "dotfiles/aws").mkdir(parents=True)
    server = serve(plugins("a", "b"), env={"HOME": str(home)})
    (home / ".viminfo").touch()
    (home / ".cache/uv").mkdir(parents=True)
    assert touched_by(server, "reload", "a")[0] == {"a"}
    assert touched_by(server, "reload", "--changed")[0] == set()
    (home / ".aws").symlink_to("dotfiles/aws")
    assert touched_by(server, "reload", "--changed")[0] == ({"a", "b"} if landlock_version() else set())
