"""One server on the SDK that its argument names: sdk1 (session era only), sdk2 or fastmcp."""

import sys

from mcp import types

SDK = sys.argv[1]
if SDK == "sdk1":
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as Server
elif SDK == "sdk2":
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as Server
else:
    from fastmcp import Context
    from fastmcp import FastMCP as Server

server = Server(SDK)


@server.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    await ctx.report_progress(1, 2)
    return a + b


@server.tool()
def crash() -> str:
    raise ValueError("s3cret")


@server.tool()
async def grow(ctx: Context) -> None:
    server.add_tool(lambda: "new", name="grown")
    await (ctx.session.send_tool_list_changed() if SDK == "sdk1" else ctx.notify_tools_changed())


@server.tool()
async def touch(uri: str, ctx: Context) -> None:
    await ctx.notify_resource_updated(uri)


@server.tool()
async def ask(ctx: Context):
    if not ctx.input_responses:
        form = {"type": "object", "properties": {"name": {"type": "string"}}}
        question = types.ElicitRequest(params=types.ElicitRequestFormParams(message="Who?", requested_schema=form))
        return types.InputRequiredResult(input_requests={"who": question}, request_state="asked")
    return f"{ctx.request_state} {ctx.input_responses['who'].content['name']}"


@server.resource("notes://{name}")
def note(name: str) -> str:
    return name


@server.prompt()
def greet(name: str) -> str:
    return f"Hello {name}"


server.run(**{"show_banner": False} if SDK == "fastmcp" else {})  # its banner looks for updates online
