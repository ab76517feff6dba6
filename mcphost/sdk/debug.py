"""`python -m mcphost.sdk.debug`: one call of a tool in this process, where a debugger can stop it."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from mcphost.protocol.call_stages import StageWriter
from mcphost.protocol.channel import CallMeta, CallOrigin
from mcphost.protocol.principal import ALL_SCOPES, Principal
from mcphost.protocol.revisions import STATELESS_REVISION
from mcphost.sdk.adapters.loading import load_export
from mcphost.sdk.adapters.native import NativeAdapter
from mcphost.sdk.errors import ArgumentError, DeclarationError
from mcphost.sdk.plugin import Plugin
from mcphost.sdk.runtime.adapter import HostParams, HostRequest


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m mcphost.sdk.debug", description="Call one tool in this process, with no sandbox and no timeout."
    )
    parser.add_argument("plugin", help="a .py file, or the name of an entry point in this Python")
    parser.add_argument("tool")
    parser.add_argument("arguments", nargs="?", type=json_object, default={}, help="a JSON object")
    parser.add_argument("--settings", type=json_object, default={}, help="a JSON object")
    given = parser.parse_args()
    try:
        plugin = load_export(given.plugin, given.plugin if given.plugin.endswith(".py") else None)
        if not isinstance(plugin, Plugin):
            parser.error(f"{given.plugin} exports no mcphost.Plugin")
        with tempfile.TemporaryDirectory(prefix="mcphost-") as data_dir:
            adapter = NativeAdapter(plugin, Path(data_dir), _show_notification)
            adapter.describe()
            adapter.configure(given.settings)
            result = asyncio.run(_call(adapter, plugin, given.tool, given.arguments))
    except (ArgumentError, DeclarationError) as error:
        parser.error(str(error))
    print(msgspec.json.encode(result).decode())


def json_object(text: str) -> dict[str, Any]:
    return msgspec.json.decode(text, type=dict[str, Any])


def _show_notification(method: str, params: dict[str, Any]) -> None:
    print(method, msgspec.json.encode(params).decode(), file=sys.stderr)


async def _call(adapter: NativeAdapter, plugin: Plugin, tool: str, arguments: dict[str, Any]) -> Any:
    await adapter.start()
    try:
        if tool not in plugin.items["tools"]:
            raise ArgumentError(f"no tool is called {tool}; there are {', '.join(plugin.items['tools'])}")
        request = HostRequest("tools/call", HostParams(arguments=msgspec.Raw(msgspec.json.encode(arguments))))
        origin = CallOrigin(
            item=tool, principal=Principal("local", "local", (ALL_SCOPES,)), request_id="debug", address=""
        )
        meta = CallMeta(version=STATELESS_REVISION, capabilities={}, progress_token=1, log_level="debug")
        return await adapter.call(request, meta, origin).run(StageWriter(None))
    finally:
        await adapter.stop()


if __name__ == "__main__":
    main()
