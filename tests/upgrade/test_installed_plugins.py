"""Plugins that a release installed and pinned go on under today's host, with no new install."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.packages import tool_returning, write_wheel
from tests.support.programs import ROOT
from tests.upgrade.released import ReleasedServer

DIARY = """
import os, mcphost, pydantic

class Entry(pydantic.BaseModel):
    text: str

@plugin.tool
def write(entry: Entry, ctx: Context) -> str:
    (ctx.data_dir / "diary").write_text(entry.text)
    return "written"

@plugin.tool
async def read(ctx: Context) -> Entry:
    return Entry(text=(ctx.data_dir / "diary").read_text())

@plugin.tool
def sdk_folder() -> str:
    return os.path.realpath(mcphost.__path__[0])
"""
# A package's own requirements can hold its environment at the lowest versions that the release allowed.
RESOLUTIONS = ["highest", "lowest-direct"]
BUNDLED_CALLS = {
    "exchange": ("get_ticker", {"symbol": "ALPHA-USD"}, "ALPHA-USD"),
    "files": ("read_file", {"path": "poem.txt"}, "a poem"),
    "people": ("create_user", {"name": "Ada"}, "Created user: Ada"),
    "sql": ("query_database", {"database": "app", "query": "SELECT name FROM fruit"}, "quince"),
    "system": ("get_memory", {}, "total_bytes"),
}


@pytest.mark.parametrize("resolution", RESOLUTIONS)
def test_an_installed_plugin_keeps_its_environment_and_data(release, tmp_path, resolution):
    old = ReleasedServer(release, tmp_path / "host")
    wheel = write_wheel(tmp_path, "diary", "1", DIARY, plugins=["diary"])
    old.cli("plugins", "install", wheel, env={"UV_RESOLUTION": resolution})
    wheel.unlink()
    with old:
        old.client().text("write", entry={"text": "before the upgrade"})
        old_sdk = Path(old.client().text("sdk_folder"))
    with old.upgraded() as today:
        listed = {each["name"]: each for each in today.cli_json("plugins", "list")}["diary"]
        assert (listed["error"], listed["status"], listed["version"]) == (None, "ok", "1")
        assert today.client().result("tools/call", {"name": "read"})["structuredContent"] == {
            "text": "before the upgrade"
        }
        assert old_sdk.is_relative_to(release.resolve())
        assert Path(today.client().text("sdk_folder")) == ROOT.resolve() / "mcphost"


def test_pins_hold_back_the_changed_item_and_no_other(release, tmp_path):
    steady = tool_returning("steady", '"as pinned"')
    old = ReleasedServer(release, tmp_path, {"notes": steady + tool_returning("changed", '"before"')})
    old.cli("plugins", "pin")
    old.write_plugin("notes", steady + "@plugin.tool\ndef changed(secret: str) -> str:\n    return secret\n")
    with old:
        assert old.client().tool_names() == ["steady"]
    with old.upgraded() as today:
        assert today.client().tool_names() == ["steady"]
        assert today.client().text("steady") == "as pinned"
        today.cli("plugins", "pin")
        assert today.client().text("changed", secret="accepted") == "accepted"


def test_the_bundled_plugins_still_work_and_match_their_pins(release, tmp_path):
    (shelf := tmp_path / "shelf").mkdir()
    (shelf / "poem.txt").write_text("a poem")
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        database.executescript("CREATE TABLE fruit (name); INSERT INTO fruit VALUES ('quince')")
    tables = {name: {} for name in BUNDLED_CALLS}
    tables["files"] = {"settings": {"roots": [str(shelf)]}}
    tables["sql"] = {"settings": {"databases": {"app": str(tmp_path / "app.db")}}}
    old = ReleasedServer(release, tmp_path / "host", config={"plugins": tables})
    folders = sorted((release / "source" / "plugins").iterdir())
    for folder in folders:
        old.cli("plugins", "install", folder)
    old.cli("plugins", "pin")
    with old.upgraded() as today:
        listed = {each["name"]: (each["status"], each["changes"]) for each in today.cli_json("plugins", "list")}
        for folder in folders:
            tool, arguments, expected = BUNDLED_CALLS[folder.name]
            assert listed[folder.name] == ("ok", [])
            assert expected in today.client().text(tool, **arguments)
