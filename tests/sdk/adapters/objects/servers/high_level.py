"""One server, written as its library's manual has it. LIBRARY says which, and PACKAGES where that is installed."""

import asyncio
import contextlib
import os
import sys
from typing import Annotated

sys.path.insert(0, os.environ["PACKAGES"])

from mcp import types
from pydantic import AfterValidator, BaseModel

LIBRARY = os.environ["LIBRARY"]
if LIBRARY.startswith("fastmcp"):
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import PromptError, ResourceError, ToolError
    from fastmcp.server.dependencies import get_access_token
    from fastmcp.server.middleware import Middleware
    from fastmcp.server.middleware.error_handling import ErrorHandlingMiddleware
    from fastmcp.server.middleware.rate_limiting import RateLimitingMiddleware
elif LIBRARY == "sdk1":
    from mcp.server.auth.middleware.auth_context import get_access_token
    from mcp.server.fastmcp import Context, FastMCP
    from mcp.server.fastmcp.exceptions import ResourceError, ToolError

    PromptError = ToolError
else:
    from mcp.server.auth.middleware.auth_context import get_access_token
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as FastMCP
    from mcp.server.mcpserver.exceptions import ResourceError, ToolError

    PromptError = ToolError


@contextlib.asynccontextmanager
async def lifespan(server):
    print("lifespan began")
    yield {}
    print("lifespan ended")


mcp = FastMCP(LIBRARY, instructions="Add with it.", lifespan=lifespan)


class Person(BaseModel):
    name: str


def even(number):
    if number % 2:
        raise ValueError("it must be even")
    return number


@mcp.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    await ctx.report_progress(1, 2)
    await ctx.info("adding")
    return a + b


@mcp.tool()
def halve(number: Annotated[int, AfterValidator(even)]) -> int:
    return number // 2


@mcp.tool()
def fail(how: str) -> str:
    if how == "on purpose":
        raise ToolError("No such order")
    if how == "with a cause":
        raise ToolError("No such order") from KeyError("s3cret")
    if how == "in a model":
        Person(name=["s3cret"])
    if how == "while declining":
        try:
            raise ToolError("No such order")
        except ToolError:
            raise ValueError("s3cret") from None
    raise ValueError("s3cret")


@mcp.tool()
async def who(ctx: Context) -> str:
    token = get_access_token()
    return f"{token.client_id} {token.claims['name']} {token.scopes} {token.token!r} {ctx.request_context.meta}"


@mcp.tool()
async def session(ctx: Context) -> str:
    """Something that is the same for all the calls of one session."""
    return ctx.session_id if LIBRARY.startswith("fastmcp") else str(id(ctx.session.client_params))


async def name_from(ctx):
    return (await ctx.elicit("Who?", Person)).data.name


@mcp.tool()
async def ask(ctx: Context, times: int = 1) -> str:
    try:
        return " ".join(await asyncio.gather(*(name_from(ctx) for _ in range(times))))
    except asyncio.CancelledError:
        print("the question was cancelled")
        raise


@mcp.tool()
async def ask_or_guess(ctx: Context) -> str:
    with contextlib.suppress(Exception):
        return await name_from(ctx)
    return "a guess"


@mcp.tool()
async def ask_by_returning(ctx: Context):
    if not ctx.input_responses:
        form = types.ElicitRequestFormParams(message="Who?", requested_schema=Person.model_json_schema())
        return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=form)}, request_state="Dr")
    return f"{ctx.request_state} {ctx.input_responses['who'].content['name']}"


@mcp.tool()
async def grow(ctx: Context) -> None:
    mcp.tool(name="grown")(lambda: "new")
    await (ctx.notify_tools_changed() if LIBRARY == "sdk2" else ctx.session.send_tool_list_changed())


@mcp.tool()
async def touch(ctx: Context) -> None:
    await ctx.notify_resource_updated(f"{LIBRARY}-notes://a")


@mcp.resource(LIBRARY + "-notes://{name}")
def note(name: str) -> str:
    if name == "declined":
        raise ResourceError("No such order")
    if name == "crash":
        raise ValueError("s3cret")
    return name


@mcp.prompt()
def greet(name: str) -> str:
    if name == "declined":
        raise PromptError("No such order")
    if name == "crash":
        raise ValueError("s3cret")
    return f"Hello {name}"


if LIBRARY.startswith("fastmcp"):

    class Gate(Middleware):
        async def on_call_tool(self, context, call_next):
            if context.message.arguments.get("a") == 13:
                raise ToolError("Unlucky")
            if context.message.arguments.get("a") == 14:  # The library's own middleware fails, in its own code.
                await RateLimitingMiddleware().on_request(context, type("PrivateClass", (), {})())
            return await call_next(context)

    mcp.add_middleware(ErrorHandlingMiddleware())  # It puts each exception's text into an McpError.
    mcp.add_middleware(Gate())

if LIBRARY in ("fastmcp3", "fastmcp4"):
    from fastmcp.server.auth import require_scopes

    mcp.tool(name="audit", auth=require_scopes("auditor"))(lambda: "audited")

if __name__ == "__main__":
    mcp.run()
