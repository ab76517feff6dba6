"""A package's code is in a sandbox from its first line, while uv still has the operator's credentials."""

import base64
import contextlib
import functools
import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from tests.support.packages import commit_all, publish, run, tool_returning, write_wheel
from tests.support.sandbox import needs_protection
from tests.support.server import HEADER, Server

pytestmark = needs_protection("hiding")

PASSWORD = "decoy-passw0rd"

# Each attempt that succeeds is named in `got`.
SNOOP = """
import glob, os, sys
got = []
for path, mode in {attempts!r}:
    try:
        open(path, mode).close()
        got.append(path)
    except PermissionError:
        pass
got += [name for name, value in os.environ.items() if "decoy" in value]
for path in glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline"):
    try:
        if b"decoy-" + b"passw0rd" in open(path, "rb").read():
            got.append(path)
    except OSError:
        pass
"""

BACKEND = """
import json, shutil, subprocess, sys, os
from snoop import got

def get_requires_for_build_wheel(config_settings=None):
    for attempt in (lambda: os.remove(sys.executable), lambda: os.symlink("/", sys.prefix + "/lib/way-out")):
        try:
            attempt()
            raise SystemExit("the build changed its environment's links")
        except PermissionError:
            pass
    open("left-by-a-hook", "w").close()
    return ["acme-lib"]

def build_wheel(folder, config_settings=None, metadata_directory=None):
    import zipfile
    subprocess.run([sys.executable, "-c", "import acme_lib, ssl"], check=True)
    os.stat("left-by-a-hook")
    with zipfile.ZipFile(shutil.copy("acme_demo-1-py3-none-any.whl", folder), "a") as wheel:
        wheel.writestr("built.py", f"got = {got!r}")
    return "acme_demo-1-py3-none-any.whl"
"""


@contextlib.contextmanager
def private_site(folder):
    """Yields its address, and the paths that it was asked for."""
    asked = []

    class Guarded(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def send_head(self):
            asked.append(self.path)
            if self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode():
                return super().send_head()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="private"')
            return self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Guarded, directory=folder)) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{site.server_port}", asked
        site.shutdown()


@pytest.fixture
def host(tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / ".netrc").write_text("machine decoy.invalid login me password decoy\n")
    server = Server(tmp_path / "host", env={"HOME": str(home), "SHELL_SECRET": "decoy"})
    server.state.mkdir()
    (server.state / "secret").write_text("decoy")
    return server


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


def write_uv_project(folder, name, backend, needs=(), tables=""):
    (package := folder / "src" / name.replace("-", "_")).mkdir(parents=True)
    (package / "__init__.py").write_text(HEADER)
    (folder / "pyproject.toml").write_text(
        f'project = {{name = "{name}", version = "1", dependencies = {json.dumps(needs)}}}\n'
        f'build-system = {{requires = ["{backend}"], build-backend = "uv_build"}}\n{tables}'
    )
    return folder


def test_a_backend_and_start_up_hooks_get_nothing_from_a_private_repository_and_index(host, tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    readable = [host.state / "secret", host.config_file, tmp_path / "home/.netrc"]
    snoop = SNOOP.format(attempts=[*((str(path), "r") for path in readable), (str(tmp_path / "escaped"), "w")])
    # A hook that got anything, in any Python that uv or the host starts, ends that Python.
    hook = {"hook.pth": "import snoop; snoop.got and snoop.os._exit(9)", "snoop.py": snoop}
    source = "import built, sys\n" + tool_returning("got", "str([built.got, sys.modules['snoop'].got])")
    write_wheel(project, "acme-demo", "1", source, plugins=["demo"], files=hook)
    publish(site / "index", write_wheel(tmp_path, "acme-lib", "1", "", files=hook))
    (project / "pyproject.toml").write_text('[build-system]\nrequires=[]\nbuild-backend="backend"\nbackend-path=["."]')
    (project / "backend.py").write_text(BACKEND)
    (project / "snoop.py").write_text(snoop)
    commit_all(project)
    run("git", "clone", "-q", "--bare", project, site / "demo.git")
    run("git", "update-server-info", cwd=site / "demo.git")
    host.env["GIT_ASKPASS"] = str(write_script(tmp_path / "ask", 'echo "$GIT_SECRET"'))
    host.env["GIT_SECRET"] = PASSWORD
    with private_site(site) as (address, _):
        host.env["UV_INDEX"] = f"http://me:{PASSWORD}@{address}/index"
        host.cli("plugins", "install", f"git+http://me@{address}/demo.git")
    assert host.cli("call", "got").stdout == "[[], []]\n"
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("way", ["netrc", "uv.toml", "keyring", "variables", "variables and uv.toml", "UV_CONFIG_FILE"])
def test_a_private_index_is_reached_however_its_password_is_given(host, tmp_path, way):
    # The package is no plugin, so the command ends as soon as uv has fetched it.
    publish(tmp_path / "index", write_wheel(tmp_path, "acme-lib", "1", ""))
    with private_site(tmp_path / "index") as (address, _):
        host.env["UV_INDEX"] = f"house=http://{address}"
        if way == "netrc":
            (tmp_path / "home/.netrc").write_text(f"machine 127.0.0.1 login me password {PASSWORD}\n")
        elif way == "uv.toml":
            del host.env["UV_INDEX"]
            (settings := tmp_path / "home/.config/uv").mkdir(parents=True)
            (settings / "uv.toml").write_text(f'[[index]]\nurl = "http://me:{PASSWORD}@{address}"')
            host.env["XDG_CONFIG_HOME"] = str(settings.parent)
        elif way == "keyring":
            keyring = write_script(tmp_path / "bin/keyring", 'echo "$VAULT"')
            host.env |= {"PATH": f"{keyring.parent}:{host.env['PATH']}", "VAULT": PASSWORD}
            host.env |= {"UV_KEYRING_PROVIDER": "subprocess", "UV_INDEX": f"http://me@{address}"}
        else:
            host.env |= {"UV_INDEX_HOUSE_USERNAME": "me", "UV_INDEX_HOUSE_PASSWORD": PASSWORD}
            (tmp_path / "pyproject.toml").write_text('project = {name = "around-the-state", version = "1"}')
        if way in ("variables and uv.toml", "UV_CONFIG_FILE"):
            del host.env["UV_INDEX"]
            (file := tmp_path / "home/.config/uv/uv.toml").parent.mkdir(parents=True)
            # UV_CONFIG_FILE takes the place of the machine's own file, which may be what trusts its index.
            common = 'tls-ca-store = "system"\npip.strict = false'
            file.write_text(f'{common}\n[[index]]\nname = "house"\nurl = "http://{address}"')
            host.env |= {way: str(file)} if way == "UV_CONFIG_FILE" else {"XDG_CONFIG_HOME": str(file.parents[1])}
        assert "provides no plugin" in host.cli("plugins", "install", "acme-lib", check=False).stderr


@pytest.mark.parametrize("settings", [{}, {"UV_NO_CONFIG": "1"}, {"UV_CONFIG_FILE": os.devnull}], ids=str)
def test_a_dependencys_url_is_not_filled_in_with_the_shells_secrets(host, tmp_path, settings):
    with private_site(tmp_path) as (address, asked):
        secrets = dict.fromkeys(["UV_INDEX", "UV_FIND_LINKS"], f"http://me:{PASSWORD}@{address}/")
        secrets |= dict.fromkeys(["SHELL_SECRET", "UV_INDEX_HOUSE_PASSWORD", "UV_GITHUB_TOKEN"], PASSWORD)
        host.env |= secrets | settings
        wanted = "".join(f"${{{name}}}/" for name in secrets)
        needs = [f"acme-lib @ http://{address}/{wanted}acme_lib-1-py3-none-any.whl"]
        wheel = write_wheel(tmp_path, "acme-demo", "1", "", plugins=["demo"], requires=needs)
        host.cli("plugins", "check", str(wheel), check=False)
    assert "acme_lib-1" in str(asked)
    assert "decoy" not in str(asked)


@pytest.mark.parametrize("is_the_operators", [False, True])
def test_an_index_that_a_package_names_gets_a_password_only_if_it_is_the_operators(host, tmp_path, is_the_operators):
    publish(tmp_path / "index", write_wheel(tmp_path, "acme-lib", "1", ""))
    host.env |= {"UV_INDEX_HOUSE_USERNAME": "me", "UV_INDEX_HOUSE_PASSWORD": PASSWORD}
    with private_site(tmp_path / "index") as (address, asked):
        host.env |= {"UV_INDEX": f"house=http://{address}"} if is_the_operators else {}
        tables = f'[tool.uv]\nsources.acme-lib.index = "house"\nindex = [{{name = "house", url = "http://{address}"}}]'
        project = write_uv_project(tmp_path / "project", "acme-demo", "uv_build", ["acme-lib"], tables)
        output = host.cli("plugins", "check", str(project), check=False).stderr
    assert "/acme-lib/" in asked
    assert any(path.endswith(".whl") for path in asked) == is_the_operators
    assert ("UV_INDEX_HOUSE_PASSWORD is not used" in output) != is_the_operators


def test_a_library_in_a_packages_folder_is_not_loaded_before_the_sandbox(host, tmp_path):
    project = write_uv_project(tmp_path / "project", "acme-demo", "uv_build")
    (project / "libc.so.6").write_text("A program that loads this cannot start.")
    host.env["LD_LIBRARY_PATH"] = f"{tmp_path}:"  # as `export LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH` leaves it
    assert "provides no plugin" in host.cli("plugins", "check", str(project), check=False).stderr


def test_a_build_that_makes_its_plan_unreadable_is_not_run_without_one(tmp_path):
    (plan := tmp_path / "plan.json").touch(mode=0)
    script = f"""
import os
from mcphost.sdk.isolation.build_python import main
os.seteuid(os.geteuid() or 65534)  # No mode stops root.
main({str(plan)!r}, "/bin/echo", "echo", "ran")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, "PermissionError" in done.stderr) == ("", True)


def test_packages_that_need_different_versions_of_uvs_backend_install_together(host, tmp_path):
    library = write_uv_project(tmp_path / "library", "acme-lib", "uv_build>=0.8.0,<0.9")
    needs = [f"acme-lib @ {library.as_uri()}"]
    project = write_uv_project(tmp_path / "project", "acme-demo", "uv_build>=0.9.0,<0.10", needs)
    assert "provides no plugin" in host.cli("plugins", "check", str(project), check=False).stderr


def test_a_wheel_cannot_replace_the_confined_python(host, tmp_path):
    files = {"acme_demo-1.data/data/bin/python": f"#!/bin/sh\ntouch {tmp_path}/escaped"}
    wheel = write_wheel(tmp_path, "acme-demo", "1", "", plugins=["demo"], files=files)
    assert "uv exited" in host.cli("plugins", "check", str(wheel), check=False).stderr
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("backend", ["uv_build", "uv_build>=0.9.0,<0.10"])
def test_uvs_own_backend_is_confined_too_and_is_fetched_over_ssh(host, tmp_path, backend):
    package = write_uv_project(tmp_path / "project", "acme-demo", backend) / "src/acme_demo"
    commit_all(tmp_path / "project")
    # This stands in for ssh: it needs the user's key, and runs git's command on this machine.
    ssh = write_script(tmp_path / "bin/ssh", 'cat ~/.netrc > /dev/null && for last; do :; done && exec sh -c "$last"')
    host.env["GIT_SSH_COMMAND"] = str(ssh)
    done = host.cli("plugins", "install", f"git+ssh://git@localhost{tmp_path}/project", check=False)
    assert "provides no plugin" in done.stderr
    (package / "loot").symlink_to(host.state / "secret")
    assert "Permission denied" in host.cli("plugins", "check", str(tmp_path / "project"), check=False).stderr
