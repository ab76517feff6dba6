"""The plugin author's API. Names load on first use, so the host and the command line never import the SDK."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcphost.sdk.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if not name[:1].isupper() and name != "__all__":
            raise AttributeError(f"module 'mcphost' has no attribute {name!r}")
        return getattr(import_module("mcphost.sdk.api"), name)
