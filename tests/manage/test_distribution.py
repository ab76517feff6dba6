"""mcphost as its users get it: built, and installed outside the checkout."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.ecosystem import use_official_client
from tests.support.packages import commit_all, run, tool_returning, uv, write_wheel
from tests.support.programs import ROOT, require
from tests.support.server import Server


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Requirements for the host, as a wheel and as a git URL, and for the people plugin. All are of the work tree."""
    folder = tmp_path_factory.mktemp("built")
    shutil.copytree(ROOT / "mcphost", folder / "source" / "mcphost", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder / "source")
    commit_all(folder / "source")
    uv("build", folder / "source", "--out-dir", folder / "host")
    uv("build", "--wheel", ROOT / "plugins" / "people", "--out-dir", folder / "people")
    wheels = {name: next((folder / name).glob("*.whl")) for name in ("host", "people")}
    return {"wheel": wheels["host"], "git": f"git+{(folder / 'source').as_uri()}", "people": wheels["people"]}


def install_host(folder, source, python=sys.executable):
    uv("venv", "--python", python, folder)
    uv("pip", "install", "--python", folder, "--link-mode", "copy", "--constraint", ROOT / "constraints.txt", source)
    return folder / "bin" / "mcphost"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_host_serves_a_separately_built_plugin_to_the_official_client(built, tmp_path, origin):
    mcphost = install_host(tmp_path / "venv", built[origin])
    uv("pip", "install", "--python", tmp_path / "venv", built["people"])
    server = Server(tmp_path / "host")
    server.config_file.write_text('[server]\nport = 0\nstate_dir = "state"')
    outside = {"env": server.env, "cwd": tmp_path}

    [people] = json.loads(run(mcphost, "plugins", "list", "--json", **outside))
    assert (people["name"], people["status"], "create_user" in people["tools"]) == ("people", "ok", True)
    run(mcphost, "plugins", "new", "hello", **outside)
    run(mcphost, "plugins", "install", "hello", **outside)
    token = json.loads(run(mcphost, "tokens", "create", "me", "--json", **outside))["token"]

    server.start([mcphost, "serve"], cwd=tmp_path)
    try:
        for mode, name in (("auto", "Ada"), ("legacy", "Grace")):
            tools, text, users = use_official_client(
                server.url, token, mode, "create_user", {"name": name}, "resource://users"
            )
            assert {"create_user", "hello_greet"} <= set(tools)
            assert name in text
            assert name in users
    finally:
        server.stop()


def test_an_environment_follows_the_host_through_an_upgrade_and_a_move(built, idle, tmp_path):
    source = "from mcphost.version import VERSION\n" + tool_returning("sdk", "VERSION")
    idle.cli("plugins", "install", str(write_wheel(tmp_path, "acme-demo", "1", source, plugins=["demo"])))
    idle.config_file.write_text('[server]\nstate_dir = "state"')
    mcphost = install_host(tmp_path / "venv", built["wheel"])
    [version_file] = (tmp_path / "venv").glob("lib/*/site-packages/mcphost/version.py")
    for version in ("7.0", "8.0.1"):
        version_file.write_text(f"VERSION = {version!r}")
        assert run(mcphost, "call", "sdk", env=idle.env, cwd=tmp_path) == f"{version}\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become the service's user")
def test_root_installs_and_pins_for_a_service_user_with_no_home(built):
    python = Path("/usr/bin/python3")
    is_usable = python.exists() and not subprocess.run([python, "-c", "import tomllib"]).returncode
    require(is_usable, "a system Python 3.11 or later, which any user can run")
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (top := Path(name)).chmod(0o755)
        mcphost = install_host(top / "venv", built["wheel"], python)
        (state := top / "state").mkdir(mode=0o700)
        os.chown(state, nobody.pw_uid, nobody.pw_gid)
        (top / "mcphost.toml").write_text('[server]\nstate_dir = "state"')
        (top / "home").mkdir(mode=0o700)
        (work := top / "home" / "work").mkdir()
        sudo = {"env": os.environ | {"MCPHOST_CONFIG": str(top / "mcphost.toml")}, "cwd": work}

        run(mcphost, "plugins", "new", "hello", **sudo)
        run(mcphost, "plugins", "install", "./hello", **sudo)
        run(mcphost, "plugins", "upgrade", "hello", **sudo)
        run(mcphost, "plugins", "pin", **sudo)
        assert run(mcphost, "call", "hello_greet", '{"name": "Ada"}', **sudo) == "Hello, Ada!\n"
        assert {path.lstat().st_uid for path in state.rglob("*")} == {nobody.pw_uid}
        assert (top / "mcphost.pins.json").stat().st_uid == 0

        afar = subprocess.run([mcphost, "plugins", "upgrade"], capture_output=True, text=True, **sudo | {"cwd": top})
        assert "the state folder's owner cannot read" in afar.stderr
