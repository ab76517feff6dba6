import contextlib
from collections import namedtuple

import pytest
from aiohttp import web
from yarl import URL

from mcphost.sdk.upstream.client import UpstreamClient

Seen = namedtuple("Seen", "method path headers body port")


@pytest.fixture
async def site():
    """Starts a server on loopback that gives every request to one handler. Returns its URL and what it was sent."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(handler, **options):
            seen = []

            async def handle(request):
                body = await request.read()
                port = request.transport.get_extra_info("peername")[1]
                seen.append(Seen(request.method, request.raw_path, request.headers, body, port))
                return await handler(request)

            await (runner := web.ServerRunner(web.Server(handle), shutdown_timeout=0.1)).setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, **options).start()
            return URL.build(scheme="https" if options else "http", host="127.0.0.1", port=runner.addresses[0][1]), seen

        yield start


@pytest.fixture
async def client(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    yield (client := UpstreamClient())
    await client.close()
