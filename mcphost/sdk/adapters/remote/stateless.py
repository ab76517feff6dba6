"""Streamable HTTP of the stateless era: each request stands alone, and closing its stream cancels it."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mcphost.protocol.errors import Fault
from mcphost.protocol.headers import ParamHeader, declared_param_headers, mirrored_headers
from mcphost.protocol.revisions import DEFAULT_REVISION, SERVER_INFO, STATELESS_REVISION
from mcphost.sdk.adapters.remote.endpoint import (
    ERRAND_SECONDS,
    BadStatus,
    Rejected,
    RemoteEndpoint,
    ServerChanged,
    pauses,
)
from mcphost.sdk.adapters.remote.server_messages import ServerMessage, object_in
from mcphost.sdk.adapters.remote.session_keeper import SessionKeeper
from mcphost.sdk.runtime.bridge import JsonObject
from mcphost.sdk.upstream.errors import Unreachable, UpstreamError

# The errors that this era gives with a status of 400 or 404, and that so show the server to be of it still.
_OWN_FAULTS = (Fault.HEADER_MISMATCH, Fault.MISSING_CAPABILITY, Fault.UNKNOWN_METHOD, Fault.INVALID_PARAMS)
_PROBE_PARAMS = {"protocolVersion": DEFAULT_REVISION, "capabilities": {}, "clientInfo": SERVER_INFO}
_PROBE = {"jsonrpc": "2.0", "id": "probe", "method": "initialize", "params": _PROBE_PARAMS}


class _ListedTool(Struct):
    name: str
    schema: Raw = msgspec.field(name="inputSchema")


class _ToolPage(Struct):
    tools: list[Raw]


class StatelessTransport:
    def __init__(self, endpoint: RemoteEndpoint) -> None:
        self._endpoint = endpoint
        self._param_headers: dict[str, list[ParamHeader]] = {}  # by tool
        self._greeting: tuple[JsonObject, ServerMessage] | None = None  # the request, and its answer

    async def greet(self, request: JsonObject) -> ServerMessage:
        try:
            answer = await self._exchange(request)
        except Rejected as rejection:
            error = rejection.answer and rejection.answer.error
            if not (error and STATELESS_REVISION in str(object_in(error.data).get("supported"))):
                raise
            answer = await self._exchange(request)  # The specification has a client try a version that was named.
        self._greeting = self._greeting or (request, answer)
        return answer

    async def check(self, refused: Rejected | None = None) -> None:
        """Raises ServerChanged if the server now greets on other terms, and Unreachable if it refuses every greeting.

        The host then sends a `refused` request again, so that must have been turned away as the greeting is.
        """
        if self._greeting is None:
            return
        request, before = self._greeting
        try:
            now = await self._exchange(request)
        except Rejected as rejection:
            if refused and refused.answer and not rejection.repeats(refused):
                return
            await self._try_session_era()
            raise Unreachable(str(rejection)) from None
        if refused:
            return
        if now.has_fault(Fault.UNKNOWN_METHOD):
            await self._try_session_era()
        elif now.error is None and _terms_of(now) != _terms_of(before):
            raise ServerChanged

    async def _try_session_era(self) -> None:
        """Raises ServerChanged if a session begins. A gateway with no server behind it refuses that too."""
        keeper = SessionKeeper(self._endpoint, _PROBE)
        with contextlib.suppress(UpstreamError, TimeoutError):
            greeting = await asyncio.wait_for(keeper.greet(), ERRAND_SECONDS)
            await keeper.close()
            if greeting.error is None:
                raise ServerChanged

    async def request(self, request: JsonObject, endpoint: RemoteEndpoint | None = None) -> ServerMessage:
        """`endpoint` is its caller's own, if it has one. Raises UpstreamError or ServerChanged."""
        try:
            answer = await self._exchange(request, endpoint)
        except Rejected as rejection:
            if not ((refusal := rejection.answer) and refusal.has_fault(*_OWN_FAULTS)):
                await self.check(rejection)
                raise
            if refusal.has_fault(Fault.HEADER_MISMATCH) and request["method"] == "tools/call":
                self._endpoint.listener.may_have_missed_notices()  # The tool's schema must have changed.
            return refusal
        if request["method"] == "tools/list":
            self._learn_param_headers(answer.result)
        return answer

    async def listen(self, request: JsonObject) -> ServerMessage:
        """Asking for notices again does no harm, so a listen outlasts an outage. Returns when the server ends it."""
        waits, is_renewal = pauses(), False
        while True:
            try:
                return await self._exchange(request, is_renewal=is_renewal)
            except Rejected:
                with contextlib.suppress(Unreachable):
                    await self.check()
                    raise
            except BadStatus:
                raise  # The host asks again, at longer intervals than suit an outage.
            except UpstreamError:
                pass
            is_renewal = True
            await asyncio.sleep(next(waits))

    def _exchange(
        self, request: JsonObject, own: RemoteEndpoint | None = None, *, is_renewal: bool = False
    ) -> Awaitable[ServerMessage]:
        method, params = request["method"], request["params"]
        declared = self._param_headers.get(params["name"], []) if method == "tools/call" else []
        return (own or self._endpoint).exchange(request, mirrored_headers(method, params, declared), is_renewal)

    def _learn_param_headers(self, result: Raw) -> None:
        """What is malformed is passed over here. The host holds such a tool back, and says why."""
        with contextlib.suppress(ValueError, RecursionError):
            for each in msgspec.json.decode(result, type=_ToolPage).tools:
                with contextlib.suppress(ValueError, RecursionError):
                    tool = msgspec.json.decode(each, type=_ListedTool)
                    if b"x-mcp-header" in bytes(tool.schema):
                        self._param_headers[tool.name] = declared_param_headers(object_in(tool.schema))
                    else:
                        self._param_headers.pop(tool.name, None)


def _terms_of(greeting: ServerMessage) -> tuple[bool, Any]:
    result = object_in(greeting.result)
    return STATELESS_REVISION in str(result.get("supportedVersions")), result.get("capabilities")
