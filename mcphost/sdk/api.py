"""Everything that `from mcphost import ...` offers."""

from mcphost.protocol.accounts import Account
from mcphost.protocol.principal import Principal
from mcphost.sdk.content import Audio, EmbeddedResource, Image, Link, Message
from mcphost.sdk.context import Context, Setup
from mcphost.sdk.errors import AccountRefused, NotFound, ToolError
from mcphost.sdk.plugin import Plugin
from mcphost.sdk.questions import Elicit, InputRequired, ListRoots, Root, Sample

__all__ = [
    "Account",
    "AccountRefused",
    "Audio",
    "Context",
    "Elicit",
    "EmbeddedResource",
    "Image",
    "InputRequired",
    "Link",
    "ListRoots",
    "Message",
    "NotFound",
    "Plugin",
    "Principal",
    "Root",
    "Sample",
    "Setup",
    "ToolError",
]
