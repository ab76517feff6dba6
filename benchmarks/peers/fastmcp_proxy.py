"""FastMCP's proxy of a remote server, served as python_server.py is. It is faster if all calls share one client."""

import logging
import sys

import uvicorn
import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy


async def serve(target, mode, port):
    app = create_proxy(target).http_app(json_response=True, stateless_http=mode == "stateless")
    config = uvicorn.Config(app, port=int(port), http="httptools", access_log=False, log_level="error")
    await uvicorn.Server(config).serve()


async def main(url, sharing, mode, port):
    logging.disable(logging.WARNING)
    if sharing == "shared":
        async with Client(url) as client:
            await serve(client, mode, port)
    else:
        await serve(url, mode, port)


uvloop.run(main(*sys.argv[1:]))
