"""Carrying one session's messages straight to a server of the SDK 2.x, through its `Dispatcher` interface.

Its own dispatcher reads streams, and their queues and envelopes would make a small call a fifth slower.
"""

import asyncio
import contextvars
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner, aclose_shielded
from mcp.shared.dispatcher import CallOptions
from mcp.shared.transport_context import TransportContext

from mcphost.background import TaskSet
from mcphost.sdk.adapters.objects.streams import Carrier, OnMessage
from mcphost.sdk.runtime.bridge import JsonObject

_Params = Mapping[str, Any] | None


class DirectCarrier(Carrier):
    _runner: ServerRunner[Any]
    _context: contextvars.Context | None = None  # that of `run`, which each handler starts from

    def __init__(self, server: Any, lifespan_state: object, on_message: OnMessage) -> None:
        self._server = server
        self._lifespan_state = lifespan_state
        self._on_message = on_message
        self._early: list[JsonObject] = []
        self._handlers = TaskSet()
        self._requests: dict[int | str, _Dispatched] = {}
        self._question_ids = itertools.count()
        self._answers: dict[int, asyncio.Future[JsonObject]] = {}
        self._ended = asyncio.Event()

    async def run(self, options: Any) -> None:
        connection = Connection.for_loop(self)
        self._runner = ServerRunner(self._server, connection, self._lifespan_state, init_options=options)
        self._context = contextvars.copy_context()
        try:
            while self._early:
                self.deliver(self._early.pop(0))
            await self._ended.wait()
        finally:
            self._handlers.cancel()
            await self._handlers.wait()
            await aclose_shielded(connection)

    def end(self) -> None:
        self._ended.set()

    def deliver(self, message: JsonObject) -> None:
        method, params = message.get("method"), message.get("params")
        if self._context is None:
            self._early.append(message)
        elif method is None:
            if (answer := self._answers.get(message["id"])) and not answer.done():
                answer.set_result(message)
        elif "id" in message:
            token = (params or {}).get("_meta", {}).get("progressToken")
            request = self._requests[message["id"]] = _Dispatched(self, message["id"], token)
            self._context.run(self._handlers.start, self._answer(request, method, params))
        elif method != "notifications/cancelled":
            self._context.run(self._handlers.start, self._hear(method, params))
        elif cancelled := self._requests.get(message["params"]["requestId"]):
            cancelled.cancel_requested.set()
            cancelled.scope.cancel()

    async def _hear(self, method: str, params: _Params) -> None:
        await self._runner.on_notify(_Dispatched(self), method, params)

    async def _answer(self, request: "_Dispatched", method: str, params: _Params) -> None:
        reply: JsonObject = {"jsonrpc": "2.0", "id": request.request_id}
        try:
            with request.scope:
                reply["result"] = await self._runner.on_request(request, method, params)
        except MCPError as error:
            reply["error"] = error.error.model_dump(mode="json", exclude_none=True)
        except (Exception, SystemExit) as error:
            reply["error"] = {"code": types.INTERNAL_ERROR, "message": repr(error)}
        finally:
            del self._requests[reply["id"]]
        if not request.scope.cancel_called:
            await self._on_message(reply)

    async def notify(self, method: str, params: _Params, opts: CallOptions | None = None) -> None:
        await self._on_message({"jsonrpc": "2.0", "method": method, "params": dict(params or {})})

    async def send_raw_request(self, method: str, params: _Params, opts: CallOptions | None = None) -> JsonObject:
        identifier = next(self._question_ids)
        answer = self._answers[identifier] = asyncio.get_running_loop().create_future()
        try:
            await self._on_message({"jsonrpc": "2.0", "id": identifier, "method": method, "params": dict(params or {})})
            reply = await asyncio.wait_for(answer, opts.get("timeout") if opts else None)
        except TimeoutError:
            raise MCPError(types.REQUEST_TIMEOUT, f"Request {method!r} timed out") from None
        finally:
            del self._answers[identifier]
        if "error" in reply:
            raise MCPError(reply["error"]["code"], reply["error"]["message"])
        return dict(reply["result"])


@dataclass(slots=True)
class _Dispatched:
    """The SDK's `DispatchContext`: how the handler of one message reaches its client."""

    carrier: DirectCarrier
    request_id: int | str | None = None
    progress_token: int | None = None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    cancel_requested: anyio.Event = field(default_factory=anyio.Event)
    transport = TransportContext(kind="mcphost", can_send_request=True)
    can_send_request = True
    message_metadata = None

    async def notify(self, method: str, params: _Params, opts: CallOptions | None = None) -> None:
        await self.carrier.notify(method, params)

    async def send_raw_request(self, method: str, params: _Params, opts: CallOptions | None = None) -> JsonObject:
        return await self.carrier.send_raw_request(method, params, opts)

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        if self.progress_token is not None:
            report = {"progressToken": self.progress_token, "progress": progress, "total": total, "message": message}
            await self.notify("notifications/progress", report)
