"""Packages with a console script and no entry point, which run as commands."""

import json
import shutil
import sysconfig
from pathlib import Path

import pytest

from mcphost.hosting.environments.installations import Environments, Installation
from mcphost.hosting.environments.scripts import server_script
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.process.sandbox_plan import missing_protections
from tests.support import plain_server
from tests.support.ecosystem import environments
from tests.support.packages import write_wheel

NEEDS_A_FOLDER = """
def serve():
    if "--folder" not in sys.argv:
        sys.exit("the option --folder is required")
    main()

def escape():
    Path(os.environ["OUTSIDE"]).touch()

def keep_notes():
    Path("notes.db").touch()
    main()
"""
HOLDS_A_SERVER = f"""
import sys
sys.path.append({sysconfig.get_path("purelib")!r})  # This saves installing the official SDK.
from mcp.server.mcpserver import MCPServer

def build(word="built"):
    made = MCPServer("kit")
    made.add_tool(lambda: word, name="word")
    return made

server = build("ready")
"""
IMPORTS_ITS_NEIGHBOUR = """
from mcphost import Plugin
from neighbour import WORD

plugin = Plugin()

@plugin.tool
def word() -> str:
    'Say the word.'
    return WORD
"""


def notes_wheel(folder, version, *scripts, requires=()):
    source = Path(plain_server.__file__).read_text() + NEEDS_A_FOLDER
    lines = "".join(f"{script} = acme_notes:{function}\n" for script, function in scripts)
    files = {f"acme_notes-{version}.dist-info/entry_points.txt": f"[console_scripts]\n{lines}"}
    return str(write_wheel(folder, "acme-notes", version, source, files=files, requires=requires))


def test_a_script_is_installed_once_it_has_its_arguments_and_then_managed_as_any_plugin(serve, tmp_path):
    server = serve()
    wheel = notes_wheel(tmp_path, "1", ("notes-mcp", "serve"), ("notes-admin", "escape"), requires=["psutil<7"])
    refused = server.cli("plugins", "install", wheel, check=False)
    assert refused.returncode == 1 and environments(server) == []
    assert "--folder is required" in refused.stderr and "args or env under [plugins.acme-notes]" in refused.stderr

    tables = {
        "acme-notes": {"args": ["--folder", "a"]},
        "second": {"plugin": "acme-notes", "args": ["--folder", "b"], "prefix": "b_"},
    }
    server.configure(config={"plugins": tables})
    assert (
        "Installed acme-notes 1 (acme-notes)" in server.cli("plugins", "install", wheel, "--with", "iniconfig").stdout
    )
    first, second = (json.loads(server.client().text(tool)) for tool in ("where", "b_where"))
    assert (first["argv"][1:], second["argv"][1:]) == (["--folder", "a"], ["--folder", "b"])
    assert shutil.which("notes-admin", path=first["env"]["PATH"])
    assert "the cause" not in server.client().call("fail_open", how="result").text
    shown = server.cli_json("plugins", "show", "second")
    assert (shown["distribution"], shown["version"], shown["items"][0]["scopes"]) == ("acme-notes", "1", ["second"])

    notes_wheel(tmp_path, "1", ("notes-mcp", "serve"), ("notes-new", "escape"))
    server.cli("plugins", "upgrade", "acme-notes")
    assert shutil.which("notes-new", path=json.loads(server.client().text("b_where"))["env"]["PATH"])
    folders = Environments(server.state)
    [upgraded] = folders.installed().values()  # The old environment may still be there, or half removed.
    assert upgraded.added == ["iniconfig"]
    assert list((folders.root / upgraded.folder).glob("lib/*/site-packages/iniconfig"))

    assert "[plugins.second] still names it" in server.cli("plugins", "uninstall", "acme-notes").stdout
    assert server.client().tool_names() == []


def test_a_script_that_does_not_speak_mcp_is_tried_in_the_sandbox_and_refused(idle, tmp_path):
    if missing := missing_protections():
        pytest.skip(f"this kernel lacks {missing}")
    idle.configure(config={"plugins": {"acme-notes": {"env": {"OUTSIDE": str(outside := tmp_path / "outside")}}}})
    done = idle.cli("plugins", "install", notes_wheel(tmp_path, "1", ("notes", "escape")), check=False)
    assert done.returncode == 1 and "PermissionError" in done.stderr and "not answer as an MCP server" in done.stderr
    assert "if the sandbox denied this, see `read`, `write`" in done.stderr
    assert not outside.exists() and environments(idle) == []


def test_a_script_can_keep_files_in_the_folder_that_it_starts_in(idle, tmp_path):
    idle.cli("plugins", "install", notes_wheel(tmp_path, "1", ("notes", "keep_notes")))
    assert (idle.state / "data" / "acme-notes" / "notes.db").exists()


def test_a_library_is_installed_before_any_file_uses_it_and_the_file_imports_its_neighbour(idle, tmp_path):
    wheel = str(write_wheel(tmp_path, "acme-kit", "1", "WORD = 'kit'"))
    refused = idle.cli("plugins", "install", wheel, check=False)
    assert refused.returncode == 1 and "under [plugins.acme-kit], set enabled = false" in refused.stderr
    idle.configure(config={"plugins": (tables := {"acme-kit": {"enabled": False}})})
    assert 'plugin = "acme-kit" can use it' in idle.cli("plugins", "install", wheel).stdout

    (idle.state.parent / "neighbour.py").write_text("from acme_kit import WORD")
    (file := idle.state.parent / "own.py").write_text(IMPORTS_ITS_NEIGHBOUR)
    idle.configure(config={"plugins": tables | {"own": {"path": str(file), "plugin": "acme-kit"}}})
    with idle:
        assert idle.client().text("word") == "kit"


def test_object_names_a_server_in_an_installed_package_or_a_function_that_builds_one(idle, tmp_path):
    tables = {
        "acme-kit": {"object": "acme_kit:server"},
        "built": {"plugin": "acme-kit", "object": "acme_kit:build", "prefix": "built_"},
    }
    idle.configure(config={"plugins": {name: table | {"start_seconds": 60} for name, table in tables.items()}})
    idle.cli("plugins", "install", str(write_wheel(tmp_path, "acme-kit", "1", HOLDS_A_SERVER)))
    with idle:
        assert [idle.client().text(tool) for tool in ("word", "built_word")] == ["ready", "built"]


@pytest.mark.parametrize(
    ("scripts", "named", "outcome"),
    [
        (["serve"], None, "serve"),
        (["acme-notes", "acme-reset"], None, "acme-notes"),
        (["acme-notes", "notes-mcp"], None, "notes-mcp"),
        (["acme-notes", "notes-mcp"], "acme-notes", "acme-notes"),
        (["a", "b"], None, "acme-notes has several scripts; set script under [plugins.x] to one of a, b"),
        (["a"], "../../b", "acme-notes has no script called ../../b; set script under [plugins.x] to one of a"),
    ],
)
def test_the_script_is_chosen_by_name_or_the_error_lists_them(scripts, named, outcome):
    try:
        found = server_script(Installation("acme-notes", "1", ["acme-notes"], "", "0" * 12, scripts), named, "x")
    except PluginFailure as failure:
        found = failure.cause
    assert found == outcome


def test_a_record_from_before_scripts_still_names_an_entry_point(tmp_path):
    record = {"distribution": "a", "version": "1", "plugins": ["b"], "source": "a", "folder": "0" * 12}
    (tmp_path / "environments").mkdir()
    (tmp_path / "environments" / "installed.json").write_text(json.dumps([record]))
    assert Environments(tmp_path).installed() == {"a": Installation(**record, scripts=None)}
