"""The one place that decides which adapter or bridge serves a plugin."""

from pathlib import Path

from mcphost.protocol.channel import Launch
from mcphost.sdk.adapters.loading import load_export
from mcphost.sdk.adapters.mounted import MountedAdapter
from mcphost.sdk.adapters.native import NativeAdapter
from mcphost.sdk.adapters.objects.recognition import is_server_object
from mcphost.sdk.context import Notify
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.handlers.breakpoints import skip_breakpoints
from mcphost.sdk.plugin import Plugin
from mcphost.sdk.runtime.adapter import Adapter
from mcphost.sdk.runtime.bridge import Bridge


def choose_adapter(launch: Launch, notify: Notify) -> Adapter | Bridge:
    """It runs before the event loop does. The adapter may use `notify`, from any thread, from `describe` on."""
    # Each import below is made only for its own kind, so that other plugins do not need or pay for its libraries.
    if launch.upstream and launch.upstream.openapi:
        from mcphost.sdk.adapters.openapi.adapter import OpenApiAdapter

        return OpenApiAdapter(launch)
    if launch.upstream:
        from mcphost.sdk.adapters.remote.bridge import RemoteBridge

        return RemoteBridge(launch)
    skip_breakpoints()
    exported = load_export(launch.name, launch.path, launch.object, launch.entry_point)
    if isinstance(exported, Plugin):
        if launch.entry_point:
            return MountedAdapter(exported, launch, notify)
        return NativeAdapter(exported, Path(launch.data_dir), notify)
    if is_server_object(exported):
        from mcphost.sdk.adapters.objects.bridge import ObjectBridge

        return ObjectBridge(exported)
    source = f"`plugin` in {launch.path}" if launch.path else launch.object or "the entry point"
    found = "missing" if exported is None else f"not a mcphost.Plugin: its type is {type(exported).__name__}"
    raise DeclarationError(f"{source} is {found}; nor is there a FastMCP, or a server of the official SDK")
