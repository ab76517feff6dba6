"""One session with a remote server, over either transport of the session era."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from typing import Any

from aiohttp import ClientResponse
from yarl import URL

from mcphost.background import TaskSet
from mcphost.protocol.channel import EDGE_BYTES
from mcphost.protocol.errors import Fault
from mcphost.protocol.oauth_discovery import is_same_origin
from mcphost.protocol.reply_edges import reply_id
from mcphost.sdk.adapters.remote.endpoint import (
    EVENT_STREAM,
    Rejected,
    RemoteEndpoint,
    pauses,
    run_errand,
)
from mcphost.sdk.adapters.remote.events import EventParser, ServerEvent
from mcphost.sdk.adapters.remote.server_messages import ServerMessage, object_in
from mcphost.sdk.runtime.bridge import JsonObject
from mcphost.sdk.upstream.errors import ReplyTooLarge, UpstreamError
from mcphost.sdk.upstream.personal import Unauthorized

MAX_FAILED_RESUMPTIONS = 3  # in a row
RESUME_SECONDS = 0.5  # unless the server says otherwise
_STREAM_SECONDS = 0.5  # that a new session waits for its stream; some servers send no headers until they have an event
_INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}


class SessionLost(UpstreamError):
    """The server does not know the session, so the request has not run."""


class RemoteSession(ABC):
    def __init__(self, endpoint: RemoteEndpoint) -> None:
        self.lost = asyncio.Event()
        self._endpoint = endpoint
        self._tasks = TaskSet()
        self._own_requests = 0

    @abstractmethod
    async def open(self, hello: JsonObject) -> ServerMessage:
        """The answer to `initialize`. Unless that is an error, the session is then ready."""

    @abstractmethod
    async def _exchange(self, request: JsonObject) -> ServerMessage: ...

    @abstractmethod
    async def _post(self, message: JsonObject) -> ClientResponse: ...

    async def close(self) -> None:
        self._tasks.cancel()

    async def request(self, request: JsonObject) -> ServerMessage:
        """Raises UpstreamError, which may be SessionLost."""
        try:
            return await self._exchange(request)
        except asyncio.CancelledError:
            self.tell({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request["id"]}})
            raise

    def own_request(self, method: str, params: dict[str, Any]) -> JsonObject:
        """Its id is text, and the host's are numbers."""
        self._own_requests += 1
        return {"jsonrpc": "2.0", "id": f"bridge-{self._own_requests}", "method": method, "params": params}

    def tell(self, message: JsonObject) -> None:
        """Send a notification or an answer, which nobody waits for."""
        if not self.lost.is_set():
            self._tasks.start(run_errand(self._deliver(message)))

    async def _deliver(self, message: JsonObject) -> None:
        reply = await self._post(message)
        async with reply:
            await reply.content.read(EDGE_BYTES)  # Its connection is kept only if its short body has come.

    async def _answer_in(self, rejection: Rejected, *, is_named: bool = True) -> ServerMessage:
        """Raises SessionLost only on proof that the request has not run. `is_named` says that it named a session."""
        is_as_specified = is_named and rejection.status == 404 and not rejection.answer
        if is_as_specified or await self._refuses_ping_alike(rejection):
            raise self._lose() from None
        if rejection.answer:
            return rejection.answer
        raise rejection

    async def _refuses_ping_alike(self, rejection: Rejected) -> bool:
        """Many servers tell of an unknown session with a 400, which a tool that has run may cause too."""
        try:
            await self._deliver(self.own_request("ping", {}))
        except Rejected as of_ping:
            if of_ping.answer is None:
                self.lost.set()  # The session is of no more use, whatever became of the request.
            elif of_ping.answer.has_fault(Fault.UNKNOWN_METHOD):
                return False
            return of_ping.repeats(rejection)
        except UpstreamError:
            pass  # The ping's own trouble says nothing of the request.
        return False

    def _lose(self) -> SessionLost:
        self.lost.set()
        return SessionLost(str(self._endpoint.failure("it has ended the session")))


class StreamableSession(RemoteSession):
    """Each request is answered on its own POST, and a GET stream brings what belongs to none."""

    def __init__(self, endpoint: RemoteEndpoint) -> None:
        super().__init__(endpoint)
        self._headers: dict[str, str] = {}
        self._listening: asyncio.Task[None] | None = None
        self._tried = asyncio.Event()  # The server has answered the stream's request, or has had long enough.
        self._stream_seconds = _STREAM_SECONDS

    async def open(self, hello: JsonObject) -> ServerMessage:
        reply = await self._post(hello)
        if identifier := reply.headers.get("Mcp-Session-Id"):
            self._headers["Mcp-Session-Id"] = identifier
        answer = await self._read_answer(reply, hello)
        if answer.error is None:
            self._headers["MCP-Protocol-Version"] = str(object_in(answer.result).get("protocolVersion"))
            await self._deliver(_INITIALIZED)
            await self._have_stream()
        return answer

    async def _have_stream(self) -> None:
        """A server may ask a call's questions there, so a stream that was let go is opened again first."""
        if (self._listening is None or self._listening.cancelling()) and not self.lost.is_set():
            self._tried = asyncio.Event()
            self._listening = self._tasks.start(self._listen(self._tried))
            self._endpoint.hold_stream(self._listening)
        if not (tried := self._tried).is_set():
            try:
                await asyncio.wait_for(tried.wait(), self._stream_seconds)
            except TimeoutError:
                tried.set()
                self._stream_seconds = _STREAM_SECONDS / 10  # Later calls are not held up for so long.

    async def close(self) -> None:
        await super().close()
        if "Mcp-Session-Id" in self._headers and not self.lost.is_set():
            await run_errand(self._endpoint.delete(self._headers))

    async def _post(self, message: JsonObject) -> ClientResponse:
        return await self._endpoint.post(message, self._headers)

    async def _exchange(self, request: JsonObject) -> ServerMessage:
        await self._have_stream()
        try:
            reply = await self._post(request)
        except Rejected as rejection:
            return await self._answer_in(rejection, is_named="Mcp-Session-Id" in self._headers)
        return await self._read_answer(reply, request)

    async def _read_answer(self, reply: ClientResponse, request: JsonObject) -> ServerMessage:
        """A stream that ends early is resumed if its events have ids. The request itself is never sent again."""
        endpoint, failures = self._endpoint, 0
        if reply.content_type != EVENT_STREAM:
            return await endpoint.read_json(reply, request)
        parser = EventParser(endpoint.most_bytes)
        stream: ClientResponse | None = reply
        while True:
            try:
                if stream is None:
                    stream, failures = await self._open_stream(parser), 0
                if answer := await endpoint.read_stream(stream, parser, request, self):
                    return answer
            except (ReplyTooLarge, Rejected) as error:
                raise UpstreamError(str(error)) from None  # The call has begun, so it was not rejected.
            except UpstreamError:
                if not parser.last_id or (failures := failures + 1) > MAX_FAILED_RESUMPTIONS:
                    raise
            if not parser.last_id:
                raise endpoint.failure("it ended its reply without an answer")
            await asyncio.sleep(RESUME_SECONDS if parser.retry_seconds is None else max(parser.retry_seconds, 0.01))
            stream, parser = None, EventParser(endpoint.most_bytes, parser)

    async def _open_stream(self, parser: EventParser) -> ClientResponse:
        position = {"Last-Event-ID": parser.last_id} if parser.last_id else {}
        return await self._endpoint.open_stream(self._headers | position)

    async def _listen(self, tried: asyncio.Event) -> None:
        """Keep the GET stream open, if the server has one."""
        endpoint, parser, has_gap = self._endpoint, EventParser(self._endpoint.most_bytes), False
        for pause in pauses():
            with contextlib.suppress(UpstreamError):
                try:
                    stream = await self._open_stream(parser)
                except Unauthorized:
                    self._listening = None  # Only a later call can bring a better token.
                    return
                except Rejected as rejection:
                    if (has_gap or rejection.status in (400, 404)) and await self._refuses_ping_alike(rejection):
                        self.lost.set()
                    if self.lost.is_set() or not parser.last_id:
                        return
                    parser.last_id = ""  # It no longer has that event, but may give a fresh stream.
                    continue
                finally:
                    tried.set()
                if has_gap and not parser.last_id:
                    endpoint.listener.may_have_missed_notices()
                await endpoint.read_stream(stream, parser, None, self)
            await asyncio.sleep(max(pause, parser.retry_seconds or 0))
            parser, has_gap = EventParser(endpoint.most_bytes, parser), True


class SseSession(RemoteSession):
    """The HTTP+SSE transport of 2024-11-05: one GET stream names a URL to post to, and then brings every answer."""

    def __init__(self, endpoint: RemoteEndpoint) -> None:
        super().__init__(endpoint)
        self._reading: asyncio.Task[None]
        self._post_url: asyncio.Future[URL] = asyncio.get_running_loop().create_future()
        self._awaited: dict[int | str | None, asyncio.Future[ServerMessage | UpstreamError]] = {}

    async def open(self, hello: JsonObject) -> ServerMessage:
        self._reading = reading = self._tasks.start(self._read(await self._endpoint.open_stream({})))
        either: list[asyncio.Future[Any]] = [self._post_url, reading]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._post_url.done():
            raise self._endpoint.failure("its event stream does not begin with a URL of its own origin to post to")
        answer = await self._exchange(hello)
        if answer.error is None:
            await self._deliver(_INITIALIZED)
            self._endpoint.hold_stream(reading)
        return answer

    async def _post(self, message: JsonObject) -> ClientResponse:
        return await self._endpoint.post(message, {}, self._post_url.result())

    async def _exchange(self, request: JsonObject) -> ServerMessage:
        if self.lost.is_set() or self._reading.cancelling():
            raise self._lose()
        self._awaited[request["id"]] = asyncio.get_running_loop().create_future()
        try:
            await self._deliver(request)
            if isinstance(answer := await self._awaited[request["id"]], UpstreamError):
                raise answer
        except Rejected as rejection:
            return await self._answer_in(rejection)
        finally:
            del self._awaited[request["id"]]
        return answer

    async def _read(self, stream: ClientResponse) -> None:
        endpoint = self._endpoint
        try:
            with contextlib.suppress(UpstreamError, ValueError):
                async for event in endpoint.events(stream, EventParser(endpoint.most_bytes), is_shared=True):
                    if event.name == b"endpoint" and not self._post_url.done():
                        url = stream.url.join(URL(event.data.decode().strip()))
                        if not is_same_origin(url, endpoint.url):
                            return  # It would get the credential.
                        self._post_url.set_result(url)
                    elif event.name == b"message":
                        self._take(event)
        finally:
            stream.close()
            self.lost.set()
            for identifier in self._awaited:
                self._settle(identifier, endpoint.failure("its event stream ended before it had answered"))

    def _take(self, event: ServerEvent) -> None:
        if event.is_cut:
            self._settle(reply_id(event.data, event.data[-EDGE_BYTES:]), ReplyTooLarge(self._endpoint.most_bytes))
            return
        for message in self._endpoint.messages_in(event.data):
            if message.method is None:
                self._settle(message.id, message)
            else:
                self._endpoint.listener.hear(message, None, self)

    def _settle(self, identifier: int | str | None, outcome: ServerMessage | UpstreamError) -> None:
        if (awaited := self._awaited.get(identifier)) and not awaited.done():
            awaited.set_result(outcome)
