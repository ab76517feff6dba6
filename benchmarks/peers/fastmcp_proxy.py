"""FastMCP's proxy of a URL or a Python file, served as python_server.py is. It is faster if calls share one client."""

import logging
import sys
from pathlib import Path

import uvicorn
import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy


async def serve(target, mode, port):
    app = create_proxy(target).http_app(json_response=True, stateless_http=mode == "stateless")
    config = uvicorn.Config(app, port=int(port), http="httptools", access_log=False, log_level="error")
    await uvicorn.Server(config).serve()


async def main(address, sharing, mode, port):
    logging.disable(logging.WARNING)
    target = Path(address) if address.endswith(".py") else address
    if sharing == "shared":
        async with Client(target) as client:
            await serve(client, mode, port)
    else:
        await serve(target, mode, port)


uvloop.run(main(*sys.argv[1:]))
