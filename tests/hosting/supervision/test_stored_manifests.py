"""A host lists a plugin that may sleep without starting it, if nothing has changed since an earlier host did."""

import json
import os
import sys
import time
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.hosting.supervision import stored_manifest
from mcphost.hosting.supervision.source_files import SourceFiles
from mcphost.hosting.supervision.stored_manifest import SelfDescription, StoredManifest
from mcphost.protocol.channel import Launch
from tests.support import plain_server
from tests.support.rest_api import RecordingApi, description
from tests.support.sandbox import needs_protection
from tests.support.server import TOKEN, Server

TOOL = "plugin.tool(name='one')(lambda: 'one')"
GROWING = """
import os

@plugin.lifespan
def life():
    plugin.tool(name="added")(lambda: "added")
    yield

@plugin.tool
def overwrite(path: str) -> str:
    try:
        open(path, "ab").close()
    except PermissionError:
        return "denied"
    return "allowed"
"""
OBJECT = """
from mcp.server.mcpserver import MCPServer

del plugin
mcp = MCPServer("object")
mcp.tool(name="one")(lambda: "one")
"""
CHANGED = ["file", "table", "secret", "pinned", "damaged"]
IMPORTING = "import {0}\nplugin.tool(name={0}.NAME)(lambda: 'one')"
IMPORTING_LATE = """
@plugin.lifespan
def life():
    import late_names
    plugin.tool(name=late_names.NAME)(lambda: "one")
    yield
"""
MODULES = ["native_names.py", "late_names.py", "object_names.py", "program/command_names.py"]
LAUNCH = Launch(
    name="one", python=None, environment={}, working_dir="/", data_dir="/", temp_root="/", memory_mb=None, sandbox=None
)
SOURCES = SourceFiles(LAUNCH, [])
DESCRIPTION = SelfDescription(False, b'{"tools":[]}', b'{"tools":[{"name":"one"}]}')


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """The second host on one state folder, the tools that the first listed, and the plugins that began asleep."""
    folder = tmp_path_factory.mktemp("stored")
    with Server(folder / "remote", {"one": TOOL}) as remote, RecordingApi() as api:
        (folder / "api.json").write_text(json.dumps(description({"/one": {"get": {"operationId": "one"}}})))
        (folder / "secret").write_text("the first secret")
        sources = dict.fromkeys(CHANGED, TOOL) | {"native": GROWING, "object": OBJECT, "empty": ""}
        sources |= {"importing": IMPORTING.format("native_names"), "late": IMPORTING_LATE}
        sources["importing_object"] = f"import object_names\n{OBJECT}"
        (folder / "program").mkdir()
        (folder / "program/main.py").write_text(f"import command_names\n{Path(plain_server.__file__).read_text()}")
        for module in MODULES:
            (folder / module).write_text("NAME = 'one'")
        (folder / "split.json").write_text(json.dumps(description({"/one": {"$ref": "part.json"}})))
        (folder / "part.json").write_text(json.dumps({"get": {"operationId": "one"}}))
        tables = {name: {} for name in sources} | {
            "script": {"command": [sys.executable, "program/main.py"]},
            "split": {"openapi": "split.json", "url": api.url},
            "command": {"command": [sys.executable, plain_server.__file__]},
            "remote": {"url": remote.url, "headers": {"Authorization": f"Bearer {TOKEN}"}},
            "api": {"openapi": "api.json", "url": api.url},
            "system": {},
            "secret": {"env": {"KEY": {"file": "secret"}}},
        }
        tables = {name: table | {"prefix": f"{name}_", "start_seconds": 120} for name, table in tables.items()}
        config = {"plugin_defaults": {"idle_seconds": 3600}, "plugins": tables}
        with Server(folder, sources, config) as server:
            listed = server.client().result("tools/list")
        tables["table"]["timeout_seconds"] = 5
        server.configure(sources | {"file": f"{TOOL}  # edited"}, config)
        (folder / "secret").write_text("the second secret")
        for module in MODULES:
            (folder / module).write_text("NAME = 'one'  # edited")
        (folder / "part.json").write_text(json.dumps({"get": {"operationId": "one"}}, indent=1))
        pins = {"format": 1, "plugins": {"pinned": {"items": {}}}}
        (folder / "mcphost.pins.json").write_text(json.dumps(pins))
        damaged = server.state / "manifests/damaged.msgpack"
        damaged.write_bytes(damaged.read_bytes().replace(b"one", b"two"))
        with server:
            plugins = server.cli_json("status")["hosts"][0]["plugins"]
            yield server, listed, {each["name"] for each in plugins if each["asleep"]}


def test_only_plugins_that_have_changed_or_offer_nothing_are_started(restarted):
    server, listed, asleep = restarted
    assert asleep == {"native", "object", "command", "remote", "api", "system"}
    expected = [tool for tool in listed["tools"] if tool["name"] != "pinned_one"]
    assert server.client().result("tools/list")["tools"] == expected


@pytest.mark.parametrize("tool", ["native_added", "object_one", "command_where", "remote_one", "api_one"])
def test_every_kind_of_plugin_wakes_at_its_first_call(restarted, tool):
    assert restarted[0].client().text(tool)


def test_what_has_passed_the_checks_is_remembered_for_each_plugin(restarted):
    assert (restarted[0].state / "manifests/empty.passed").stat().st_mode & 0o777 == 0o600


@needs_protection("hiding")
def test_no_plugin_can_write_a_stored_manifest(restarted):
    server = restarted[0]
    path = server.state / "manifests/native.msgpack"
    assert (path.stat().st_mode & 0o777, server.client().text("native_overwrite", path=str(path))) == (0o600, "denied")


def test_another_version_of_the_host_or_of_the_format_reads_nothing(tmp_path, monkeypatch):
    (stored := StoredManifest(tmp_path, "one", b"")).write(DESCRIPTION, SOURCES)
    assert stored.read() == DESCRIPTION
    with monkeypatch.context() as patch:
        patch.setattr(stored_manifest, "VERSION", "99")
        assert stored.read() is None
    [file] = Path(tmp_path, "manifests").iterdir()
    file.write_bytes(msgspec.msgpack.encode(msgspec.msgpack.decode(file.read_bytes()) | {"format": 2}))
    assert stored.read() is None


def test_nothing_is_stored_if_the_code_changed_after_the_process_was_launched(tmp_path):
    (module := tmp_path / "module.py").touch()
    sources = SourceFiles(LAUNCH, [str(module)])
    os.utime(module, ns=(0, time.time_ns()))
    (stored := StoredManifest(tmp_path, "one", b"")).write(DESCRIPTION, sources)
    assert stored.read() is None


@given(start=st.integers(0, 150), length=st.integers(0, 150), filler=st.binary(max_size=4))
def test_a_damaged_file_never_reads_as_another_description(tmp_path_factory, start, length, filler):
    folder = tmp_path_factory.getbasetemp()
    stored, file = StoredManifest(folder, "one", b""), folder / "manifests/one.msgpack"
    stored.write(DESCRIPTION, SOURCES)
    data = file.read_bytes()
    file.write_bytes(data[:start] + filler + data[start + length :])
    assert stored.read() in (None, DESCRIPTION)
