"""All that differs between the libraries. FastMCP 2 and 3 are built on the SDK 1.x, and FastMCP 4 on the SDK 2.x.

A library turns an exception into a reply before the bridge sees it, so each is hooked to note the exception on the
call. Three private names are used, for want of public ones: the attribute that holds a high-level server's low-level
one, FastMCP's `_lifespan_manager`, and `_make_error_result` of the SDK 1.x.
"""

import asyncio
import contextlib
import dataclasses
import importlib
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any

from mcp import types
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.lowlevel import NotificationOptions
from mcp.shared.message import ServerMessageMetadata

from mcphost.protocol.principal import Principal
from mcphost.sdk.adapters.objects.recognition import library_classes
from mcphost.sdk.adapters.objects.streams import Carrier, OnMessage, StreamCarrier

Handler = Callable[..., Awaitable[Any]]

# An error reply is masked unless a hook has seen where it came from, so a library that changes fails closed.
UNEXPLAINED = RuntimeError("its library gave an error that no handler raised or returned")


@dataclasses.dataclass(slots=True)
class ObjectCall:
    """A request of the host's that the server has not answered yet."""

    id: int
    method: str
    session: int  # its number
    error: BaseException | None = UNEXPLAINED  # None if an error result is one that the handler returned itself
    asked: Any = None  # the InputRequiredResult that a FastMCP handler returned


current_call = ContextVar[ObjectCall | None]("current_call", default=None)


class ServerLibrary:
    has_listens = False  # whether the server announces changes to `subscriptions/listen` requests

    def __init__(self, exported: Any, low_level: Any, calls: Mapping[Any, ObjectCall]) -> None:
        self._exported = exported
        self._server = low_level
        self._calls = calls
        self._is_fastmcp = ("fastmcp", "FastMCP") in library_classes(exported)

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """It runs once for all sessions, since one that was written for stdio may not bear a second copy."""
        async with (
            getattr(self._exported, "_lifespan_manager", contextlib.nullcontext)(),
            self._server.lifespan(self._server) as state,
        ):
            self._lifespan_state = state
            self._server.lifespan = lambda _: contextlib.nullcontext(state)
            self._add_hooks()
            yield

    def _add_hooks(self) -> None:
        raise NotImplementedError

    def carrier(self, on_message: OnMessage, is_stateless: bool) -> Carrier:
        raise NotImplementedError

    def lift_access_rules(self) -> None:
        """In this context, have FastMCP list the items that it keeps for some callers. It still checks their calls."""
        context = importlib.import_module("fastmcp.server.context") if self._is_fastmcp else None
        if context and hasattr(context, "set_transport"):  # FastMCP 2 has no such rules.
            context.set_transport("stdio")

    def sign_in(self, caller: Principal) -> None:
        """In this context, have the library's `get_access_token` describe `caller`. Its real token is not there."""
        # FastMCP would convert the SDK's class to its own several times in each call.
        module = importlib.import_module("fastmcp.server.auth" if self._is_fastmcp else "mcp.server.auth.provider")
        claims = {"sub": caller.id, "name": caller.name}
        token = module.AccessToken(token="", client_id=caller.id, scopes=list(caller.scopes), claims=claims)
        auth_context_var.set(AuthenticatedUser(token))

    def handshake_options(self) -> Any:
        options = self._server.create_initialization_options(NotificationOptions(True, True, True))
        if self.has_listens and options.capabilities.resources:
            options.capabilities.resources.subscribe = True
        return options

    def _enter(self, request_id: object) -> ObjectCall:
        """The bridge's own requests, and calls that have been cancelled, get a record that nobody reads."""
        current_call.set(call := self._calls.get(request_id) or ObjectCall(0, "", -1))
        return call


class Sdk1Library(ServerLibrary):
    def _add_hooks(self) -> None:
        logging.getLogger("mcp.server.lowlevel.server").setLevel(logging.WARNING)  # It would log every request.
        make_error_result = getattr(self._server, "_make_error_result", None)
        handlers = self._server.request_handlers

        def note_error(message: str) -> Any:
            if call := current_call.get():
                call.error = sys.exception() or RuntimeError(message)
            return make_error_result and make_error_result(message)

        def hooked(handler: Handler) -> Handler:
            async def handle(request: Any) -> Any:
                call = self._enter(self._server.request_context.request_id)
                call.error = None if make_error_result else UNEXPLAINED
                return await _noting_error(call, handler(request))

            return handle

        self._server._make_error_result = note_error
        handlers.update({kind: hooked(handler) for kind, handler in handlers.items()})

    def carrier(self, on_message: OnMessage, is_stateless: bool) -> Carrier:
        envelope: Any = types.JSONRPCMessage  # In this version it is a class.
        return StreamCarrier(self._server, on_message, envelope)


class Sdk2Library(ServerLibrary):
    """Its sessions are of the session era, the only one in which `ctx.elicit` works and a session keeps state."""

    def _add_hooks(self) -> None:
        server = self._server
        self.has_listens = server.get_request_handler("subscriptions/listen") is not None
        server.middleware.insert(0, self._outermost)
        for method in ("tools/call", "resources/read", "prompts/get"):
            if entry := server.get_request_handler(method):
                server.add_request_handler(method, entry.params_type, _asking_in_rounds(entry.handler))
        if self._exported is not server:
            for name in ("call_tool", "read_resource", "render_prompt") if self._is_fastmcp else ("call_tool",):
                setattr(self._exported, name, _noting_outcome(getattr(self._exported, name)))

    def carrier(self, on_message: OnMessage, is_stateless: bool) -> Carrier:
        from mcphost.sdk.adapters.objects.dispatch import DirectCarrier  # It cannot be imported with the SDK 1.x.

        if is_stateless:
            return StreamCarrier(self._server, on_message, lambda message: message)
        return DirectCarrier(self._server, self._lifespan_state, on_message)

    async def _outermost(self, context: Any, call_next: Handler) -> Any:
        call = self._enter(context.request_id)
        if self._exported is self._server:
            call.error = None  # A low-level server makes no result of an exception.
        return await _noting_error(call, call_next(context))


def library_of(exported: Any, calls: Mapping[Any, ObjectCall]) -> ServerLibrary:
    """`calls` holds the host's requests by id, as they come and go."""
    low_level = getattr(exported, "_mcp_server", None) or getattr(exported, "_lowlevel_server", exported)
    return (Sdk2Library if hasattr(low_level, "get_request_handler") else Sdk1Library)(exported, low_level, calls)


async def _noting_error(call: ObjectCall, work: Awaitable[Any]) -> Any:
    try:
        return await work
    except Exception as error:
        call.error = error
        raise


def _noting_outcome(method: Handler) -> Handler:
    """A handler may call another through the same method. The outermost ends last, so its outcome stands."""

    async def noting(*arguments: Any, **options: Any) -> Any:
        if (call := current_call.get()) is None:
            return await method(*arguments, **options)
        result = await _noting_error(call, method(*arguments, **options))
        call.error, call.asked = None, getattr(result, "input_required", None)
        return result

    return noting


def _asking_in_rounds(handler: Handler) -> Handler:
    """A handler that returns its questions, as the stateless era has it, gets them asked and is called again."""

    async def handle(context: Any, params: Any) -> Any:
        while True:
            try:
                result = await handler(context, params)
            except Exception:  # FastMCP refuses to return questions in the session era.
                if (call := current_call.get()) is None or call.asked is None:
                    raise
                result, call.asked = call.asked, None
            if not isinstance(result, types.InputRequiredResult):
                return result
            answers = {name: await _ask(context, each) for name, each in (result.input_requests or {}).items()}
            if not answers:
                await asyncio.sleep(0.1)  # It only wants to be called again.
            again = {**context.params, "inputResponses": answers or None, "requestState": result.request_state}
            context, params = dataclasses.replace(context, params=again), type(params).model_validate(again)

    return handle


async def _ask(context: Any, question: Any) -> Any:
    shape = {
        "elicitation/create": types.ElicitResult,
        "sampling/createMessage": types.CreateMessageResultWithTools,
        "roots/list": types.ListRootsResult,
    }[question.method]
    related = ServerMessageMetadata(related_request_id=context.request_id)
    answer = await context.session.send_request(question, shape, metadata=related)
    return answer.model_dump(by_alias=True, mode="json", exclude_none=True)
