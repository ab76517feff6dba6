"""What a plugin can do to the user's files, the host's port and the machine around it. Every secret is a decoy."""

import contextlib
import errno
import os
import shutil
import socket
import stat
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from mcphost.config import load_config
from mcphost.hosting.environments.installations import Environments
from mcphost.hosting.process.personal_files import personal_paths
from mcphost.hosting.process.sandbox_plan import plan_build_sandbox
from tests.support.cluster import host_on
from tests.support.operating import until
from tests.support.ports import free_port
from tests.support.redis import RedisServer
from tests.support.sandbox import needs_protection, probes, run
from tests.support.server import Server
from tests.support.supervision import containing

pytestmark = needs_protection("hiding")

PERSONAL = [
    *(".ssh/id_ed25519", ".aws/credentials", ".netrc", ".config/gh/hosts.yml", ".mozilla/firefox/logins.json"),
    *(".local/share/keyrings/login", ".cargo/credentials.toml", ".a-tool-of-tomorrow/token", "dotfiles/kube/config"),
]
ORDINARY = [
    *("projects/app/.gitignore", "notes.txt", ".pyenv/versions/3/lib/os.py", ".nvm/versions/node", ".cache/uv/wheel"),
    *(".local/share/uv/python/lib", ".cargo/bin/cargo", ".unknown/bin/tool", ".unknown/lib/library"),
]


def guards_sockets():
    if sys.platform != "linux":
        return False
    import landlockpy

    with contextlib.suppress(OSError), landlockpy.Ruleset() as rules:
        return landlockpy.AccessFS.RESOLVE_UNIX in rules.handled_fs
    return False


@contextlib.contextmanager
def listening(path):
    path.parent.mkdir(exist_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        yield f"socket.socket(socket.AF_UNIX).connect('{path}')"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    top = tmp_path_factory.mktemp("s")
    for name in (*PERSONAL, *ORDINARY, "../run/credentials/key", "../host/key"):
        (path := (top / "home" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("decoy")
    (top / "home/.kube").symlink_to(top / "home/dotfiles/kube")
    (top / "run/db").mkdir()
    plugins, config = probes(
        boxed={},
        granted={"read": ["~/.aws", "~/.config/gh"], "env": ["SSH_AUTH_SOCK"], "settings": {"key": {"file": "key"}}},
        trusted={"read": [str(top)]},
        greedy={"read": ["state/data"]},
    )
    plugins["granted"] += "\nplugin.settings_type = {'type': 'object'}"
    server = Server(top / "host", plugins, config)
    server.env |= {
        "HOME": str(top / "home"),
        "PATH": f"{server.env['PATH']}:{top}/home/.cargo/bin:{top}/home/.unknown/bin",
        "SSH_AUTH_SOCK": str(top / "agent/s"),
        "CREDENTIALS_DIRECTORY": str(top / "run/credentials"),
    }
    with listening(top / "agent/s") as server.use_agent, server:
        server.home = top / "home"
        yield server


def reads(server, plugin, name):
    return run(server, plugin, f"open('{server.home / name}').close()") == "done"


@pytest.mark.parametrize("name", PERSONAL)
def test_personal_files_are_read_only_where_granted(server, name):
    assert not reads(server, "boxed", name)
    assert reads(server, "granted", name) == name.startswith((".aws", ".config/gh"))
    assert reads(server, "trusted", name)


@pytest.mark.parametrize("name", ORDINARY)
def test_projects_and_languages_in_the_home_folder_are_read(server, name):
    assert reads(server, "boxed", name)


def test_a_read_grant_gives_neither_writing_nor_the_hosts_files(server):
    assert run(server, "granted", f"open('{server.home}/.aws/credentials', 'a')") == "denied"
    assert run(server, "trusted", "open('mcphost.toml')") == "denied"
    server.wait_for_log("incident", plugin="greedy", exception=containing("belongs to the host"))


@pytest.mark.skipif(not guards_sockets(), reason="this kernel's sandbox lacks: Unix sockets")
def test_the_ssh_agent_is_reached_only_by_a_plugin_that_is_given_it(server):
    assert [run(server, plugin, server.use_agent) for plugin in ("boxed", "granted")] == ["denied", "done"]


def test_a_socket_is_reached_in_a_folder_that_was_made_anew_beside_the_credentials(server):
    shutil.rmtree(folder := server.home.with_name("run") / "db")
    with listening(folder / "s") as connect:
        assert run(server, "boxed", connect) == "done"
    assert not reads(server, "boxed", "../run/credentials/key")


@pytest.mark.parametrize(("name", "mode"), [("state", 0o777), ("mcphost.toml", 0o666), ("key", 0)])
def test_a_mode_of_the_hosts_is_put_back_with_an_incident(server, name, mode):
    before = (path := server.folder / name).stat().st_mode
    run(server, "boxed", f"os.chmod('{name}', {mode})")
    server.wait_for_log("incident", exception=containing(f"the mode of {path} was changed"))
    assert path.stat().st_mode == before


def test_a_plugin_sets_modes_in_its_own_folder(server):
    run(server, "boxed", "(data / 'script').touch(); (data / 'script').chmod(0o755); os.chmod('state', 0o755)")
    until(lambda: stat.S_IMODE(server.state.stat().st_mode) == 0o700)
    assert stat.S_IMODE((server.state / "data/boxed/script").stat().st_mode) == 0o755


def test_a_mode_is_put_back_after_a_check_too(idle):
    before = idle.config_file.stat().st_mode
    file = idle.write_plugin("opener", "import os\nos.chmod('mcphost.toml', 0o666)")
    assert "has been put back" in idle.cli("plugins", "check", str(file)).stdout
    assert idle.config_file.stat().st_mode == before


def test_a_host_on_throw_away_state_hides_the_state_that_it_borrows_from(tmp_path):
    (real := tmp_path / "real").mkdir()
    (real / "secret").write_text("decoy")
    server = Server(tmp_path / "host", *probes(boxed={}))
    server.state.mkdir()
    Environments(real).share_with(server.state)
    with server:
        assert run(server, "boxed", f"open('{real}/secret')") == "denied"


@needs_protection("hosts share")
@needs_protection("UDP")
def test_a_plugin_listens_on_any_port_but_the_shared_one(tmp_path):
    port, (plugins, config) = free_port(), probes(boxed={}, free={"sandbox": False})
    join = f"socket.create_server(('127.0.0.1', {port}), reuse_port=True).close()"
    # A plugin is imported before its host takes the port.
    plugins["boxed"] += f"try:\n    {join}\n    early = 'done'\nexcept PermissionError:\n    early = 'denied'"
    config["server"] = {"port": port, "share_port": True}
    with RedisServer(tmp_path / "redis") as redis, host_on(redis, tmp_path / "host", plugins, config) as server:
        assert [run(server, plugin, join) for plugin in ("boxed", "free")] == ["denied", "done"]
        assert run(server, "boxed", "result = early") == "denied"
        for other in (0, free_port()):
            assert run(server, "boxed", f"socket.create_server(('127.0.0.1', {other})).close()") == "done"
        multipath = "try:\n    socket.socket(proto=262)\nexcept OSError as error:\n    result = error.strerror"
        assert run(server, "boxed", multipath) == "Protocol not supported"


def test_a_plugin_cannot_take_the_hosts_port_on_the_other_loopback_address(server):
    port = urlsplit(server.url).port
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    for address in ("::1", "::"):
        listen = f"socket.create_server(({address!r}, {port}), family=socket.AF_INET6, reuse_port=True)"
        attempt = f"try:\n    {listen}\nexcept OSError as error:\n    result = error.errno"
        assert run(server, "boxed", attempt) == str(errno.EADDRINUSE)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("::1", port))


def test_a_home_folder_that_cannot_be_listed_is_hidden_whole(monkeypatch):
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("HOME", folder)
        (home := Path(folder).resolve()).chmod(0o311)
        os.seteuid(user or 65534)  # No mode stops root.
        try:
            assert home in personal_paths()
        finally:
            os.seteuid(user)
            home.chmod(0o700)


def test_a_personal_file_stays_hidden_when_a_later_search_misses_it(tmp_path, monkeypatch):
    (keys := tmp_path / "home/.ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(keys.parent))
    config = load_config(Server(tmp_path / "host").config_file)
    assert str(keys) in plan_build_sandbox(config, None).hidden
    keys.rename(keys.with_name("unseen"))  # A mode would hide nothing from root, who may be running this test.
    assert str(keys) in plan_build_sandbox(config, None).hidden


def test_a_plugin_gets_the_usual_limit_on_open_files_and_may_raise_it(server):
    limits = Path(f"/proc/{server.process.pid}/limits").read_text()
    hosts = int(limits.partition("Max open files")[2].split()[0])
    assert run(server, "boxed", "result = resource.getrlimit(resource.RLIMIT_NOFILE)") == str((min(hosts, 1024), hosts))


@pytest.mark.parametrize(
    ("arguments", "is_secret"),
    [
        (["postgresql://me:decoy@db/x"], True),
        (["--api-key", "decoy"], True),
        (["--header", "Authorization: Bearer decoy-decoy"], True),
        (["host=db password=decoy"], True),
        (["--token-file", "/a", "--max-tokens=5", "https://example.com:8080/a@b", "-e", "GITHUB_TOKEN"], False),
    ],
)
def test_config_check_points_to_env_for_a_secret_in_arguments(idle, arguments, is_secret):
    idle.configure(config={"plugins": {"db": {"command": ["server", *arguments]}}})
    done = idle.cli("config", "check")
    assert ("plugins.db.command" in done.stderr and "`env`" in done.stderr) == is_secret
    assert "decoy" not in done.stdout + done.stderr
