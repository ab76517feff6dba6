"""With `idle_seconds`, a plugin's process stops when it is unused, and the next call starts another."""

import re
import time

import pytest

from tests.support import tasks
from tests.support.credentials import eventually
from tests.support.server import WAIT_SECONDS, Server, events
from tests.support.sleep import is_asleep, until_asleep
from tests.support.supervision import HOLDING, containing, exclusive, hold, in_background, is_gone, release, text_of

IDLE_SECONDS = 0.1
ANSWER = {"action": "accept", "content": {"value": "you"}}
GATED = """
import asyncio, os

@plugin.lifespan
async def life(setup):
    if (setup.data_dir / "broken").exists():
        raise RuntimeError("the database is at secret.internal")
    yield
    print("cleaning up", os.getpid())
    while (setup.data_dir / "slow").exists():
        await asyncio.sleep(0.01)

@plugin.tool
def pid() -> int:
    return os.getpid()
"""
CHANGING = """
from pathlib import Path

for name in Path.home().joinpath("names").read_text().split():
    plugin.tool(name=name)(lambda: "here")
"""
WATCHED = """
from typing import Annotated

@plugin.resource("news://today")
def today() -> str:
    return "nothing"

@plugin.tool
def greet(name: Annotated[str, Elicit("Who are you?")]) -> str:
    return f"Hello, {name}"
"""
PLUGINS = {
    "held": HOLDING,
    "working": HOLDING.replace("@plugin.tool\nasync def hold", "@plugin.tool(task='required')\nasync def hold"),
    "gated": GATED,
    "changing": CHANGING,
    "watched": WATCHED,
    "alone": exclusive(1),
    "clock": "plugin.tool(name='tick')(lambda: 'tock')",
    "awake": HOLDING,
    "empty": "",
}
CONFIG = {
    "plugin_defaults": {"idle_seconds": IDLE_SECONDS},
    "plugins": {
        "working": {"prefix": "working_"},
        "gated": {"prefix": "gated_"},
        "alone": {"prefix": "alone_"},
        "awake": {"prefix": "awake_", "idle_seconds": False},
    },
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("sleep"), PLUGINS, CONFIG)
    data(server, "changing").mkdir(parents=True)
    (data(server, "changing") / "names").write_text("kept dropped")
    with server:
        yield server


def data(server, plugin):
    return server.state / "data" / plugin


def outlast_idle_seconds(server):
    """Long enough for any plugin that was unused when this began to have gone to sleep."""
    for _ in range(2):
        until_asleep(server, "clock")
        server.client().text("tick")
    until_asleep(server, "clock")


def test_an_unused_plugin_stops_stays_listed_and_healthy_and_starts_on_the_next_call(server):
    client = server.client()
    first = client.text("pid")
    until_asleep(server, "held")
    assert "pid" in client.tool_names()
    plugins = {each["name"]: each for each in server.cli_json("status")["hosts"][0]["plugins"]}
    assert [plugins["held"][key] for key in ("status", "asleep", "pids", "restarts")] == ["ok", True, [], 0]
    assert plugins["held"]["tools"] == ["pid", "hold"]
    assert re.search(r"^held .* asleep ", server.cli("status").stdout, re.MULTILINE)
    assert client.text("pid") != first
    eventually(lambda: is_gone(first))


def test_a_plugin_that_opts_out_or_that_no_call_could_wake_stays_awake(server):
    outlast_idle_seconds(server)
    assert not is_asleep(server, "awake")
    assert not is_asleep(server, "empty")


def test_many_first_calls_share_one_start(server):
    until_asleep(server, "held")
    since = len(server.log)
    calls = [in_background(server.client().call, "hold", name=f"many{number}") for number in range(12)]
    for number in range(12):
        server.wait_for_log("plugin_output", since=since, line=f"holding many{number}")
    for number in range(12):
        release(server, "held", f"many{number}")
    assert len({text_of(call.result(WAIT_SECONDS)) for call in calls}) == 1
    assert [each["event"] for each in server.log_so_far()[since:]].count("plugin_started") == 1


def test_a_call_in_flight_keeps_it_awake(server):
    call = hold(server, "long")
    outlast_idle_seconds(server)
    assert not is_asleep(server, "held")
    release(server, "held", "long")
    assert text_of(call.result(WAIT_SECONDS))
    until_asleep(server, "held")


def test_a_call_that_arrives_while_it_stops_gets_a_new_process(server):
    client, slow = server.client(), data(server, "gated") / "slow"
    until_asleep(server, "gated")
    slow.touch()
    since = len(server.log)
    first = client.text("gated_pid")
    server.wait_for_log("plugin_output", since=since, plugin="gated", line=f"cleaning up {first}")
    assert client.text("gated_pid") != first
    slow.unlink()


def test_two_lifespans_of_an_exclusive_plugin_never_overlap(server):
    for _ in range(3):
        until_asleep(server, "alone")
        assert server.client().text("alone_version") == "1"
    until_asleep(server, "alone")
    assert not [each for each in server.log if each.get("line") == "overlap"]


def test_a_wake_that_fails_is_a_masked_error_and_is_retried(server):
    client, broken = server.client(), data(server, "gated") / "broken"
    until_asleep(server, "gated")
    broken.touch()
    since = len(server.log)
    refused = client.call("gated_pid")
    incident = server.wait_for_log("incident", since=since, plugin="gated", exception=containing("secret.internal"))
    assert (refused.status_code, "Retry-After" in refused.headers) == (503, True)
    assert f"The plugin could not start (incident {incident['incident']})" in refused.text
    assert "secret.internal" not in refused.text
    assert "gated_pid" in client.tool_names()
    broken.unlink()
    server.wait_for_log("plugin_started", since=since, plugin="gated")
    assert client.text("gated_pid")


def test_a_woken_plugin_with_other_items_is_listed_anew(server):
    client = server.client("stateless")
    until_asleep(server, "changing")
    (data(server, "changing") / "names").write_text("kept added")
    with client.listen(toolsListChanged=True) as stream:
        heard = events(stream)
        next(heard)
        assert "No longer offered" in client.call("dropped").text
        assert next(heard)["method"] == "notifications/tools/list_changed"
    assert {"kept", "added", "dropped"}.intersection(client.tool_names()) == {"kept", "added"}
    assert client.text("added") == "here"


@pytest.mark.parametrize("dialect", ["stateless", "session"])
def test_a_subscription_wakes_it_and_keeps_it_awake(server, dialect):
    client = server.client(dialect)
    until_asleep(server, "watched")
    since = len(server.log)
    with client.listen(resourceSubscriptions=["news://today"]):
        if dialect == "session":
            client.result("resources/subscribe", {"uri": "news://today"})
        server.wait_for_log("plugin_started", since=since, plugin="watched")
        outlast_idle_seconds(server)
        assert not is_asleep(server, "watched")
    until_asleep(server, "watched")


def test_a_task_wakes_it_and_keeps_it_awake(server):
    client = tasks.task_client(server)
    until_asleep(server, "working")
    task = tasks.start(client, "working_hold", name="task")
    server.wait_for_log("plugin_output", line="holding task")
    outlast_idle_seconds(server)
    assert not is_asleep(server, "working")
    release(server, "working", "task")
    assert tasks.text_of(tasks.until_ended(client, task))
    until_asleep(server, "working")


def test_a_question_that_a_stateless_client_has_yet_to_answer_keeps_it_awake(server):
    client = server.client("stateless", capabilities={"elicitation": {}})
    asking = client.result("tools/call", {"name": "greet"})
    outlast_idle_seconds(server)
    assert not is_asleep(server, "watched")
    answers = {"inputResponses": dict.fromkeys(asking["inputRequests"], ANSWER), "requestState": asking["requestState"]}
    assert client.result("tools/call", {"name": "greet", **answers})["content"][0]["text"] == "Hello, you"
    until_asleep(server, "watched")


def test_a_question_on_a_stream_keeps_it_awake(server):
    client = server.client("session", capabilities={"elicitation": {}})
    with client.stream("tools/call", {"name": "greet"}) as stream:
        question = next(heard := events(stream))
        outlast_idle_seconds(server)
        assert not is_asleep(server, "watched")
        answer = {"jsonrpc": "2.0", "id": question["id"], "result": ANSWER}
        server.http.post(server.url, json=answer, headers=client.headers)
        assert next(heard)["result"]["content"][0]["text"] == "Hello, you"
    until_asleep(server, "watched")


def test_no_call_fails_however_close_it_comes_to_the_moment_of_falling_asleep(server):
    client = server.client()
    for step in range(20):
        time.sleep(IDLE_SECONDS * (1 + step / 12))  # Any timing must pass, so this waits for nothing.
        assert (client.text("tick"), client.text("alone_version")) == ("tock", "1")


def test_a_reload_starts_only_the_sleeping_plugins_that_it_restarts(server):
    until_asleep(server, "clock")
    until_asleep(server, "held")
    since = len(server.log)
    server.cli("reload", "clock")
    server.wait_for_log("plugin_loaded", since=since, plugin="clock")
    server.wait_for_log("plugin_asleep", since=since, plugin="clock")
    assert not [each for each in server.log[since:] if each.get("plugin") == "held"]


def test_after_a_failed_reload_the_process_that_still_works_is_kept(server):
    call = hold(server, "reload")
    server.write_plugin("held", "raise RuntimeError('broken')")
    assert server.cli("reload", "held", check=False).returncode == 1
    release(server, "held", "reload")
    pid = text_of(call.result(WAIT_SECONDS))
    outlast_idle_seconds(server)
    assert server.client().text("pid") == pid
    server.write_plugin("held", HOLDING)
    server.cli("reload", "held")
    until_asleep(server, "held")
