"""Usage: mcp|fastmcp URL [DOCUMENT]. A client that knows only the server's URL, and perhaps its own document's.

It calls `whoami` once, and again for each line of input. It prints `open URL` when it wants a browser, and
`answer TEXT` for each call that succeeds.
"""

import asyncio
import sys
import webbrowser


def show(url):
    print("open", url, flush=True)


async def open_url(url):
    show(url)


def client_of(library, url, document=None):
    if library == "fastmcp":
        from fastmcp import Client
        from fastmcp.client.auth import OAuth

        webbrowser.open = show
        return Client(url, auth=OAuth(client_metadata_url=document))
    from mcp import Client
    from mcp.client.oauth import BrowserAuth

    return Client(url, auth=BrowserAuth("Python", client_metadata_url=document, open_url=open_url))


async def main():
    async with client_of(*sys.argv[1:]) as client:
        while True:
            print("answer", (await client.call_tool("whoami", {})).content[0].text, flush=True)
            if not await asyncio.to_thread(sys.stdin.readline):
                break


asyncio.run(main())
