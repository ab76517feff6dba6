"""Which of a server object's errors its caller may read.

The libraries put an exception's text into the reply, and wrap a crash in the same ToolError that authors raise on
purpose. So neither the text nor the class decides. The wrappers are taken off, and what is left reaches the caller only
if it is a class meant for callers and the author's code raised it.
"""

import traceback

from pydantic import ValidationError

from mcphost.protocol.errors import Fault
from mcphost.sdk.adapters.objects.recognition import library_classes
from mcphost.sdk.conversion.schemas import describe_problems
from mcphost.sdk.errors import NotFound, ToolError
from mcphost.sdk.handlers.other_libraries import as_own_error

_LIBRARY_MODULES = ("mcp.", "fastmcp.")
_MIDDLEWARE_MODULES = "fastmcp.server.middleware."  # The author chose these, and their refusals are for the caller.
_REFUSALS = {("mcp", "McpError"), ("mcp", "MCPError"), ("fastmcp", "AuthorizationError")}
_NOT_FOUND_ERRORS = {("fastmcp", "NotFoundError"), ("fastmcp", "DisabledError"), ("mcp", "ResourceNotFoundError")}
_MOST_WRAPPERS = 100  # A chain of causes can be a circle.


def judge(error: BaseException, method: str) -> tuple[Fault, str, str]:
    """The fault, its text, and for the operator the traceback of one that is masked."""
    for _ in range(_MOST_WRAPPERS):
        inner = error.__cause__ or error.__context__
        if inner is None or not _raised_in(error).startswith(_LIBRARY_MODULES):
            break
        if method == "resources/read" and _is_not_found(error):
            break
        error = inner
    if method == "resources/read" and _is_not_found(error):
        return Fault.UNKNOWN_RESOURCE, "", ""
    if isinstance(error, ValidationError) and _is_about_arguments(error):
        return Fault.INVALID_ARGUMENTS, describe_problems(error), ""
    if isinstance(error, Exception) and _is_deliberate(error):
        return Fault.DECLINED, str(error), ""
    report = traceback.TracebackException.from_exception(error)
    return Fault.FAILED, f"{type(error).__name__}: {report}", "".join(report.format())


def _modules_passed(error: BaseException) -> list[str]:
    return [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]


def _raised_in(error: BaseException) -> str:
    return "".join(_modules_passed(error)[-1:])


def _is_not_found(error: BaseException) -> bool:
    return isinstance(error, NotFound) or not _NOT_FOUND_ERRORS.isdisjoint(library_classes(error))


def _is_deliberate(error: Exception) -> bool:
    """One that a library raised by itself may repeat another server's exception, as a client or a proxy does."""
    module = _raised_in(error)
    if module.startswith(_LIBRARY_MODULES) and not module.startswith(_MIDDLEWARE_MODULES):
        return False
    return isinstance(as_own_error(error), ToolError) or not _REFUSALS.isdisjoint(library_classes(error))


def _is_about_arguments(error: ValidationError) -> bool:
    """The libraries name their model of a handler's arguments so. A model that the handler checks is its own affair."""
    is_named_so = error.title.endswith("Arguments") or error.title.startswith("call[")
    checkers = [module for module in _modules_passed(error) if not module.startswith(("pydantic.", "anyio."))]
    return is_named_so and "".join(checkers[-1:]).startswith(_LIBRARY_MODULES)
