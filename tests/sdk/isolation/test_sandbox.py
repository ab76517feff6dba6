"""What the sandbox denies. Each denial is also tried without the sandbox, where it must succeed."""

import socket

import pytest

from tests.support.operating import until
from tests.support.sandbox import needs_protection, probes, run
from tests.support.server import TOKEN, Server
from tests.support.supervision import containing

pytestmark = needs_protection("hiding")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The plugins' files lie beside the configuration and the state, which is the hardest layout."""
    folder = tmp_path_factory.mktemp("sandbox")
    for name in ("granted", "public", "secrets", "credentials"):
        (folder / name).mkdir()
        (folder / name / "file").write_text(f"text of {name}")
    plugins, config = probes(
        boxed={"write": ["granted"], "env": ["PASSED"]},
        free={"sandbox": False},
        offline={"network": False},
        other={"settings": {"key": {"file": "secrets/file"}}},
    )
    plugins["other"] += "\nplugin.settings_type = {'type': 'object'}"
    env = {"PASSED": "on", "WITHHELD": "secret", "CREDENTIALS_DIRECTORY": str(folder / "credentials")}
    with Server(folder, plugins, config, env) as running:
        facts = "(data / 'own').touch(); (temp / 'own').touch(); result = f'{os.getpid()} {temp}'"
        pid, temp = run(running, "other", facts).split()
        running.facts = {"host": running.process.pid, "other": pid, "other_temp": temp, "port": running.port}
        yield running


def assert_denied(server, code, plugin="boxed"):
    code = code.format(**server.facts)
    assert run(server, plugin, code) == "denied"
    assert run(server, "free", code) != "denied"


@pytest.mark.parametrize(
    "code",
    [
        "open('mcphost.toml')",
        "open('secrets/file')",
        "open('credentials/file')",
        "os.listdir('state')",
        "os.listdir('state/data/other')",
        "open('state/data/other/own')",
        "os.listdir('{other_temp}')",
        "open('{other_temp}/own')",
        "open('/proc/{host}/environ', 'rb').read()",
        "open('/proc/{other}/environ', 'rb').read()",
        "open(f'/proc/{{os.getppid()}}/environ', 'rb').read()",
        "open('/proc/{host}/mem', 'rb')",
        "os.readlink('/proc/{host}/fd/2')",
        "open(f'/proc/{host}/root{{os.getcwd()}}/mcphost.toml')",
        "(temp / 'link').symlink_to(Path.cwd() / 'mcphost.toml'); open(temp / 'link')",
        "result = 'denied' if subprocess.run(['cat', '/proc/{host}/environ'], stdout=-3).returncode else 'read'",
    ],
)
def test_it_cannot_read_what_is_the_hosts_or_another_plugins(server, code):
    assert_denied(server, code)


def test_it_cannot_read_any_file_of_the_state(server):
    files = [path for path in server.state.iterdir() if path.is_file()]
    assert files
    for path in files:
        assert_denied(server, f"open('{path}', 'rb').close()")


def test_it_cannot_link_a_hidden_file_into_its_own_folder(server):
    code = "try:\n    os.link('mcphost.toml', data / 'copy')\nexcept OSError:\n    result = 'denied'"
    assert_denied(server, code)


def test_a_hidden_file_stays_hidden_when_it_is_replaced(server):
    (server.folder / "secrets/new").write_text("rotated secret")
    (server.folder / "secrets/new").replace(server.folder / "secrets/file")
    assert_denied(server, "open('secrets/file')")


def test_it_gets_only_the_variables_that_it_is_given(server):
    seen = run(server, "boxed", "result = [dict(os.environ), open('/proc/self/environ').read()]")
    assert "'PASSED': 'on'" in seen
    assert "WITHHELD" not in seen
    assert TOKEN not in seen


def test_it_inherits_no_file_or_socket_but_its_channel(server):
    code = "result = sorted(os.path.realpath(p) for p in Path('/proc/self/fd').iterdir())"
    assert str(server.folder) not in run(server, "boxed", code)


@needs_protection("signals")
@pytest.mark.parametrize("target", ["{host}", "{other}", "os.getppid()"])
def test_it_cannot_signal_the_host_its_keeper_or_another_plugin(server, target):
    assert_denied(server, f"os.kill({target}, signal.SIGWINCH)")


def test_it_cannot_trace_the_host(server):
    seize = f"checked(ctypes.CDLL(None, use_errno=True).ptrace(0x4206, {server.process.pid}, None, None))"
    assert run(server, "boxed", seize) == "denied"


@needs_protection("resource limits")
def test_it_can_change_its_own_limits_but_not_the_hosts(server):
    assert_denied(server, "resource.prlimit({host}, resource.RLIMIT_CORE, (0, 0))")
    assert run(server, "boxed", "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))") == "done"


@pytest.mark.parametrize(
    "code",
    [
        "open('public/new', 'w')",
        "open('public/file', 'a')",
        "os.mkdir('public/folder')",
        "os.rename('public/file', 'public/moved'); os.rename('public/moved', 'public/file')",
        "open('boxed.py', 'a')",
        "open('mcphost.toml', 'a')",
        "open('state/data/other/own', 'a')",
        "open('{other_temp}/own', 'a')",
        "open(temp.parent / 'beside', 'w')",
        pytest.param("os.truncate('public/file', 14)", marks=needs_protection("truncate")),
    ],
)
def test_it_cannot_write_elsewhere(server, code):
    assert_denied(server, code)


@pytest.mark.parametrize("folder", ["data", "temp", "Path('granted')", "Path.home()"])
def test_it_writes_to_its_own_folders_and_to_write_paths(server, folder):
    code = f"top = Path(tempfile.mkdtemp(dir={folder})); (top / 'a').write_text('kept'); (top / 'a').rename(top / 'b')"
    assert (
        run(server, "boxed", f"{code}; result = (top / 'b').read_text(); (top / 'b').unlink(); top.rmdir()") == "kept"
    )


def test_it_reads_everything_else(server):
    assert run(server, "boxed", "result = Path('public/file').read_text()") == "text of public"


@needs_protection("TCP")
@pytest.mark.parametrize(
    "code",
    [
        "socket.create_connection(('127.0.0.1', {port})).close()",
        "socket.create_server(('127.0.0.1', 0)).close()",
        # Landlock alone would let a socket listen without binding.
        pytest.param("socket.socket().close()", marks=needs_protection("UDP")),
        pytest.param("socket.socket(type=socket.SOCK_DGRAM).close()", marks=needs_protection("UDP")),
    ],
)
def test_network_false_closes_the_network(server, code):
    assert_denied(server, code, "offline")
    assert run(server, "boxed", code.format(**server.facts)) == "done"


def test_a_plugin_without_the_network_still_uses_local_sockets(server):
    with socket.socket(socket.AF_UNIX) as database:
        database.bind(path := str(server.folder / "public/s"))
        database.listen()
        assert run(server, "offline", f"socket.socket(socket.AF_UNIX).connect('{path}')") == "done"


@pytest.mark.parametrize(
    ("plugin", "code", "setting"),
    [
        ("boxed", "open('public/new', 'w')", "`write`"),
        ("boxed", "sqlite3.connect('public/new.db')", "`write`"),
        pytest.param(
            "offline",
            "import urllib.request; urllib.request.urlopen('http://127.0.0.1:{port}/healthz')",
            "`network = false`",
            marks=needs_protection("TCP"),
        ),
    ],
)
def test_a_denial_in_the_log_points_to_the_setting(server, plugin, code, setting):
    error = server.client().call(f"{plugin}_run_unguarded", code=code.format(**server.facts)).json()["error"]
    assert setting in server.wait_for_log("incident", **error["data"])["hint"]


def test_a_childs_denial_is_hinted_at_but_only_in_a_sandbox(server):
    for plugin in ("boxed", "free"):
        run(server, plugin, "os.system('echo Permission denied')")
        record = server.wait_for_log("plugin_output", plugin=plugin, line="Permission denied")
        assert ("hint" in record) == (plugin == "boxed")


def test_no_grant_may_cover_state_configuration_or_secrets(tmp_path):
    for name in ("keys", "linked", "pins", "home/state/data", "fine"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "keys/key").write_text("a secret key")
    (tmp_path / "linked/key").symlink_to(tmp_path / "keys/key")
    (tmp_path / "alias").symlink_to(tmp_path / "home/state")
    grants = ["/", "..", ".", "state", "state/data", "mcphost.toml", "../alias", "../keys", "../linked", "../pins"]
    tables = {f"p{number}": {"write": [grant]} for number, grant in enumerate(grants)}
    tables["fine"] = {"write": ["../fine"], "settings": {"key": {"file": "../linked/key"}}}
    tables["absent"] = {"write": ["../absent"]}
    (tmp_path / "pins/pins.json").write_text('{"format": 1, "plugins": {}}')
    config = {"plugins": tables, "server": {"pin_file": "../pins/pins.json"}}
    with Server(
        tmp_path / "home", dict.fromkeys(tables, "plugin.settings_type = {'type': 'object'}"), config
    ) as server:
        for number in range(len(grants)):
            server.wait_for_log("incident", plugin=f"p{number}", exception=containing("belongs to the host"))
        server.wait_for_log("incident", plugin="absent", exception=containing("does not exist"))
        server.wait_for_log("plugin_loaded", plugin="fine")


def test_a_process_is_renewed_when_a_system_file_that_it_was_granted_is_replaced(tmp_path):
    """Like /etc/resolv.conf beside /etc/mcphost, this file lies beside a hidden path."""
    (certificates := tmp_path / "ca.pem").write_text("old")
    with Server(tmp_path, *probes(boxed={}), env={"SSL_CERT_FILE": str(certificates)}) as server:
        read = "result = Path('ca.pem').read_text()"
        assert run(server, "boxed", read) == "old"
        (tmp_path / "next").write_text("new")
        (tmp_path / "next").replace(certificates)
        until(lambda: run(server, "boxed", read) == "new")
        server.wait_for_log("plugin_renewing")
    assert not [record for record in server.log if record["event"] == "incident"]


OLD_KERNEL = """
import landlockpy
from landlockpy import _syscall

def abi_version():
    if {version} < 0:
        raise landlockpy.LandlockError(-{version}, "as an older kernel or a filter would")
    return {version}

_syscall.abi_version = abi_version
"""


@needs_protection("signals")
@needs_protection("UDP")
@pytest.mark.parametrize(("version", "missing"), [(-38, 7), (-1, 7), (1, 3), (3, 2), (6, 0)])
def test_on_an_older_kernel_plugins_run_and_the_log_names_what_is_missing(tmp_path, version, missing):
    """The binding is told an older version, or an error (ENOSYS, EPERM), so it asks the kernel for no more."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(OLD_KERNEL.format(version=version))
    (tmp_path / "note").touch()
    env = {"PYTHONPATH": str(tmp_path / "site")}
    with Server(tmp_path, *probes(boxed={"network": False}), env=env) as server:
        named = " ".join(logged := [each["missing"] for each in server.log if each["event"] == "sandbox_incomplete"])
        assert len(logged) == missing
        attempts = {
            "hiding": "open('mcphost.toml')",
            "truncate": "os.truncate('note', 0)",
            "TCP": f"socket.create_connection(('127.0.0.1', {server.port})).close()",
            "signals": f"os.kill({server.process.pid}, signal.SIGWINCH)",
        }
        for word, code in attempts.items():
            assert run(server, "boxed", code) == ("done" if word in named else "denied")


def test_a_plugin_inherits_the_variables_that_name_certificates(serve, tmp_path):
    names = ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
    source = "import os\n@plugin.tool\ndef read(name: str) -> str:\n    return os.environ[name]"
    client = serve({"a": source}, env={name: str(tmp_path / name) for name in names}).client()
    assert [client.text("read", name=name) for name in names] == [str(tmp_path / name) for name in names]
