"""Streamable HTTP of the stateless era: each request stands alone, and closing its stream cancels it."""

import asyncio
import contextlib
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mcphost.protocol.headers import ParamHeader, declared_param_headers, mirrored_headers
from mcphost.protocol.revisions import STATELESS_REVISION
from mcphost.sdk.adapters.remote.endpoint import (
    EVENT_STREAM,
    BadStatus,
    Message,
    Rejected,
    RemoteEndpoint,
    ServerChanged,
    pauses,
)
from mcphost.sdk.adapters.remote.events import EventParser
from mcphost.sdk.adapters.remote.server_messages import ServerMessage, object_in
from mcphost.sdk.upstream.errors import UpstreamError

_HEADER_MISMATCH, _UNKNOWN_METHOD = -32020, -32601
# The errors that this era gives with a status of 400 or 404, and that so show the server to be of it still.
_OWN_ERRORS = (_HEADER_MISMATCH, -32021, _UNKNOWN_METHOD, -32602)


class _ListedTool(Struct):
    name: str
    schema: Raw = msgspec.field(name="inputSchema")


class _ToolPage(Struct):
    tools: list[Raw]


class StatelessTransport:
    def __init__(self, endpoint: RemoteEndpoint) -> None:
        self._endpoint = endpoint
        self._param_headers: dict[str, list[ParamHeader]] = {}  # by tool
        self._greeting: tuple[Message, ServerMessage] | None = None  # the request, and its answer

    async def greet(self, request: Message) -> ServerMessage:
        try:
            answer = await self._exchange(request)
        except Rejected as rejection:
            error = rejection.answer and rejection.answer.error
            if not (error and STATELESS_REVISION in str(object_in(error.data).get("supported"))):
                raise
            answer = await self._exchange(request)  # The specification has a client try a version that was named.
        self._greeting = self._greeting or (request, answer)
        return answer

    async def check(self) -> None:
        """Raises ServerChanged if the server would now greet the host otherwise."""
        if self._greeting:
            request, before = self._greeting
            try:
                now = await self._exchange(request)
            except Rejected:
                raise ServerChanged from None
            is_passing_trouble = now.error and now.error.code != _UNKNOWN_METHOD
            if not is_passing_trouble and _terms_of(now) != _terms_of(before):
                raise ServerChanged

    async def request(self, request: Message, endpoint: RemoteEndpoint | None = None) -> ServerMessage:
        """`endpoint` is its caller's own, if it has one. Raises UpstreamError or ServerChanged."""
        try:
            answer = await self._exchange(request, endpoint)
        except Rejected as rejection:
            if not ((refusal := rejection.answer) and refusal.error and refusal.error.code in _OWN_ERRORS):
                await self.check()
                raise
            if refusal.error.code == _HEADER_MISMATCH and request["method"] == "tools/call":
                self._endpoint.listener.may_have_missed_notices()  # The tool's schema must have changed.
            return refusal
        if request["method"] == "tools/list":
            self._learn_param_headers(answer.result)
        return answer

    async def listen(self, request: Message) -> ServerMessage:
        """Asking for notices again does no harm, so a listen outlasts an outage. Returns when the server ends it."""
        waits, is_renewal = pauses(), False
        while True:
            try:
                return await self._exchange(request, is_renewal=is_renewal)
            except Rejected:
                await self.check()
                raise
            except BadStatus:
                raise  # The host asks again, at longer intervals than suit an outage.
            except UpstreamError:
                pass
            is_renewal = True
            await asyncio.sleep(next(waits))

    async def _exchange(
        self, request: Message, own: RemoteEndpoint | None = None, *, is_renewal: bool = False
    ) -> ServerMessage:
        endpoint, method, params = own or self._endpoint, request["method"], request["params"]
        declared = self._param_headers.get(params["name"], []) if method == "tools/call" else []
        reply = await endpoint.post(request, mirrored_headers(method, params, declared))
        if reply.content_type != EVENT_STREAM:
            return await endpoint.read_json(reply, request)
        if is_renewal:
            endpoint.listener.may_have_missed_notices()
        if answer := await endpoint.read_stream(reply, EventParser(endpoint.most_bytes), request):
            return answer
        raise endpoint.failure("it ended its reply without an answer")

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
