"""A request's objects are freed as it ends. Left to the collector, they slow every call."""

import asyncio
import contextlib
import gc

import httpx
import pytest
import uvloop

from mcphost.config import load_config
from mcphost.host import Host
from mcphost.logs import Log
from mcphost.service.service import Service
from mcphost.transport.http.endpoint import EndpointRequest
from tests.support.operating import PLUGIN
from tests.support.server import TOKEN, Client, Server


@pytest.mark.parametrize("dialect", ["stateless", "session", "plain"])
def test_a_call_leaves_no_cycle_behind(tmp_path, monkeypatch, dialect):
    monkeypatch.setenv("MCP_TOKEN", TOKEN)
    config = load_config(Server(tmp_path, {"a": PLUGIN}).config_file)

    def requests_kept(url):
        with httpx.Client(trust_env=False) as http:
            client = Client(http, url, dialect, TOKEN)
            assert [client.text("hello") for _ in range(10)] == ["hello"] * 10
        return sum(type(each) is EndpointRequest for each in gc.get_objects())

    async def check():
        service = Service(Host(config, log), lambda: config)
        await service.start()
        gc.collect()
        gc.disable()
        try:
            assert await asyncio.to_thread(requests_kept, service.url) <= 2
        finally:
            gc.enable()
            await service.stop()

    with contextlib.closing(Log(lambda lines: None)) as log:
        uvloop.run(check())
