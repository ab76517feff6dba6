"""One server for the official SDK 1.x and 2.x and for FastMCP: `python_server.py LIBRARY TRANSPORT PORT`."""

import asyncio
import sys

import uvicorn

library, transport, port = sys.argv[1:]
if library == "sdk1":
    from mcp.server.fastmcp import Context, FastMCP
elif library == "sdk2":
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as FastMCP
else:
    from fastmcp import Context, FastMCP

server = FastMCP("remote")
cancelled = asyncio.Event()


@server.tool()
async def echo(message: str) -> str:
    return f"Echo: {message}"


@server.tool()
async def fail() -> str:
    raise RuntimeError("the database is at db.internal")


@server.tool()
async def hold(ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    try:
        await asyncio.Event().wait()
    finally:
        cancelled.set()


@server.tool()
async def wait_until_cancelled() -> str:
    await cancelled.wait()
    cancelled.clear()
    return "cancelled"


if library == "fastmcp":
    app = server.http_app()
else:
    app = server.sse_app() if transport == "sse" else server.streamable_http_app()
uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error", timeout_graceful_shutdown=1)
