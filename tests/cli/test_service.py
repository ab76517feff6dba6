"""`status`, `reload` and `call`, beside a service and without one."""

import json
import os
import pwd
import random
import shutil
import signal
import subprocess

import msgspec
import pytest

from mcphost.cli.service import _print_host
from mcphost.hosting.process.sandbox_plan import missing_protections
from mcphost.operations.status import HostStatus
from tests.support.operating import PLUGIN
from tests.support.programs import require
from tests.support.redis import RedisServer
from tests.support.server import MCPHOST, Server

EXCLUSIVE = """
import fcntl, os
plugin = Plugin(exclusive=True)

@plugin.lifespan
def lock(ctx: Context):
    with open(ctx.data_dir / "lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield

@plugin.tool
def pid() -> int:
    return os.getpid()
"""


def version(number):
    return f"@plugin.tool\ndef version() -> int:\n    return {number}"


def plugins_of(server):
    [host] = server.cli_json("status")["hosts"]
    return {plugin["name"]: plugin for plugin in host["plugins"]}


def test_status_shows_each_plugins_state_memory_restarts_calls_and_incident(serve):
    server = serve({"a": PLUGIN, "bad": "raise ValueError('cannot load')"})
    client = server.client()
    client.call("crash")
    server.wait_for_log("plugin_started", plugin="a")
    client.text("hello")
    incident = client.call("broken").text

    [host] = server.cli_json("status")["hosts"]
    plugins = {plugin["name"]: plugin for plugin in host["plugins"]}
    good, bad = plugins["a"], plugins["bad"]
    assert (host["pid"], host["state"], host["url"]) == (server.process.pid, "ready", server.url)
    assert host["missing_protections"] == missing_protections()
    assert (good["status"], good["restarts"], good["calls"]) == ("ok", 1, 3)
    assert good["memory_bytes"] > 2**20
    assert good["last_incident"]["id"] in incident
    assert (bad["status"], bad["memory_bytes"]) == ("failed", 0)

    table = server.cli("status").stdout
    assert good["last_incident"]["id"] in table
    assert "bad: ValueError: cannot load" in table


def test_status_names_the_protections_that_are_missing(serve, capsys):
    [host] = serve().cli_json("status")["hosts"]
    _print_host(msgspec.convert(host | {"missing_protections": ["refusing signals to the host"]}, HostStatus))
    assert "Missing from the sandbox on this system: refusing signals to the host" in capsys.readouterr().out


def test_reload_returns_once_the_new_version_serves_and_reports_one_that_fails(serve):
    server = serve({"a": version(1)})
    server.write_plugin("a", version(2))
    assert server.cli("reload").stdout == "Reloaded.\n"
    assert server.client().text("version") == "2"

    server.configure({"a": "import nothing_of_this_name", "b": "1 / 0"})
    done = server.cli("reload", "--json", check=False)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "a failed to load, and the old version goes on serving: ModuleNotFoundError" in line
    assert "b failed to load, and it is not served: ZeroDivisionError" in line
    assert [each["old_version_serves"] for each in json.loads(done.stdout)["failed"]] == [True, False]
    assert server.client().text("version") == "2"


def test_reload_and_status_show_what_is_held_back_or_matches_nothing(serve):
    tables = {"alpha": {"exclude": ["absent"]}, "alpah": {"enabled": False}}
    server = serve({"alpha": version(1), "b": version(2)}, {"plugins": tables})
    unprovided = "no installed package provides it, and it has no path, command, url or openapi (did you mean alpha?)"
    server.wait_for_log("plugin_warning", plugin="alpah", message=unprovided)
    for command in ("reload", "status"):
        shown = server.cli(command).stdout
        assert "alpha: exclude: nothing is called absent" in shown
        assert "b: tool version is held back" in shown
        assert f"alpah: {unprovided}" in shown
    assert {"plugin": "alpah", "message": unprovided} in server.cli_json("reload")["warnings"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"server": {"prot": 1}}, "unknown key server.prot"),
        ({"server": {"endpoint": "/other"}}, "changing server.endpoint needs a restart"),
        ({"auth": {"token_env": ["UNSET_TOKEN"]}}, "UNSET_TOKEN is not set"),
    ],
)
def test_a_refused_configuration_changes_nothing(serve, change, cause):
    server = serve({"a": version(1)})
    server.configure({"a": version(2)}, change)
    done = server.cli("reload", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("reload_refused", cause=lambda logged: cause in logged)
    assert server.client().text("version") == "1"


def test_status_and_reload_reach_every_host_on_one_state(tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        hosts = [Server(tmp_path, {"a": version(1)}, {"store": {"url": redis.url}}) for _ in range(2)]
        with hosts[0], hosts[1]:
            assert {host["url"] for host in hosts[0].cli_json("status")["hosts"]} == {host.url for host in hosts}
            hosts[0].write_plugin("a", version(2))
            hosts[0].cli("reload")
            assert [host.client().text("version") for host in hosts] == ["2", "2"]
            hosts[0].cli("call", "version")
            calls = [
                plugin["calls"]
                for host in hosts[0].cli_json("status")["hosts"]
                for plugin in host["plugins"]
                if plugin["name"] == "a"
            ]
            assert sorted(calls) == [1, 2]


def test_call_goes_through_the_service_that_holds_an_exclusive_plugin(serve):
    server = serve({"a": EXCLUSIVE})
    assert [int(server.cli("call", "pid").stdout)] == plugins_of(server)["a"]["pids"]


@pytest.fixture(scope="module", params=["with a service", "alone"])
def called(request, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("call"), {"a": PLUGIN, "bad": "1 / 0"})
    if request.param == "alone":
        yield server
        return
    with server:
        yield server


def test_call_prints_text_or_json(called):
    assert called.cli("call", "large", "-", input='\ufeff{"size": 3}\r\n').stdout == "xxx\n"
    assert called.cli_json("call", "hello")["content"] == [{"type": "text", "text": "hello"}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["broken"], "ValueError: the cause"),
        (["missing"], "Unknown tool: missing (failed to load: bad;"),
        (["large", "{}"], "size"),
        (["large", "[]"], "must be a JSON object"),
    ],
)
def test_call_fails_with_the_cause_on_one_line(called, arguments, cause):
    done = called.cli("call", *arguments, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert cause in done.stderr


def test_what_commands_acknowledged_survives_hosts_killed_meanwhile(tmp_path):
    server, moments, kept, revoked = Server(tmp_path, {"a": PLUGIN}), random.Random(5), [], []
    for turn in range(3):
        server.start()
        doomed = server.cli_json("tokens", "create", f"doomed{turn}")
        commands = [["create", f"kept{turn}", "--json"], ["revoke", doomed["id"]]]
        running = [
            subprocess.Popen([*MCPHOST, "tokens", *each], env=server.env, stdout=subprocess.PIPE) for each in commands
        ]
        for _ in range(moments.randrange(300)):
            server.client("session")  # the host writes too
        assert server.stop(signal.SIGKILL) == -signal.SIGKILL
        outputs = [each.communicate()[0] for each in running]
        assert [each.returncode for each in running] == [0, 0]
        kept.append(json.loads(outputs[0])["token"])
        revoked.append(doomed["token"])
    with server:
        assert [server.client(token=token).call("hello").status_code for token in kept] == [200] * 3
        assert [server.client(token=token).call("hello").status_code for token in revoked] == [401] * 3


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_roots_commands_leave_the_state_with_its_owner(tmp_path):
    nobody = pwd.getpwnam("nobody")
    # The checkout and its Python may be root's alone, so the owner keeps the right to read them.
    setpriv = [require(shutil.which("setpriv"), "setpriv"), "--securebits=+no_setuid_fixup"]
    mcphost = [*setpriv, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", *MCPHOST]
    plugin = "import os\n@plugin.tool\ndef uid() -> int:\n    return os.getuid()"
    server = Server(tmp_path, {"a": plugin}, {"plugins": {"a": {"sandbox": False}}})
    server.state.mkdir()
    os.chown(server.state, nobody.pw_uid, nobody.pw_gid)

    def run(*arguments):
        return json.loads(subprocess.check_output([*mcphost, *arguments], env=server.env))

    before_first_start = run("tokens", "create", "early", "--json")
    assert run("call", "uid") == nobody.pw_uid
    server.start([*mcphost, "serve"])
    try:
        beside = run("tokens", "create", "late", "--json")
        for made in (before_first_start, beside):
            assert server.client(token=made["token"]).text("uid") == str(nobody.pw_uid)
        assert run("reload", "--json")["ok"]
        assert {path.lstat().st_uid for path in server.state.rglob("*")} == {nobody.pw_uid}
    finally:
        server.stop()
