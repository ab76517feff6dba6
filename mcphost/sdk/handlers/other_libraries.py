"""Other MCP libraries' types, which would pass for arguments, data or crashes. None of them is imported."""

from collections.abc import Iterable
from typing import Any, get_origin

from mcphost.sdk.errors import DeclarationError, NotFound, ToolError

_LIBRARIES = ("mcp", "mcp_types", "fastmcp")
_CONTENT = frozenset(
    {"TextContent", "ImageContent", "AudioContent", "EmbeddedResource", "ResourceLink", "Image", "Audio", "File"}
    | {"TextResourceContents", "BlobResourceContents", "CallToolResult", "ToolResult", "ReadResourceResult"}
)
# What each of their exceptions means here. The "unexpected" ones wrap a crash, whose text is not for the caller.
_ERRORS: dict[str, type[Exception] | None]
_ERRORS = {"ToolError": ToolError, "ResourceError": ToolError, "PromptError": ToolError}
_ERRORS |= {"ResourceNotFoundError": NotFound, "UnexpectedToolError": None, "UnexpectedResourceError": None}


def _library_of(kind: type) -> str | None:
    library = kind.__module__.partition(".")[0]
    return library.removesuffix("_types") if library in _LIBRARIES else None


def as_own_error(error: Exception) -> Exception:
    """mcphost's exception for one that another library shows to callers, and otherwise `error` itself."""
    meanings = (
        _ERRORS[kind.__name__] for kind in type(error).__mro__ if kind.__name__ in _ERRORS and _library_of(kind)
    )
    return own(str(error)) if (own := next(meanings, None)) else error


def refuse_foreign_context(hints: Iterable[Any]) -> None:
    for hint in hints:
        for kind in getattr(get_origin(hint) or hint, "__mro__", ()):
            if kind.__name__ == "Context" and (library := _library_of(kind)):
                raise DeclarationError(f"this Context is {library}'s: import Context from mcphost")


def refuse_foreign_content(kinds: Iterable[Any]) -> None:
    for kind in kinds:
        if isinstance(kind, type) and kind.__name__ in _CONTENT and (library := _library_of(kind)):
            raise TypeError(
                f"this {kind.__name__} is {library}'s: return a str, data, "
                "or mcphost's own Image, Audio, EmbeddedResource or Link"
            )
