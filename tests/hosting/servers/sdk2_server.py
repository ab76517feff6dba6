"""A server of both eras, on FastMCP if its argument says so, else on the official SDK 2.x."""

import sys

from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

if sys.argv[1:] == ["fastmcp"]:
    from fastmcp import Context, FastMCP

    server = FastMCP("fastmcp")
    options = {"show_banner": False}  # its banner looks for updates online
else:
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("sdk2")
    options = {}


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
    await ctx.notify_tools_changed()


@server.tool()
async def touch(uri: str, ctx: Context) -> None:
    await ctx.notify_resource_updated(uri)


@server.tool()
async def ask(ctx: Context) -> str | InputRequiredResult:
    if not ctx.input_responses:
        form = {"type": "object", "properties": {"name": {"type": "string"}}}
        question = ElicitRequest(params=ElicitRequestFormParams(message="Who?", requested_schema=form))
        return InputRequiredResult(input_requests={"who": question}, request_state="asked")
    return f"{ctx.request_state} {ctx.input_responses['who'].content['name']}"


@server.resource("notes://{name}")
def note(name: str) -> str:
    return name


@server.prompt()
def greet(name: str) -> str:
    return f"Hello {name}"


server.run(**options)
