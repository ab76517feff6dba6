"""A session-era server on the official SDK 1.x."""

from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("sdk1")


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
    await ctx.session.send_tool_list_changed()


@server.resource("notes://{name}")
def note(name: str) -> str:
    return name


@server.prompt()
def greet(name: str) -> str:
    return f"Hello {name}"


server.run()
