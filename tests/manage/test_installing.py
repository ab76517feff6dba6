import base64
import functools
import http.server
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mcphost.hosting.process.sandbox_plan import missing_protections
from mcphost.manage.scaffold import write_package
from tests.support.ecosystem import environments, listed
from tests.support.operating import until
from tests.support.packages import commit_all, publish, steady_calls, tool_returning, write_wheel
from tests.support.server import MCPHOST, Server
from tests.support.supervision import is_gone

WAITS_FOR_A_FILE = """
import asyncio

@plugin.tool
async def wait(ctx: Context) -> str:
    (ctx.data_dir / "waiting").touch()
    while not (ctx.data_dir / "go").exists():
        await asyncio.sleep(0.01)
    import late
    return late.WORD
"""

STARTS_ON_A_FILE = """
import time

@plugin.lifespan
def start(setup: Setup):
    (setup.data_dir / "waiting").touch()
    while not (setup.data_dir / "go").exists():
        time.sleep(0.01)
    yield
"""


def demo(folder, version, source=None, **options):
    source = tool_returning("which", repr(version)) if source is None else source
    return str(write_wheel(folder, "acme-demo", version, source, **{"plugins": ["demo"], **options}))


def test_plugins_that_need_conflicting_versions_of_a_library_both_run(serve, tmp_path):
    server = serve(env={"UV_INDEX": (house := tmp_path / "index").as_uri()})
    for name, version in (("old", "1"), ("new", "2")):
        publish(house, write_wheel(tmp_path, "acme-lib", version, f"VERSION = {version!r}"))
        source = "import acme_lib\n" + tool_returning(name, "acme_lib.VERSION")
        wheel = write_wheel(tmp_path, f"acme-{name}", "1", source, plugins=[name], requires=[f"acme-lib=={version}"])
        server.cli("plugins", "install", str(wheel))
    assert [server.client().text(name) for name in ("old", "new")] == ["1", "2"]
    files = [path for folder in environments(server) for path in folder.glob("lib/*/site-packages/pydantic/*.py")]
    assert {path.stat().st_nlink for path in files} == {1}


def test_a_plugin_reads_its_own_environment_but_writes_none_and_reads_no_other(serve, tmp_path):
    if missing := missing_protections():
        pytest.skip(f"this kernel lacks {missing}")
    server = serve()
    source = """
        @plugin.tool
        def can(path: str, mode: str) -> str:
            try:
                open(path, mode).close()
            except PermissionError:
                return "no"
            return "yes"
    """
    server.cli("plugins", "install", demo(tmp_path, "1", source))
    [own] = environments(server)
    server.cli("plugins", "install", str(write_wheel(tmp_path, "other", "1", "", plugins=["other"])))
    [other] = set(environments(server)) - {own}
    [sdk] = own.glob("lib/*/site-packages/mcphost")
    expected = {
        (own / "pyvenv.cfg", "r"): "yes",
        (own / "pyvenv.cfg", "a"): "no",
        (sdk / "version.py", "a"): "no",
        (other / "pyvenv.cfg", "r"): "no",
        (own.parent / "installed.json", "r"): "no",
    }
    assert {key: server.client().text("can", path=str(key[0]), mode=key[1]) for key in expected} == expected


def test_an_old_environment_outlives_its_last_call_and_is_then_removed(serve, tmp_path):
    server = serve()
    server.cli("plugins", "install", demo(tmp_path, "1", WAITS_FOR_A_FILE, files={"late.py": "WORD = 'old'"}))
    [old], data = environments(server), server.state / "data" / "demo"
    with ThreadPoolExecutor() as pool:
        call = pool.submit(server.client().text, "wait")
        until((data / "waiting").exists)
        server.cli("plugins", "install", demo(tmp_path, "2"))
        assert server.client().text("which") == "2"
        listed(server)  # another command's tidying leaves it too
        (data / "go").touch()
        assert call.result() == "old"
    until(lambda: not old.exists())
    assert len(environments(server)) == 1


def test_a_git_url_is_upgraded_to_its_new_commit(idle, tmp_path):
    write_package(project := tmp_path / "hello")
    commit_all(project)
    idle.cli("plugins", "install", f"git+{project.as_uri()}")
    source = project / "src" / "hello_plugin" / "__init__.py"
    source.write_text(source.read_text().replace("Hello,", "Howdy,"))
    commit_all(project)
    idle.cli("plugins", "upgrade")
    assert idle.cli("call", "hello_greet", '{"name": "Ada"}').stdout == "Howdy, Ada!\n"
    assert len(environments(idle)) == 1


@pytest.mark.parametrize("place", ["my work", "issue #1"])
def test_a_folder_is_installed_with_its_extras_from_any_place(idle, tmp_path, place):
    idle.env["UV_INDEX"] = (index := tmp_path / "index").as_uri()
    publish(index, write_wheel(tmp_path, "acme-lib", "1", ""))
    write_package(project := tmp_path / place / "hello")
    with (project / "pyproject.toml").open("a") as file:
        file.write('[project.optional-dependencies]\nmore = ["acme-lib"]')
    assert "+ acme-lib==1" in idle.cli("plugins", "install", "hello[more]", cwd=project.parent).stderr


def test_a_requirement_is_upgraded_within_its_bounds_and_never_brings_another_mcphost(idle, tmp_path):
    idle.env["UV_INDEX"] = (house := tmp_path / "index").as_uri()
    publish(house, write_wheel(tmp_path, "mcphost", "99", "raise SystemExit('an impostor')"))
    publish(
        house,
        write_wheel(tmp_path, "acme-base", "1", tool_returning("base", "''"), plugins=["base"], requires=["mcphost"]),
    )
    requires = ["mcphost>=0.1", "acme-base"]
    publish(house, demo(tmp_path, "1.0", requires=requires))
    idle.cli("plugins", "install", "acme-demo<2")
    publish(house, demo(tmp_path, "1.1", requires=requires))
    publish(house, demo(tmp_path, "2.0", requires=requires))
    idle.cli("plugins", "upgrade", "demo")
    assert idle.cli("call", "which").stdout == "1.1\n"
    assert "base" not in listed(idle)
    [environment] = environments(idle)
    assert [path.name for path in environment.glob("lib/*/site-packages/mcphost*")] == ["mcphost"]


def test_credentials_in_a_url_are_used_and_never_shown(idle, tmp_path):
    password, wheel = "s3cret-passw0rd", write_wheel(tmp_path, "acme-demo", "1", "", plugins=["demo"])

    class Guarded(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{password}".encode()).decode():
                return super().send_head()
            return self.send_error(401)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Guarded, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://me:{password}@127.0.0.1:{site.server_port}/{wheel.name}?key={password}"
        runs = [idle.cli("plugins", *words) for words in (["install", url], ["upgrade"], ["show", "demo", "--json"])]
        wheel.unlink()
        runs.append(idle.cli("plugins", "upgrade", check=False))
        site.shutdown()
    assert "404" in runs[-1].stderr
    assert password not in "".join(each.stdout + each.stderr for each in runs)


def test_an_install_needs_neither_settings_nor_the_secrets_of_the_service(idle, tmp_path):
    source = "plugin = Plugin(settings={'type': 'object', 'required': ['key']})"
    assert "set key under [plugins.demo.settings]" in idle.cli("plugins", "install", demo(tmp_path, "1", source)).stdout
    idle.configure(config={"plugins": {"demo": {"settings": {"key": {"env": "ONLY_IN_THE_SERVICE"}}}}})
    assert "its settings were not checked here" in idle.cli("plugins", "upgrade", "demo").stdout


@pytest.mark.parametrize("command", ["upgrade", "uninstall"])
def test_only_what_was_installed_here_is_upgraded_or_uninstalled(idle, command):
    idle.configure({"filed": ""})
    for name, cause in (("filed", "in the configuration"), ("nobody", "no installed plugin is called nobody")):
        done = idle.cli("plugins", command, name, check=False)
        assert done.returncode == 1
        assert cause in done.stderr


class TestNothingChangesWhenAnInstall:
    @pytest.fixture(scope="class")
    @classmethod
    def running(cls, tmp_path_factory):
        with Server(folder := tmp_path_factory.mktemp("host")) as server:
            server.cli("plugins", "install", demo(folder, "1"))
            yield server

    @pytest.fixture
    def server(self, running):
        record = running.state / "environments" / "installed.json"
        before = record.read_bytes(), environments(running), sorted((running.state / "data").iterdir())
        yield running
        assert running.client().text("which") == "1"
        until(lambda: environments(running) == before[1])
        assert (record.read_bytes(), before[1], sorted((running.state / "data").iterdir())) == before

    @pytest.mark.parametrize(
        ("name", "source", "options", "cause"),
        [
            ("acme-demo", "raise RuntimeError('broken')", {"plugins": ["demo"]}, "RuntimeError: broken"),
            ("acme-other", "1 / 0", {"plugins": ["other"]}, "ZeroDivisionError"),
            ("acme-other", "", {"plugins": ["demo"]}, "provided by acme-demo and acme-other"),
            ("acme-other", "", {"plugins": ["../up"]}, "must be 1 to 64 letters"),
            ("acme-other", "", {}, "provides no plugin"),
            ("acme-demo", "", {"plugins": ["demo"], "requires": ["pydantic<2"]}, "cannot be installed"),
            ("acme-demo", "", {"plugins": ["demo"], "requires": ["mcphost>=99"]}, "needs mcphost>=99"),
            ("acme-demo", "", {"plugins": ["demo"], "files": {"mcphost/version.py": ""}}, "mcphost of its own"),
        ],
    )
    def test_fails_its_checks(self, server, tmp_path, name, source, options, cause):
        since = len(server.log_so_far())
        done = server.cli("plugins", "install", str(write_wheel(tmp_path, name, "2", source, **options)), check=False)
        assert done.returncode == 1
        assert cause in done.stderr.splitlines()[-1]
        assert "reloaded" not in [record["event"] for record in server.log_so_far()[since:]]

    def test_is_refused_by_the_running_service(self, server, tmp_path):
        source = "@plugin.lifespan\ndef start():\n    raise RuntimeError('no database')\n    yield"
        with steady_calls(server, "which") as seen:
            done = server.cli("plugins", "install", demo(tmp_path, "2", source), check=False)
        assert seen == {"1"}
        assert done.returncode == 1
        assert "the running service refused demo: RuntimeError: no database" in done.stderr

    def test_wants_mcphost_from_a_registry_to_be_built(self, server, tmp_path):
        impostor = write_wheel(tmp_path, "mcphost", "99", f"open({str(ran := tmp_path / 'ran')!r}, 'w')")
        publish(tmp_path / "index", impostor)
        (tmp_path / "pyproject.toml").write_text('[build-system]\nrequires = ["mcphost"]\nbuild-backend = "mcphost"')
        local_first = {"UV_INDEX": (tmp_path / "index").as_uri()}
        done = subprocess.run(
            [*MCPHOST, "plugins", "install", tmp_path], env=server.env | local_first, capture_output=True
        )
        assert b"mcphost<0" in done.stderr
        assert not ran.exists()

    @pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
    def test_is_interrupted_while_building(self, server, tmp_path, how):
        (tmp_path / "pyproject.toml").write_text(
            '[build-system]\nrequires = []\nbuild-backend = "slow"\nbackend-path = ["."]'
        )
        (tmp_path / "slow.py").write_text("import time\nopen('started', 'w').close()\ntime.sleep(60)")
        with subprocess.Popen([*MCPHOST, "plugins", "install", tmp_path], env=server.env) as install:
            until(lambda: list(server.state.glob(f"tmp/*/work/*{tmp_path.resolve()}/started")))
            building = psutil.Process(install.pid).children(recursive=True)
            install.send_signal(how)
        assert install.returncode == 1
        assert not (tmp_path / "started").exists()
        assert len(building) >= 2  # uv and the backend
        until(lambda: all(is_gone(each.pid) for each in building))

    def test_is_interrupted_while_the_service_starts_it(self, server, tmp_path):
        command = [*MCPHOST, "plugins", "install", demo(tmp_path, "2", STARTS_ON_A_FILE)]
        data = server.state / "data" / "demo"
        with subprocess.Popen(command, env=server.env, stderr=subprocess.PIPE) as install:
            until((data / "waiting").exists)
            install.terminate()
            assert b"Switching back\n" in install.stderr
            (data / "go").touch()
            install.communicate()
        assert install.returncode == 1

    def test_is_killed_while_it_is_checked(self, server, tmp_path):
        command = [*MCPHOST, "plugins", "install", demo(tmp_path, "2", "import time; time.sleep(60)")]
        with subprocess.Popen(command, env=server.env, stderr=subprocess.PIPE) as install:
            assert b"Checking demo\n" in install.stderr
            building = environments(server)  # Once it is killed, the host may tidy up at any moment.
            install.kill()
        assert len(building) == 2
        server.reload()
