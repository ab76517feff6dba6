"""A server that asks midway, as the tutorials do: `asking_server.py LIBRARY`, on stdio or else on a given port."""

import sys

import uvicorn
from pydantic import BaseModel

library, *port = sys.argv[1:]
if library == "sdk2":
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as Server
else:
    from fastmcp import Context
    from fastmcp import FastMCP as Server

server = Server(library)


class Person(BaseModel):
    name: str


@server.tool()
async def ask(ctx: Context) -> str:
    return f"Hello {(await ctx.elicit('Who?', Person)).data.name}"


if port:
    uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(port[0]), log_level="error")
else:
    server.run(**{"show_banner": False} if library == "fastmcp" else {})  # Its banner looks for updates online.
