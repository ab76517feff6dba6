"""Sends requests through the official Python client, 1.x or 2.x, and prints the answers as JSON.

Standard input holds a list of visits. Each has its `requests`, and either a `stdio` command or a `url` and a `token`.
"""

import asyncio
import contextlib
import json
import sys

import mcp
from mcp import types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client


@contextlib.asynccontextmanager
async def connect(visit):
    async with contextlib.AsyncExitStack() as stack:
        if "url" in visit:
            headers = {"Authorization": f"Bearer {visit['token']}"}
            http = await stack.enter_async_context(create_mcp_http_client(headers))
            transport = streamable_http_client(visit["url"], http_client=http)
        else:
            transport = stdio_client(mcp.StdioServerParameters(**visit["stdio"]))
        if sys.argv[1] == "1.x":
            streams = await stack.enter_async_context(transport)
            client = await stack.enter_async_context(mcp.ClientSession(*streams[:2]))
            greeting = await client.initialize()
            yield client, greeting.protocolVersion, greeting.instructions
        else:
            client = await stack.enter_async_context(mcp.Client(transport, mode="auto"))
            yield client, client.protocol_version, client.instructions


async def answer(client, method, params):
    send = {
        "tools/list": client.list_tools,
        "resources/list": client.list_resources,
        "resources/templates/list": client.list_resource_templates,
        "prompts/list": client.list_prompts,
        "tools/call": client.call_tool,
        "resources/read": client.read_resource,
        "prompts/get": client.get_prompt,
        "completion/complete": lambda ref, argument: client.complete(types.PromptReference(**ref), argument),
    }[method]
    try:
        return (await send(**params)).model_dump(mode="json", by_alias=True, exclude_unset=True)
    except Exception as failure:
        error = getattr(failure, "error", None)
        return {"error": {"code": error.code, "message": error.message} if error else {"message": repr(failure)}}


async def see(visit):
    async with connect(visit) as (client, revision, instructions):
        answers = [await answer(client, method, params) for method, params in visit["requests"]]
    return {"revision": revision, "instructions": instructions, "answers": answers}


json.dump([asyncio.run(see(visit)) for visit in json.load(sys.stdin)], sys.stdout)
