"""The one place that decides which adapter serves a plugin."""

from pathlib import Path

from mcphost.protocol.channel import Launch
from mcphost.sdk.adapters.loading import load_export
from mcphost.sdk.adapters.native import NativeAdapter
from mcphost.sdk.context import Notify
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.handlers.breakpoints import skip_breakpoints
from mcphost.sdk.plugin import Plugin
from mcphost.sdk.runtime.adapter import Adapter


def choose_adapter(launch: Launch, notify: Notify) -> Adapter:
    """It runs before the event loop does. The adapter may use `notify`, from any thread, from `describe` on."""
    skip_breakpoints()
    exported = load_export(launch.name, launch.path)
    if isinstance(exported, Plugin):
        return NativeAdapter(exported, Path(launch.data_dir), notify)
    source = f"`plugin` in {launch.path}" if launch.path else "the entry point"
    found = "missing" if exported is None else f"not a mcphost.Plugin: its type is {type(exported).__name__}"
    raise DeclarationError(f"{source} is {found}")
