import asyncio
import contextlib
import os
import subprocess
import sys
import tomllib

import httpx
import pytest
import uvloop
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler

from mcphost.embedding import ConfigError, Host, Log, config_from_mapping, mount
from mcphost.transport.http import sse
from tests.support.programs import ROOT
from tests.support.server import TOKEN, WAIT_SECONDS, Client, Server, events
from tests.support.specimen import SPECIMEN, outcome, said, tool_call

OTHER_TOKEN = "another-token-0123456789"


class Everything(RequestHandler):
    def get(self):
        self.write("the application's")


@pytest.fixture
def new_host(tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_TOKEN", TOKEN)
    monkeypatch.setenv("OTHER_TOKEN", OTHER_TOKEN)

    def make(name="host", plugins=SPECIMEN, config=None, log=None):
        written = Server(tmp_path / name, plugins, config)
        return Host(config_from_mapping(tomllib.loads(written.config_file.read_text()), written.folder), log)

    return make


def embedded(hosts, visit, run=asyncio.run, route=".*", **server_options):
    """Mounts each host at its prefix, and calls `visit(http, on_loop)` from another thread."""

    async def main():
        loop = asyncio.get_running_loop()
        application = Application([(route, Everything)], xsrf_cookies=True)
        server = HTTPServer(application, **server_options)
        server.add_sockets(sockets := bind_sockets(0, "127.0.0.1"))
        origin = f"http://127.0.0.1:{sockets[0].getsockname()[1]}"
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(server.close_all_connections)
            stack.callback(server.stop)
            for prefix, host in hosts.items():
                mount(application, await stack.enter_async_context(host), prefix)
            with httpx.Client(base_url=origin, trust_env=False, timeout=WAIT_SECONDS) as http:
                await asyncio.to_thread(visit, http, lambda work: asyncio.run_coroutine_threadsafe(work, loop))

    run(main())


def test_the_example_runs():
    command, env = [sys.executable, ROOT / "examples/embedding/app.py", "0"], os.environ | {"MCP_TOKEN": TOKEN}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as example:
        try:
            url = example.stdout.readline().strip()
            with httpx.Client(trust_env=False, timeout=WAIT_SECONDS) as http:
                assert Client(http, url, "stateless", TOKEN).text("greet", name="Ada") == "Hello, Ada!"
                assert "own page" in http.get(url.removesuffix("agents/mcp")).text
        finally:
            example.terminate()
        log = example.stderr.read()
    assert example.returncode == 0
    assert all(line.startswith("{") for line in log.splitlines()), log


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_mounted_host_serves_under_its_prefix_and_leaves_other_paths_alone(new_host, run):
    def visit(http, on_loop):
        for dialect in ("plain", "session", "stateless"):
            assert Client(http, "/a.b/c/_mcp/", dialect, TOKEN).text("add", a=1, b=2) == "3"
        client = Client(http, "/a.b/c/_mcp", "session", TOKEN)
        assert len(list(events(client.post(*tool_call("steps", progress=1, count=2))))) == 3
        assert outcome(client.call("die")) == (200, "isError")
        assert client.text("add", a=1, b=2) == "3"
        assert http.post("/a.b/c/_mcp", json={}).status_code == 401
        assert http.post("/a.b/c/_mcp", headers={"Origin": "https://evil.example"}).status_code == 403
        assert http.post("/a.b/c/_mcp", content=b" " * (4 * 2**20 + 1)).status_code == 413
        assert http.get("/a.b/c/healthz").json() == {"status": "ok"}
        for path in ("/", "/_mcp", "/healthz", "/axb/c/_mcp", "/a.b/c/_mcp/more"):
            assert http.get(path).text == "the application's"

    embedded({"/a.b/c/": new_host()}, visit, run)


@pytest.mark.parametrize(
    ("route", "is_kept"), [("/console(?:/.*)?", True), ("^/console/logs$", True), ("/console-2", False), (".*", False)]
)
def test_an_application_keeps_a_route_that_names_the_consoles_path(new_host, route, is_kept):
    def visit(http, on_loop):
        assert (http.get("/console/logs").text == "the application's") == is_kept
        assert ("Sign in to the console" in http.get("/console").text) != is_kept

    embedded({"": new_host(plugins={})}, visit, route=route)


def test_two_hosts_in_one_process_share_nothing(new_host):
    first = new_host("first", config={"limits": {"tools_per_minute": 1}})
    second = new_host(
        "second", {"other": "plugin.tool(lambda: 'other', name='who')"}, {"auth": {"token_env": ["OTHER_TOKEN"]}}
    )

    def visit(http, on_loop):
        one, two = Client(http, "/one/_mcp", "session", TOKEN), Client(http, "/two/_mcp", "session", OTHER_TOKEN)
        assert "who" not in one.tool_names() and two.tool_names() == ["who"]
        assert two.post("ping", headers={"Authorization": one.headers["Authorization"]}).status_code == 401
        assert two.post("ping", headers={"Mcp-Session-Id": one.headers["Mcp-Session-Id"]}).status_code == 404
        assert ["Rate limit" in one.call("add", a=1, b=2).text for _ in range(2)] == [False, True]
        assert two.text("who") == "other"
        on_loop(first.stop()).result()
        assert two.text("who") == "other"

    embedded({"/one": first, "/two": second}, visit)


def test_stopping_ends_streams_finishes_calls_and_then_answers_503(new_host):
    slow = """
        import time

        @plugin.tool
        def slow(ctx: Context):
            ctx.progress(0)
            time.sleep(0.3)
            return "done"
    """
    host = new_host(plugins={"slow": slow})

    def visit(http, on_loop):
        client = Client(http, "/_mcp", "session", TOKEN)
        with client.listen() as notices, client.stream(*tool_call("slow", progress=1)) as call:
            on_loop(host.stop()).result()
            assert list(events(notices)) == []
            assert said(list(events(call))[-1]) == "done"
        for method in ("initialize", "tools/list"):
            assert outcome(client.post(method)) == (503, -32000)
        assert http.get("/readyz").status_code == 503
        assert http.get("/").text == "the application's"

    embedded({"": host}, visit)


def test_the_applications_xheaders_do_not_let_a_caller_pick_its_address(new_host):
    def visit(http, on_loop):
        client = Client(http, "/_mcp", "plain", TOKEN)
        claims = [{"X-Real-Ip": f"192.0.2.{n}", "X-Forwarded-For": f"192.0.2.{n}"} for n in (1, 2)]
        assert [client.post("ping", headers=claim).status_code for claim in claims] == [200, 429]

    embedded({"": new_host(plugins={}, config={"limits": {"requests_per_minute": 1}})}, visit, xheaders=True)


def test_the_log_goes_where_the_application_says(new_host):
    written = []
    with contextlib.closing(Log(written.append)) as log:
        embedded(
            {"": new_host(plugins={}, log=log)}, lambda http, _: Client(http, "/_mcp", "plain", TOKEN).post("ping")
        )
    assert b'"method":"ping"' in b"".join(written)


@pytest.mark.parametrize("reports", [{"progress": 1}, {}], ids=["after progress", "silent from the start"])
def test_a_quiet_stream_gets_keep_alive_comments(new_host, monkeypatch, reports):
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0)

    def visit(http, on_loop):
        client = Client(http, "/_mcp", "session", TOKEN)
        with client.listen() as notices, client.stream(*tool_call("hold", key="k", **reports)) as call:
            for stream in (notices, call):
                assert stream.headers["x-accel-buffering"] == "no"
                assert ": keep-alive" in (lines := stream.iter_lines())
                if stream is call:
                    client.text("release", key="k")
                    assert any('"result"' in line for line in lines)

    embedded({"": new_host()}, visit)


def test_a_host_starts_once_and_is_mounted_only_while_it_runs(new_host):
    async def main():
        host = new_host(plugins={})
        with pytest.raises(RuntimeError, match="start the host"):
            mount(Application(), host)
        async with host:
            with pytest.raises(RuntimeError, match="already been started"):
                await host.start()
            assert host.is_ready
            with pytest.raises(ValueError, match="prefix"):
                mount(Application(), host, "agents")
        with pytest.raises(RuntimeError, match="already been started"):
            await host.start()

    asyncio.run(main())


def test_configuration_from_python_gets_the_files_checks():
    with pytest.raises(ConfigError, match=r"unknown key server\.endpont \(did you mean endpoint"):
        config_from_mapping({"server": {"endpont": "/mcp"}})
