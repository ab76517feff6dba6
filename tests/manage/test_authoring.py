import json
import sys
import tomllib

import pytest

from mcphost.hosting.errors import PluginFailure
from mcphost.manage.scaffold import write_package
from tests.support.packages import run, write_wheel


def test_a_new_package_with_an_awkward_name_passes_its_tests_and_needs_no_mcphost(tmp_path):
    write_package(project := tmp_path / "My-time_2")
    declared = tomllib.loads((project / "pyproject.toml").read_text())["project"]
    assert declared["dependencies"] == []
    assert list(declared["entry-points"]["mcphost.plugins"]) == ["My-time_2"]
    assert "3 passed" in run(sys.executable, "-m", "pytest", cwd=project)


@pytest.mark.parametrize("name", ["2fa", "a b", 'a"b', "a.b", "é", "a-", "a\n", "a" * 51])
def test_a_name_that_cannot_be_a_package_writes_nothing(tmp_path, name):
    with pytest.raises(PluginFailure, match="a name is"):
        write_package(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_new_leaves_an_existing_folder_alone(idle, tmp_path):
    (tmp_path / "hello").mkdir()
    (tmp_path / "hello" / "README.md").write_text("mine")
    done = idle.cli("plugins", "new", "hello", cwd=tmp_path, check=False)
    assert (done.returncode, done.stderr) == (1, "Error: hello exists already\n")
    assert [path.read_text() for path in (tmp_path / "hello").iterdir()] == ["mine"]


def test_check_advises_on_descriptions_and_schemas(idle):
    file = idle.write_plugin(
        "rough",
        '''
        @plugin.tool
        def do_it(name: str) -> str: ...

        @plugin.tool
        def fine(names: list[str], limit: int | None = None) -> str:
            """Look people up."""

        @plugin.tool(name="a.b", input_schema={
            "type": "object", "oneOf": [{}], "not": {"required": ["x"]},
            "properties": {"rows": {"anyOf": [{"type": "array"}]}, "$top": {"type": "integer"}, "any": {}},
        })
        def declared(arguments: dict) -> str:
            """Break clients."""

        @plugin.resource("rough://notes")
        def notes() -> str: ...
        ''',
    )
    [found] = idle.cli_json("plugins", "check", str(file))
    assert found["status"] == "ok"
    notes = found["warnings"] + found["advice"]
    expected = [
        "tool a.b: common clients refuse names",
        "tool a.b: common clients refuse oneOf",
        "tool a.b: common clients refuse the argument name $top",
        "tool do_it: it has no description",
        "tool a.b: common clients refuse not",
        "tool a.b: argument rows: common clients refuse an array without items",
        "tool a.b: argument any: some clients refuse a value with no type",
        "resource rough://notes: it has no description",
    ]
    assert [start for note in notes for start in expected if note.startswith(start)] == expected
    assert len(notes) == len(expected)


def test_check_of_a_name_fails_with_the_traceback(idle):
    idle.configure({"broken": "import not_a_module"}, {"plugins": {"broken": {"enabled": False}}})
    done = idle.cli("plugins", "check", "broken", check=False)
    assert done.returncode == 1
    assert "No module named 'not_a_module'" in done.stdout
    assert 'broken.py", line 3' in done.stdout


def test_check_of_a_package_finds_a_dependency_that_only_the_host_has(idle, tmp_path):
    wheel = write_wheel(tmp_path, "forgetful", "1", "import tornado", plugins=["forgetful"])
    done = idle.cli("plugins", "check", str(wheel), "--json", check=False)
    assert done.returncode == 1
    assert "No module named 'tornado'" in json.loads(done.stdout)[0]["error"]


@pytest.mark.parametrize(
    ("target", "cause"),
    [("nobody", "no plugin is called nobody"), ("./gone", "does not exist"), (".", "is not a Python project")],
)
def test_check_says_why_there_is_nothing_to_check(idle, target, cause):
    done = idle.cli("plugins", "check", target, cwd=idle.folder, check=False)
    assert done.returncode == 1
    assert cause in done.stderr.splitlines()[-1]


def test_check_lists_the_items_of_a_plugin_that_needs_settings(idle):
    file = idle.write_plugin(
        "keyed",
        """
        plugin = Plugin(settings={"type": "object", "required": ["api_key"]})
        plugin.tool(lambda: 1, name="find")
        plugin.resource("keyed://about")(lambda: "")
        """,
    )
    assert idle.cli("plugins", "check", str(file)).stdout.splitlines()[:4] == [
        "keyed (disabled)",
        "  tools: find",
        "  resources: keyed://about",
        "keyed: set api_key under [plugins.keyed.settings]",
    ]
