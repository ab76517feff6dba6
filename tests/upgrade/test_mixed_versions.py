"""Between `pip install` and the restart, today's commands meet the release's service. And one may try to go back."""

import pytest

from tests.support.cluster import moved
from tests.support.packages import tool_returning
from tests.support.programs import RELEASES, built_release
from tests.support.server import WAIT_SECONDS, Server
from tests.upgrade.released import STORES, ReleasedServer, new_store

PLUGIN = "import os\n" + tool_returning("pid", "str(os.getpid())")


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    with new_store(request.param, tmp_path) as store:
        yield store


def test_todays_commands_work_on_a_service_that_is_not_yet_restarted(release, store, tmp_path):
    with ReleasedServer(release, tmp_path / "host", {"demo": PLUGIN}, **store) as old:
        today = old.upgraded()
        earlier, session = old.cli_json("tokens", "create", "earlier"), old.client("session")
        assert [host["pid"] for host in today.cli_json("status")["hosts"]] == [old.process.pid]
        assert "demo" in today.cli("status").stdout
        assert today.cli("call", "pid").stdout.strip() == old.client().text("pid")

        old.write_plugin("demo", PLUGIN + tool_returning("added", '"reloaded"'))
        today.cli("reload")
        assert session.text("added") == "reloaded"

        made = today.cli_json("tokens", "create", "later")
        sessions = [old.client("session", each["token"]) for each in (earlier, made)]
        assert [each.text("added") for each in sessions] == ["reloaded"] * 2
    with today:
        assert [moved(each, today).text("added") for each in (session, *sessions)] == ["reloaded"] * 3


def test_a_service_that_knows_no_roles_gives_their_holders_nothing(store, tmp_path):
    with ReleasedServer(built_release(RELEASES[0]), tmp_path / "host", {"demo": PLUGIN}, **store) as old:
        today = old.upgraded()
        today.config_file.write_text(today.config_file.read_text() + '[roles.some]\ntools = ["demo/pid"]\n')
        token = today.cli_json("tokens", "create", "later", "--role", "some")["token"]
        assert old.client(token=token).call("pid").is_error
        assert old.client().text("pid")
    with today:
        assert today.client(token=token).text("pid")


def assert_refused(done, cause):
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and cause in line


def test_the_first_release_refuses_todays_state_folder_and_harms_nothing(tmp_path):
    old = ReleasedServer(built_release(RELEASES[0]), tmp_path)
    with old.upgraded() as today:
        token = today.cli_json("tokens", "create", "me")["token"]
    assert_refused(old.cli("tokens", "list", check=False), "and this mcphost reads up to 1")
    refused = old.cli("serve", check=False, timeout=WAIT_SECONDS)
    assert refused.returncode == 1 and "and this mcphost reads up to 1" in refused.stderr
    with today:
        assert today.client(token=token).result("ping") == {}


def test_the_first_release_refuses_todays_export_and_imports_nothing(tmp_path):
    old, today = ReleasedServer(built_release(RELEASES[0]), tmp_path / "old"), Server(tmp_path / "today")
    today.cli("tokens", "create", "me")
    today.cli("store", "export", file := tmp_path / "export.json")
    assert_refused(old.cli("store", "import", file, check=False), "and this mcphost reads 1")
    assert old.cli_json("tokens", "list") == []
