import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.access.secrets import new_secret
from mcphost.config import Config, ConfigError, config_from_mapping, find_config_file, load_config
from mcphost.config.approvals import ApprovalConfig
from mcphost.config.plugin import PluginConfig
from mcphost.config.roles import RoleConfig, ToolSetConfig
from mcphost.config.secrets import SecretReference
from tests.support.server import MCPHOST


@pytest.fixture
def load(tmp_path):
    def load(text):
        (file := tmp_path / "mcphost.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(file)

    return load


def test_the_defaults_are_closed():
    config = load_config(None)
    assert (config.server.host, config.server.port, config.server.endpoint) == ("127.0.0.1", 9292, "/_mcp")
    assert (config.limits.enabled, config.limits.requests_per_minute, config.limits.tools_per_minute) == (True, 60, 20)
    assert not (config.auth.allow_unauthenticated or config.auth.public_methods or config.oauth.enabled)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[server]\nprot = 1", "unknown key server.prot (did you mean port?)"),
        ("[sever]\nport = 1", "unknown key sever (did you mean server?)"),
        ("[auth]\nport = 1", "unknown key auth.port (did you mean server.port?)"),
        ("[plugins.a]\nenabeld = true", "unknown key plugins.a.enabeld (did you mean enabled?)"),
        ("[plugins.issuers]\nenabeld = true", "did you mean enabled?"),
        ("[[oauth.issuers]]\nissuer = 'a'\naudience = 'a'\njwks = 'a'", "did you mean jwks_url?"),
        ("[server]\nport = '80'", "server.port: must be a valid integer"),
        ("[server]\nport = true", "server.port: must be a valid integer"),
        ("[server]\nstreaming = 'false'", "server.streaming: must be a valid boolean"),
        ("[limits]\nenabled = 0", "limits.enabled: must be a valid boolean"),
        ("[limits]\ntools_per_minute = 0", "limits.tools_per_minute: must be greater than or equal to 1"),
        ("[server]\nread_seconds = nan", "server.read_seconds"),
        ("[server]\nendpoint = 'mcp'", "server.endpoint: must start with /"),
        ("[server]\nendpoint = '/metrics'", "already serves"),
        ("[server]\npublic_url = 'https://a.example/mcp'", "an origin with no path"),
        ("[server]\nallowed_hosts = ['*']", "no scheme or wildcard"),
        ("[server]\ntrusted_proxies = ['proxy']", "server.trusted_proxies.0"),
        ("[server]\npass_headers = ['Authorization']", "never passed to plugins"),
        ("[server]\ntls_cert = 'a'", "tls_cert and tls_key go together"),
        ("[server]\nshare_port = true", "needs store.url"),
        ("[auth]\ntoken_env = [' ']", "auth.token_env.0"),
        ("[auth]\ntoken_hashes = ['']", "mcphost tokens hash"),
        ("[auth]\npublic_methods = ['tools/call']", "auth.public_methods.0"),
        ("[auth]\nallow_unauthenticated = true\ntoken_env = ['A']", "cannot be combined with auth.token_env"),
        ("[server]\nhost = '0.0.0.0'\n[auth]\nallow_unauthenticated = true", "not loopback"),
        ("[auth]\ntoken_env = ['A']\n[plugins.a]\nenv = ['A']", "A is a secret of the host's own"),
        ("[plugins.a]\npath = 'a.py'\ncommand = ['a']", "path or command, not both"),
        ("[plugins.a]\nnetwork = false\nsandbox = false", "needs the sandbox"),
        ("[plugins.a.settings]\nkey = { file = '~no-such-user/key' }", "unknown user"),
        ("[plugins.'../a']", "plugins.../a"),
        ("server = 1", "server: must be a table"),
        ("[server\n", "line 1"),
        ("[server]".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file(load, tmp_path, text, cause):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert cause in str(raised.value)
    assert str(raised.value).startswith(str(tmp_path))


@pytest.mark.parametrize("text", ["[auth]\ntoken_hashes = ['hunter2']", "[store]\nurl = 'http://:hunter2@localhost'"])
def test_a_misplaced_secret_is_not_repeated(load, text):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert "hunter2" not in str(raised.value)


def test_a_file_saved_on_windows_reads_like_a_clean_one(load):
    assert load(b"\xef\xbb\xbf[server]\r\nport = 81\r\n") == load("[server]\nport = 81\n")


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load("[server]\nstate_dir = 's'\n[plugins.a]\npath = 'a.py'\n[plugins.a.settings]\nk = [{ file = 'k' }]")
    assert config.plugins["a"].path == tmp_path / "a.py"
    assert config.private_paths == [tmp_path / name for name in ("s", "mcphost.toml", "mcphost.pins.json", "k")]


def test_the_file_is_looked_for_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MCPHOST_CONFIG", "/named.toml")
    (local := tmp_path / "mcphost.toml").touch()
    assert find_config_file(Path("/given.toml")) == Path("/given.toml")
    assert find_config_file() == Path("/named.toml")
    monkeypatch.delenv("MCPHOST_CONFIG")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert find_config_file() == local
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert find_config_file() != local


def test_a_secret_comes_from_a_variable_a_credential_or_a_file(tmp_path, monkeypatch):
    (tmp_path / "KEY").write_bytes(b"\xef\xbb\xbffrom a file\r\n")
    assert SecretReference(file=tmp_path / "KEY").read() == "from a file"
    with pytest.raises(ConfigError, match="KEY is not set"):
        SecretReference(env="KEY").read()
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert SecretReference(env="KEY").read() == "from a file"
    monkeypatch.setenv("KEY", " ")
    with pytest.raises(ConfigError, match="KEY is blank"):
        SecretReference(env="KEY").read()


@pytest.mark.parametrize("command", [["config", "check"], ["serve"], ["tokens", "list"]])
def test_a_bad_file_stops_a_command_with_one_line(tmp_path, command):
    (file := tmp_path / "mcphost.toml").write_text("[server]\nprot = 1")
    done = subprocess.run([*MCPHOST, *command, "--config", file], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, f"Error: {file}: unknown key server.prot (did you mean port?)\n")


NAMED = {"plugins": PluginConfig, "roles": RoleConfig, "toolsets": ToolSetConfig, "approvals": ApprovalConfig}
SETTINGS = [
    (section, key)
    for section, field in Config.model_fields.items()
    for key in NAMED.get(section, field.annotation).model_fields
]
ODD_TEXT = st.text("~/:[]@.\n\0aé1", max_size=8)
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | ODD_TEXT | ODD_TEXT.map("https://{}".format) | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["env", "file", "a\n"]), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(SETTINGS), VALUES, min_size=1, max_size=6))
def test_any_value_is_taken_or_refused_on_one_line(values):
    data = {}
    for (section, key), value in values.items():
        table = data.setdefault(section, {})
        (table.setdefault("a", {}) if section in NAMED else table)[key] = value
    with contextlib.suppress(ConfigError):
        assert config_from_mapping(data).state_dir.is_absolute()
        return
    with pytest.raises(ConfigError, match=r"\A[^\n]+\Z"):
        config_from_mapping(data)


@pytest.mark.parametrize("secret", [new_secret("token")[:8] + "abc123", "pass-word", "0123abcd"])
@pytest.mark.parametrize(
    "text", ['auth.token_env = ["%s"]', 'store.url = { env = "%s" }', 'plugins.a.settings.key = [{ env = "%s" }]']
)
def test_a_secret_in_place_of_a_variables_name_is_refused_unquoted(load, text, secret):
    with pytest.raises(ConfigError, match="must name an environment variable") as refusal:
        load(text % secret)
    assert secret not in str(refusal.value).partition("mcphost.toml")[2]


def test_the_host_takes_no_port(load):
    assert load('server.host = "::1"').server.host == "::1"
    with pytest.raises(ConfigError, match=r"the port goes in server\.port"):
        load('server.host = "127.0.0.1:9292"')


def test_an_unknown_key_of_a_plugin_points_to_its_settings(load):
    with pytest.raises(ConfigError, match=r"go in \[plugins.files.settings\]"):
        load("plugins.files.roots = []")


@pytest.mark.parametrize(
    ("key", "advice", "wrong"),
    [
        ("arguments", 'command = ["program", "argument"]', "did you mean"),
        ("serverUrl", "did you mean url?", "store.url"),
        ("includeTools", "did you mean include?", "exclude"),
        ("disabled", "enabled = false", "did you mean"),
        ("port", "[plugins.a.settings]", "server.port"),
    ],
)
def test_a_key_from_another_host_gets_advice_that_is_true(key, advice, wrong):
    with pytest.raises(ConfigError) as raised:
        config_from_mapping({"plugins": {"a": {key: "x"}}})
    assert advice in str(raised.value) and wrong not in str(raised.value)


def check_in(folder, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "MCPHOST_CONFIG"}
    command = [*MCPHOST, "config", "check", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_check_loads_the_tls_files(load, tmp_path):
    load('server = { tls_cert = "absent.pem", tls_key = "absent.key" }')
    done = check_in(tmp_path, "--config", "mcphost.toml")
    assert done.returncode == 2
    assert "absent.pem" in done.stderr


def test_check_reads_the_host_s_secret_files_but_not_its_variables(load, tmp_path):
    load('server.accounts_key = { file = "key" }\nstore.url = { env = "ONLY_THE_SERVICE_HAS_IT" }')
    done = check_in(tmp_path, "--config", "mcphost.toml")
    assert done.returncode == 2 and "key is missing" in done.stderr
    (tmp_path / "key").write_text("k" * 32)
    assert check_in(tmp_path, "--config", "mcphost.toml").returncode == 0


def test_only_root_is_told_that_the_local_file_is_ignored(load, tmp_path):
    load("")
    done, is_root = check_in(tmp_path), os.geteuid() == 0
    assert (done.stderr.count("pass --config"), "Not checked" in done.stdout) == (is_root, is_root)
    assert check_in(tmp_path, "--config", "mcphost.toml").stderr == ""
