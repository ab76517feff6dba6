import asyncio

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


def listed(server):
    return {each["name"]: each for each in server.cli_json("plugins", "list")}


def environments(server):
    return sorted(path for path in (server.state / "environments").glob("*") if path.is_dir())


def use_official_client(url, token, mode, tool, arguments, uri):
    """The tools' names, the text of one call, and the text of one resource."""

    async def use():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=30) as http,
            Client(streamable_http_client(url, http_client=http), mode=mode) as client,
        ):
            names = [each.name for each in (await client.list_tools()).tools]
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            assert uri in [str(each.uri) for each in (await client.list_resources()).resources]
            return names, result.content[0].text, (await client.read_resource(uri)).contents[0].text

    return asyncio.run(use())
