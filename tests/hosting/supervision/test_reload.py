"""SIGHUP takes up new configuration and code, and fails no call."""

import signal

import pytest

from tests.support.operating import until
from tests.support.server import events
from tests.support.supervision import (
    FAULTY,
    HEALTHY,
    HOLDING,
    containing,
    hold,
    is_gone,
    release,
    steady_load,
    text_of,
)

BAD_VERSIONS = {
    "import": "import no_such_library",
    "exit": "import os\nos._exit(1)",
    "schema": "@plugin.tool(input_schema={'type': 'nonsense'})\ndef version(arguments): ...",
    "lifespan": "@plugin.lifespan\ndef life():\n    raise OSError('no database')\n    yield",
}


def version(number):
    return f"{HOLDING}\n@plugin.tool\nasync def version() -> int:\n    await asyncio.sleep(0.01)\n    return {number}\n"


def test_fifty_reloads_under_load_fail_no_call(serve):
    server = serve({"app": version(0)}, {"plugins": {"app": {"processes": 2}}})
    with steady_load(server, "version") as answers:
        for number in range(1, 51):
            server.write_plugin("app", version(number))
            assert server.reload()["failed"] == []
            assert server.client().text("version") == str(number)
    assert len(set(answers)) > 25
    assert not [record for record in server.log if record["level"] == "error"]
    until(lambda: len(list((server.state / "tmp").iterdir())) == 2)


@pytest.mark.parametrize("successor", [{"app": version(2)}, {}], ids=["upgraded", "removed"])
def test_a_call_in_flight_finishes_in_the_old_process(serve, successor):
    server = serve({"app": version(1)})
    before, held = server.client().text("pid"), hold(server, "across")
    server.configure(successor)
    server.reload()
    assert server.client().call("version").status_code == (200 if successor else 404)
    release(server, "app", "across")
    assert text_of(held.result()) == before
    until(lambda: is_gone(before))


def test_a_version_that_fails_leaves_the_old_one_serving(serve):
    server = serve({"app": version(1)})
    before = server.client().text("pid")
    with steady_load(server, "version") as answers:
        for source in BAD_VERSIONS.values():
            since = len(server.log)
            server.write_plugin("app", source)
            assert server.reload()["failed"] == ["app"]
            server.wait_for_log("incident", since=since, plugin="app", stage="reload")
    assert set(answers) == {"1"}
    assert server.client().text("pid") == before
    until(lambda: len(list((server.state / "tmp").iterdir())) == 1)


def test_a_version_that_dies_while_others_load_is_not_taken_up(serve):
    server = serve({"app": version(1)})
    dying = "import asyncio, os\n@plugin.lifespan\nasync def life():\n"
    dying += "    asyncio.get_running_loop().call_later(0.05, os._exit, 9)\n    print('pid', os.getpid())\n    yield"
    waiting = "import os, time\nwhile not os.path.exists(os.path.expanduser('~/go')):\n    time.sleep(0.01)"
    server.configure({"app": dying, "slow": waiting})
    server.process.send_signal(signal.SIGHUP)
    pid = server.wait_for_log("plugin_output", line=containing("pid"))["line"].split()[1]
    until(lambda: is_gone(pid) and (server.state / "data/slow").exists())
    release(server, "slow", "go")
    assert server.wait_for_log("reloaded")["failed"] == ["app"]
    assert server.client().text("version") == "1"


@pytest.mark.parametrize("dialect", ["session", "stateless"])
def test_clients_hear_of_added_and_removed_plugins(serve, dialect):
    server = serve({"healthy": HEALTHY})
    client = server.client(dialect)
    with client.listen(toolsListChanged=True) as stream:
        changes = (each for each in events(stream) if each["method"] == "notifications/tools/list_changed")
        for plugins, names in (({"healthy": HEALTHY, "app": HOLDING}, {"echo", "hold", "pid"}), ({}, set())):
            server.configure(plugins)
            server.reload()
            next(changes)
            assert set(client.tool_names()) == names


def test_settings_are_taken_up_and_a_bad_file_changes_nothing(serve):
    server = serve({"healthy": HEALTHY})
    server.configure({"healthy": HEALTHY}, {"plugins": {"healthy": {"prefix": "new_"}}})
    server.reload()
    server.config_file.write_text("[server]\nprot = 1\n")
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("reload_refused", cause=containing("prot"))
    assert server.client().tool_names() == ["new_echo"]


def test_a_restart_keeps_listing_what_the_lifespan_adds(serve):
    adding = """
@plugin.lifespan
async def life(setup):
    print("starting")
    while (setup.data_dir / "exits").exists() and not (setup.data_dir / "go").exists():
        await asyncio.sleep(0.01)
    plugin.tool(lambda: "here", name="added")
    yield
"""
    other = "@plugin.tool\ndef grow():\n    plugin.tool(lambda: 1, name='grown')"
    server = serve({"faulty": FAULTY + adding, "other": other})
    client, since = server.client(), len(server.log)
    client.call("exit")
    server.wait_for_log("plugin_output", since=since, line="starting")
    client.call("grow")
    assert "added" in until(lambda: "grown" in (names := client.tool_names()) and names)
    release(server, "faulty", "go")
    assert client.text("added") == "here"


def test_the_log_names_a_plugin_that_holds_up_a_load(serve, tmp_path):
    server, gate = serve(), tmp_path / "gate"
    server.configure({"slow": f"import os, time\nwhile not os.path.exists('{gate}'): time.sleep(0.05)"})
    server.process.send_signal(signal.SIGHUP)
    server.wait_for_log("plugin_awaited", plugin="slow")
    gate.touch()
    server.wait_for_log("reloaded", failed=[])
