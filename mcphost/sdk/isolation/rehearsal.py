"""What the fork server does once, so that no plugin process need do it in pages of its own."""

import contextlib
from pathlib import Path
from typing import Any

import msgspec
from pydantic import BaseModel

from mcphost.protocol.channel import Launch
from mcphost.sdk import api
from mcphost.sdk.adapters.native import NativeAdapter
from mcphost.sdk.runtime.adapter import HostRequest


def rehearse() -> None:
    """Describe a plugin, since pydantic loads most of itself on first use."""
    with contextlib.suppress(ImportError, OSError):  # It is for Linux only, and the sandbox reports its absence.
        import landlockpy

        landlockpy.abi_version()  # Its first use runs ldconfig.

    for kind in (Launch, HostRequest):
        msgspec.json.Decoder(kind)  # msgspec keeps what it learns of a type.

    class Row(BaseModel):
        name: str

    def tool(count: int, text: str = "", rows: list[Row] | None = None) -> Row:
        """A tool of the usual kind."""
        return Row(name=text)

    def plain(a: float, b: bool, c: str | None, d: int | None, e: list[str], f: list[str] | None) -> dict[str, Any]:
        """Every plugin then finds the schemas of the commonest hints ready."""
        return {}

    plugin = api.Plugin()
    plugin.tool(tool)
    plugin.tool(plain)
    NativeAdapter(plugin, Path(), lambda method, params: None).describe()
