"""A Tornado application with a page of its own, and an MCP endpoint at /agents/mcp.

Run it as: MCP_TOKEN=some-long-secret python examples/embedding/app.py [PORT]
"""

import asyncio
import signal
import sys
import tempfile
from pathlib import Path

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler

from mcphost.embedding import Host, config_from_mapping, mount


class HomePage(RequestHandler):
    def get(self) -> None:
        self.write("The application's own page\n")


async def main(port: int, state_dir: str) -> None:
    settings = {
        "server": {"endpoint": "/mcp", "state_dir": state_dir},
        "auth": {"token_env": ["MCP_TOKEN"]},
        "plugins": {"greeter": {"path": "greeter.py"}},
    }
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    application = Application([("/", HomePage)])
    async with Host(config_from_mapping(settings, base=Path(__file__).parent)) as host:
        mount(application, host, "/agents")
        server = HTTPServer(application)
        server.add_sockets(sockets := bind_sockets(port, "127.0.0.1"))
        print(f"http://127.0.0.1:{sockets[0].getsockname()[1]}/agents/mcp", flush=True)
        await stop.wait()
        server.stop()
    await server.close_all_connections()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:  # a real application keeps its state
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 8888, folder))
