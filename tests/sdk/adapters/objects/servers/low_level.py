"""A low-level server of the official SDK that is installed in PACKAGES."""

import os
import sys

sys.path.insert(0, os.environ["PACKAGES"])

import mcp
from mcp import types
from mcp.server import Server

TOOLS = [types.Tool.model_validate({"name": "fail", "inputSchema": {"type": "object", "properties": {"how": {}}}})]
IS_FIRST_SDK = os.environ["LIBRARY"] == "low1"


async def fail(name, arguments):
    if arguments["how"] == "by its result":
        return types.CallToolResult.model_validate(
            {"content": [{"type": "text", "text": "No such order"}], "isError": True}
        )
    if arguments["how"] == "on purpose":
        error = types.ErrorData(code=-32602, message="No such order")
        raise mcp.McpError(error) if IS_FIRST_SDK else mcp.MCPError.from_error_data(error)
    raise ValueError("s3cret")


async def list_tools(*_):
    return types.ListToolsResult(tools=TOOLS)


if IS_FIRST_SDK:
    app = Server("low")
    app.list_tools()(list_tools)
    app.call_tool()(fail)
else:
    app = Server("low", on_list_tools=list_tools, on_call_tool=lambda _, params: fail(params.name, params.arguments))
