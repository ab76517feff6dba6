"""An embedded host, and a plugin that is not written for mcphost."""

import asyncio
import sys

import httpx
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application

from mcphost.config import load_config
from mcphost.embedding import Host, mount
from mcphost.logs import Log
from tests.support.approvals import GUARDED, decide, is_held, request_for, runs, said
from tests.support.programs import ROOT
from tests.support.server import TOKEN, WAIT_SECONDS, Client, Server


def test_an_embedded_host_holds_calls(tmp_path, monkeypatch):
    written = Server(tmp_path, {"db": GUARDED}, {"approvals": {"all": {"tools": ["*"], "wait_seconds": 0}}})
    monkeypatch.setenv("MCP_TOKEN", TOKEN)

    def use(url):
        with httpx.Client(timeout=WAIT_SECONDS, trust_env=False) as http:
            client = Client(http, url, "stateless", TOKEN)
            assert is_held(client, "drop", table="t")
            decide(written, request_for(written, "t"))
            assert said(client, "drop", table="t") == "dropped t"

    async def embed():
        async with Host(load_config(written.config_file), Log(lambda lines: None)) as host:
            mount(application := Application(), host, "/ai")
            (server := HTTPServer(application)).add_sockets(sockets := bind_sockets(0, "127.0.0.1"))
            try:
                await asyncio.to_thread(use, f"http://127.0.0.1:{sockets[0].getsockname()[1]}/ai/_mcp")
            finally:
                server.stop()
                await server.close_all_connections()

    asyncio.run(embed())
    assert runs("t", written) == 1


def test_a_command_s_tool_is_held(serve):
    script = ROOT / "tests/support/plain_server.py"
    plugin = {"command": [sys.executable, "-c", script.read_text()]}
    server = serve(config={"plugins": {"old": plugin}, "approvals": {"x": {"tools": ["old/*"], "wait_seconds": 0}}})
    assert is_held(server.client(), "where", table="t", read=["/dev/null"])
    decide(server, request_for(server, "t"))
    assert '"files": {"/dev/null": ""}' in server.client().text("where", table="t", read=["/dev/null"])
