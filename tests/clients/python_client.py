"""Uses the specimen plugin through the official Python client, 1.x or 2.x, and prints what it saw as JSON.

Arguments: the mode (modern, legacy or 1.x), then a URL and a token, or else a command to run.
"""

import asyncio
import contextlib
import json
import os
import sys
import uuid

import mcp
from mcp import types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

MODE, *TARGET = sys.argv[1:]


async def elicit(context, params):
    return types.ElicitResult(action="accept", content={"value": "Ada"})


async def sample(context, params):
    return types.CreateMessageResult(role="assistant", model="m", content=types.TextContent(type="text", text="a poem"))


async def list_roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///home")])


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


@contextlib.asynccontextmanager
async def connect(**callbacks):
    async with contextlib.AsyncExitStack() as stack:
        if TARGET[0].startswith("http"):
            http = await stack.enter_async_context(create_mcp_http_client({"Authorization": f"Bearer {TARGET[1]}"}))
            transport = streamable_http_client(TARGET[0], http_client=http)
        else:
            transport = stdio_client(mcp.StdioServerParameters(command=TARGET[0], args=TARGET[1:], env=os.environ))
        if MODE == "1.x":
            streams = await stack.enter_async_context(transport)
            client = await stack.enter_async_context(mcp.ClientSession(*streams[:2], **callbacks))
            yield client, (await client.initialize()).protocolVersion
        else:
            mode = "legacy" if MODE == "legacy" else "auto"
            client = await stack.enter_async_context(mcp.Client(transport, mode=mode, **callbacks))
            yield client, client.protocol_version


async def main():
    seen, key, progressed = {}, str(uuid.uuid4()), asyncio.Event()

    async def on_progress(progress, total, message):
        seen.setdefault("progress", {"progress": progress, "message": message})
        progressed.set()

    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": list_roots}
    async with connect(**callbacks) as (client, seen["revision"]):
        seen["tools"] = plain(await client.list_tools())
        seen["resources"] = plain(await client.list_resources())
        seen["add"] = plain(await client.call_tool("add", {"a": 1, "b": 2}))
        seen["squares"] = plain(await client.call_tool("squares", {"up_to": 2}))
        seen["media"] = plain(await client.call_tool("media", {}))
        seen["routed"] = plain(await client.call_tool("routed", {"region": "Zürich", "shard": {"number": 7}}))
        seen["users"] = plain(await client.read_resource("resource://users"))
        seen["invite"] = plain(await client.get_prompt("invite", {"town": "Oslo"}))
        held = asyncio.create_task(client.call_tool("hold", {"key": key}, progress_callback=on_progress))
        await progressed.wait()
        await client.call_tool("release", {"key": key})
        seen["hold"] = plain(await held)
        seen["survey"] = plain(await client.call_tool("survey", {"key": "k"}))
    async with connect() as (client, _):
        seen["incapable"] = await outcome_of(client.call_tool("greet", {"key": "k"}))
        seen["unknown"] = await outcome_of(client.call_tool("nope", {}))
        seen["leak"] = await outcome_of(client.call_tool("leak", {}))
        seen["afterwards"] = await outcome_of(client.call_tool("add", {"a": 1, "b": 2}))
    print(json.dumps(seen))


async def outcome_of(call):
    try:
        return plain(await call)
    except Exception as error:
        return {"code": error.error.code}


asyncio.run(main())
