import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcphost.testing import PluginFailed, caller
from tests.support.programs import ROOT
from tests.support.server import events, reply_of

SETTINGS = """
    from dataclasses import dataclass
    from pathlib import Path
    from typing import TypedDict
    from pydantic import BaseModel, SecretStr, field_validator

    class Model(BaseModel):
        root: Path
        port: int = 1
        key: SecretStr = SecretStr("")

        @field_validator("root")
        def is_absolute(cls, root):
            assert root.is_absolute(), "must be absolute"
            return root

    @dataclass
    class Data:
        root: Path

    class Typed(TypedDict):
        root: Path

    Schema = {"type": "object", "required": ["root"]}
    plugin = Plugin(settings=%s)

    @plugin.tool
    def show(ctx: Context):
        return repr(ctx.settings)
"""


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("Model", "Model(root=PosixPath('/a'), port=1, key=SecretStr(''))"),
        ("Data", "Data(root=PosixPath('/a'))"),
        ("Typed", "{'root': PosixPath('/a')}"),
        ("Schema", "{'root': '/a'}"),
    ],
)
def test_settings_arrive_as_their_declared_type(start_source, kind, shown):
    assert start_source(SETTINGS % kind, settings={"root": "/a"}).call("show").text == shown


def test_a_setting_from_the_environment_is_converted(start_source, monkeypatch):
    monkeypatch.setenv("SUBJECT_PORT", "8080")
    client = start_source(SETTINGS % "Model", settings={"root": "/a", "port": {"env": "SUBJECT_PORT"}})
    assert "port=8080" in client.call("show").text


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, r"set root under \[plugins.subject.settings\]"),
        ({"root": "/a", "prot": 1}, "settings: .*prot"),
        ({"root": "/a", "port": "s3cret"}, "settings: port: "),
        ({"root": "s3cret"}, "settings: root: .*must be absolute"),
    ],
)
def test_wrong_settings_are_named_without_their_values(start_source, settings, cause):
    with pytest.raises(PluginFailed, match=cause) as failed:
        start_source(SETTINGS % "Model", settings=settings)
    assert "s3cret" not in str(failed.value)


@pytest.mark.parametrize(
    "opening", ["def", "async def", "@contextlib.contextmanager\ndef", "@contextlib.asynccontextmanager\nasync def"]
)
def test_a_lifespan_sets_up_once_and_cleans_up(start_source, opening):
    client = start_source(
        f"import contextlib\n@plugin.lifespan\n{opening} lifespan(setup):\n"
        "    (setup.data_dir / 'made').write_text('up')\n"
        "    yield []\n"
        "    setup.log.info('cleaned')\n"
        "@plugin.tool\ndef count(ctx: Context):\n"
        "    ctx.lifespan.append((ctx.data_dir / 'made').read_text())\n"
        "    return ctx.lifespan\n"
    )
    assert [client.call("count").structured for _ in range(2)] == [["up"], ["up", "up"]]
    assert (client.data_dir / "made").exists()
    client.close()
    assert [record["message"] for record in client.log if record["event"] == "plugin_log"] == ["cleaned"]


def test_listing_plugins_never_runs_a_lifespan(serve):
    source = """
        @plugin.lifespan
        def lifespan(setup):
            with open(setup.data_dir / "starts", "a") as starts:
                starts.write("x")
            yield
    """
    server = serve({"once": source})
    assert server.cli_json("plugins", "show", "once")
    assert (server.state / "data" / "once" / "starts").read_text() == "x"


def test_the_context_describes_the_request(serve):
    source = """
        @plugin.tool
        def who(ctx: Context):
            return {"id": ctx.request_id, "scopes": ctx.principal.scopes, "address": ctx.address,
                    "headers": ctx.headers, "capabilities": ctx.client_capabilities}
    """
    server = serve({"who": source}, {"server": {"pass_headers": ["x-tenant"]}})
    client = server.client("stateless", capabilities={"roots": {}})
    response = client.post("tools/call", {"name": "who"}, {"X-Tenant": "acme", "X-Other": "no"})
    seen = reply_of(response)["result"]["structuredContent"]
    assert server.wait_for_log("call", request_id=seen.pop("id"))["item"] == "who"
    expected = {"scopes": ["*"], "address": "127.0.0.1", "headers": {"x-tenant": "acme"}, "capabilities": {"roots": {}}}
    assert seen == expected


def test_the_operators_log_and_the_clients_messages_are_apart(start_source):
    client = start_source("""
        @plugin.tool
        def work(ctx: Context):
            ctx.log.warning("for the operator", file="\\udcff", ratio=float("nan"), rows=[1], level=2)
            ctx.notify({"for": "the client"}, "notice")
            ctx.progress(1, 2, "half")
    """)
    reply = client.call("work", principal=caller("ada", "subject"))
    assert [(each["level"], each["data"]) for each in reply.messages] == [("notice", {"for": "the client"})]
    assert [(each["progress"], each["total"], each["message"]) for each in reply.progress] == [(1, 2, "half")]
    client.close()
    [record] = [record for record in client.log if record["event"] == "plugin_log"]
    assert (record["level"], record["message"]) == ("warning", "for the operator")
    assert record["fields"] == {"file": "\\udcff", "ratio": "nan", "rows": [1], "level": 2}


def test_a_timeout_reaches_sync_and_async_handlers(serve):
    source = """
        import asyncio, time

        @plugin.tool(timeout=0.1)
        def polls(ctx: Context):
            while not ctx.cancelled:
                time.sleep(0.01)
            ctx.log.info("polls")

        @plugin.tool(timeout=0.1)
        async def waits(ctx: Context):
            try:
                await asyncio.Event().wait()
            finally:
                ctx.log.info("waits")
    """
    server = serve({"slow": source})
    for tool in ("polls", "waits"):
        assert server.client().call(tool).status_code == 500
        server.wait_for_log("plugin_log", message=tool)


def test_sync_handlers_run_side_by_side_in_a_bounded_pool(start_source):
    client = start_source("""
        import threading
        full = threading.Barrier(40)

        @plugin.tool
        def meet():
            full.wait(60)
            return threading.get_ident()
    """)
    with ThreadPoolExecutor(80) as callers:
        threads = set(callers.map(lambda _: client.call("meet").text, range(80)))
    assert len(threads) == 40


def test_a_running_plugin_adds_and_removes_items(serve):
    source = """
        @plugin.tool
        def swap():
            try:
                plugin.tool(lambda *rest: 1, name="bad")
            except Exception as error:
                plugin.tool(lambda: 1, name="new")
                plugin.remove_tool("swap")
                return str(error)
    """
    client = serve({"live": source}).client("stateless")
    with client.listen(toolsListChanged=True) as stream:
        notices = events(stream)
        next(notices)
        assert client.text("swap") == "tool bad: parameter rest: it cannot be passed by name"
        while client.tool_names() != ["new"]:
            next(notices)
    assert client.text("new") == "1"


def test_progress_takes_any_kind_of_number(start_source):
    client = start_source("""
        from decimal import Decimal
        import numpy as np

        @plugin.tool
        def count(ctx: Context[dict, None]) -> None:
            ctx.progress(np.float32(0.5), Decimal(2), np.str_("half"))
            ctx.notify({"rows": np.int64(3)})
    """)
    reply = client.call("count")
    assert [(each["progress"], each["total"], each["message"]) for each in reply.progress] == [(0.5, 2, "half")]
    assert [each["data"] for each in reply.messages] == [{"rows": 3}]


def test_a_type_checker_knows_the_settings_and_the_lifespan(tmp_path):
    (file := tmp_path / "typed.py").write_text("""
from mcphost import Context, Setup

class Settings:
    size: int

def f(typed: Context[Settings, str], half: Context[Settings], bare: Context, setup: Setup[Settings]) -> None:
    print(typed.settings.size, typed.lifespan.upper(), half.lifespan.anything, bare.settings.anything)
    print(typed.settings.typo)
    print(typed.lifespan.typo)
    print(setup.settings.typo)
""")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}", file]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"typed.py:(\d+): error: .*\[(.*)\]", report) == [(n, "attr-defined") for n in ("9", "10", "11")]
