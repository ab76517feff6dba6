"""Telling a server object by its class, without importing any library."""

_SERVER_CLASSES = {("fastmcp", "FastMCP"), ("mcp", "FastMCP"), ("mcp", "MCPServer"), ("mcp", "Server")}


def library_classes(value: object) -> set[tuple[str, str]]:
    """The top package and the name of each class that `value` is an instance of."""
    return {(str(kind.__module__).partition(".")[0], kind.__name__) for kind in type(value).__mro__}


def is_server_object(value: object) -> bool:
    return not _SERVER_CLASSES.isdisjoint(library_classes(value))
