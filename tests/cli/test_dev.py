import contextlib
import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from mcphost.manage.scaffold import write_package
from tests.support.operating import until
from tests.support.packages import publish, tool_returning, write_wheel
from tests.support.programs import require
from tests.support.server import MCPHOST, Server


def source(tool):
    return f"from mcphost import Plugin\nplugin = Plugin()\n@plugin.tool\ndef {tool}() -> str:\n    return 'hi'\n"


@contextlib.contextmanager
def developing(server, *arguments):
    server.start([*MCPHOST, "dev", *arguments], stdout=subprocess.PIPE)
    try:
        lines = []
        while lines[-1:] != ["}\n"]:
            lines.append(server.process.stdout.readline().decode())
            assert lines[-1], server.log
        pasted = json.loads("".join(lines[lines.index("{\n") :]))["mcpServers"]["mcphost"]
        client = server.client(token=pasted["headers"]["Authorization"].split()[1])
        yield SimpleNamespace(lines=lines, url=pasted["url"], client=client)
    finally:
        assert server.stop() == 0
        server.process.stdout.close()


def test_the_printed_curl_line_works_and_the_state_is_thrown_away(tmp_path):
    require(shutil.which("curl"), "curl")
    (file := tmp_path / "my tools.py").write_text(source("first"))
    (temp := tmp_path / "temp").mkdir()
    server = Server(tmp_path, config={"limits": {"tools_per_minute": 1}}, env={"TMPDIR": str(temp)})
    with developing(server, file) as dev:
        [curl] = [line for line in dev.lines if line.startswith("curl ")]
        listed = json.loads(subprocess.run(curl, shell=True, capture_output=True, check=True).stdout)
        assert [tool["name"] for tool in listed["result"]["tools"]] == ["first"]
        assert dev.url == server.url
        assert dev.url.startswith("http://127.0.0.1:")
        assert [dev.client.text("first") for _ in range(3)] == ["hi"] * 3
    assert not server.state.exists()
    assert not list(temp.iterdir())


def test_saving_the_file_or_the_configuration_reloads(tmp_path):
    (file := tmp_path / "tools.py").write_text(source("first"))
    (added := tmp_path / "elsewhere" / "added.py").parent.mkdir()
    added.write_text(source("third"))
    server = Server(tmp_path)
    with developing(server, file) as dev:
        file.write_text("def broken(")
        server.wait_for_log("reloaded", failed=["tools"])
        assert dev.client.tool_names() == ["first"]

        (draft := tmp_path / "draft").write_text(source("second"))
        draft.replace(file)  # as editors save
        until(lambda: dev.client.tool_names() == ["second"])

        server.configure({"added": added})
        until(lambda: "third" in dev.client.tool_names())
        until(lambda: added.write_text(source("fourth")) and "fourth" in dev.client.tool_names())


def test_saving_a_plugin_that_is_installed_editable_reloads(tmp_path):
    project = tmp_path / "my project"
    (module := project / "src" / "edited" / "__init__.py").parent.mkdir(parents=True)
    module.write_text(source("first"))
    (metadata := tmp_path / "site" / "edited-1.0.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: edited\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[mcphost.plugins]\nedited = edited:plugin\n")
    (metadata / "direct_url.json").write_text(json.dumps({"url": project.as_uri(), "dir_info": {"editable": True}}))
    server = Server(tmp_path / "host", env={"PYTHONPATH": f"{metadata.parent}:{project / 'src'}"})
    with developing(server) as dev:
        assert dev.client.tool_names() == ["first"]
        module.write_text(source("second"))
        until(lambda: dev.client.tool_names() == ["second"])


def test_the_file_keeps_what_the_configuration_says_of_its_plugin(tmp_path):
    (file := tmp_path / "tools.py").write_text(source("first"))
    with developing(Server(tmp_path, config={"plugins": {"tools": {"prefix": "my_"}}}), file) as dev:
        assert dev.client.tool_names() == ["my_first"]


@pytest.mark.parametrize("address", ["0.0.0.0", "::"])
def test_other_addresses_than_loopback_are_refused(tmp_path, address):
    done = Server(tmp_path).cli("dev", "--host", address, check=False)
    assert (done.returncode, done.stderr) == (2, "Error: dev listens on loopback only; use serve for other addresses\n")


def test_a_project_is_served_under_its_entry_points_name_and_reloaded(tmp_path):
    write_package(project := tmp_path / "hello")
    with developing(Server(tmp_path / "host"), project) as dev:
        assert "  hello: hello_greet\n" in dev.lines
        (project / "src" / "hello_plugin" / "__init__.py").write_text(source("second"))
        until(lambda: "second" in dev.client.tool_names())


SHOP = """
from importlib.resources import files
from mcphost import Plugin
from hello_plugin.inner.words import WORD

plugin = Plugin()
PRICE = files(__package__).joinpath("data/price.txt").read_text()

@plugin.tool
def price() -> str:
    return f"{WORD} {PRICE}"
"""


def write_shop(project):
    write_package(project)
    package = project / "src" / "hello_plugin"
    files = {"__init__.py": SHOP, "inner/__init__.py": "", "inner/words.py": "WORD = 'only'", "data/price.txt": "1"}
    for name, text in files.items():
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_text(text)
    return package


def test_a_package_with_subpackages_and_data_is_served_reloaded_and_callable(tmp_path):
    package = write_shop(project := tmp_path / "hello")
    server = Server(tmp_path / "host", {"other": "@plugin.tool\ndef home(ctx: Context): return str(ctx.data_dir)"})
    with developing(server, project) as dev:
        assert dev.client.text("price") == "only 1"
        (package / "data" / "price.txt").write_text("2")
        until(lambda: dev.client.text("price") == "only 2")
        (package / "inner" / "words.py").write_text("WORD = 'just'")
        until(lambda: dev.client.text("price") == "just 2")
        assert server.cli("call", "price").stdout == "just 2\n"
        assert server.cli("call", "home").stdout == f"{server.state / 'data' / 'other'}\n"


def test_call_never_guesses_between_a_copy_and_the_real_tool(tmp_path):
    (file := tmp_path / "tools.py").write_text(source("which").replace("'hi'", "'copy'"))
    server = Server(tmp_path / "host", {"tools": tool_returning("which", "'real'")})
    real = Server(tmp_path / "other", config={"server": {"state_dir": str(server.state)}})

    def refusal(*options):
        done = server.cli("call", "which", *options, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    assert "no running `mcphost dev PATH`" in refusal("--dev")
    with developing(server, file):
        assert "--no-dev" in refusal()
        assert server.cli("call", "which", "--dev").stdout == "copy\n"
        assert server.cli("call", "which", "--no-dev").stdout == "real\n"
        server.configure({})
        with real:
            assert "--no-dev" in refusal()


def test_a_new_dependency_gets_the_project_an_environment_and_installs_nothing(tmp_path):
    package = write_shop(project := tmp_path / "hello")
    publish(index := tmp_path / "index", write_wheel(tmp_path, "acme-words", "1", "WORD = 'merely'"))
    server = Server(tmp_path / "host", env={"UV_INDEX": index.as_uri()})
    wheel = write_wheel(tmp_path, "acme-old", "1", tool_returning("old", "'here'"), plugins=["old"])
    server.cli("plugins", "install", str(wheel))
    before = sorted((server.state / "environments").iterdir())
    metadata = (project / "pyproject.toml").read_text()
    with developing(server, project) as dev:
        (project / "pyproject.toml").write_text("[project")
        server.wait_for_log("reload_refused", cause=lambda cause: "pyproject.toml" in cause)
        assert dev.client.text("price") == "only 1"

        (project / "pyproject.toml").write_text(metadata.replace("dependencies = []", 'dependencies = ["acme-words"]'))
        server.wait_for_log("reloaded")
        (package / "inner" / "words.py").write_text("from acme_words import WORD")
        until(lambda: dev.client.text("price") == "merely 1")
        assert server.cli("call", "price").stdout == "merely 1\n"
        assert dev.client.text("old") == "here"
    assert sorted((server.state / "environments").iterdir()) == before
    assert (package / "data" / "price.txt").exists()


def test_a_folder_that_is_no_project_is_refused(tmp_path):
    done = Server(tmp_path).cli("dev", str(tmp_path), check=False)
    assert done.returncode == 2
    assert "has no pyproject.toml" in done.stderr


def test_an_init_file_is_named_for_its_package_and_tracebacks_are_text_in_a_pipe(tmp_path):
    (file := tmp_path / "shop" / "__init__.py").parent.mkdir()
    file.write_text(source("first").replace("'hi'", "1 / 0"))
    server = Server(tmp_path / "host")
    with developing(server, file) as dev:
        assert "  shop: first\n" in dev.lines
        dev.client.call("first")
        server.wait_for_log("raw", line="        return 1 / 0\n")
