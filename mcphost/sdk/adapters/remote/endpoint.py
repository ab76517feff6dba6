"""Sending messages to a remote server's URL, and reading its replies, in the ways that all transports share."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from typing import Protocol

import msgspec
from aiohttp import ClientResponse
from yarl import URL

from mcphost.allowance import Allowance
from mcphost.sdk.adapters.remote.events import EventParser, ServerEvent
from mcphost.sdk.adapters.remote.server_messages import ServerMessage, parse_messages
from mcphost.sdk.runtime.bridge import JsonObject
from mcphost.sdk.upstream.client import UpstreamClient, UpstreamCredential, describe_status, read_body, read_some
from mcphost.sdk.upstream.errors import ReplyTooLarge, Unreachable, UpstreamError, place_of

EVENT_STREAM = "text/event-stream"
ERRAND_SECONDS = 15  # for what a bridge sends of its own accord, which no deadline of the host's covers
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 5
# What one stream may bring. The host slows a plugin that floods it, so one call's flood would slow all of them.
NOTICES_PER_SECOND, STREAM_BYTES_PER_SECOND = 1000, 64 * 2**20
_LINGER_SECONDS = 1
_MOST_ERROR_BYTES = 2**20
_REJECTIONS = (400, 404, 405, 406, 415)
_GATEWAY_FAILURES = (502, 503, 504)
_POST_HEADERS = {"Content-Type": "application/json", "Accept": f"application/json, {EVENT_STREAM}"}


class ServerListener(Protocol):
    """Takes all that a server says besides its answers."""

    def hear(self, message: ServerMessage, request: JsonObject | None, sender: "Answerable | None") -> None:
        """`request` is the one on whose stream it came, if any. `sender` takes the answer, if it needs one."""

    def may_have_missed_notices(self) -> None: ...

    async def wait_for_room(self) -> None:
        """Returns once the host has read enough of what it was sent."""


class Answerable(Protocol):
    def tell(self, message: JsonObject) -> None: ...


class BadStatus(UpstreamError):
    """The server is up, and has answered with a status of failure."""

    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status


class Rejected(BadStatus):
    """The server's HTTP status says that the request was not one for it, as when a session or an era has ended."""

    def __init__(self, text: str, status: int, answer: ServerMessage | None = None, cause: object = None) -> None:
        super().__init__(text, status)
        self.answer = answer  # its JSON-RPC error, if it gave one for this request
        self._cause = cause  # the error's code and message, or else the body

    def repeats(self, other: "Rejected") -> bool:
        """Two unlike requests that are refused in the same words were refused before either was carried out."""
        return (self.status, self._cause) == (other.status, other._cause)


class ServerChanged(Exception):
    """The server is no longer the one that the host greeted. The request has not run."""


class RemoteEndpoint:
    def __init__(
        self,
        client: UpstreamClient,
        url: URL,
        credential: UpstreamCredential,
        most_bytes: int,
        listener: ServerListener,
    ) -> None:
        self.url = url
        self.most_bytes = most_bytes
        self.listener = listener
        # It is given each task that reads a session's own stream, and may cancel it while no request is in flight.
        self.hold_stream: Callable[[asyncio.Task[None]], None] = lambda reading: None
        self._client = client
        self._credential = credential

    def using(self, credential: UpstreamCredential, listener: ServerListener) -> "RemoteEndpoint":
        """The same server, as somebody else."""
        return RemoteEndpoint(self._client, self.url, credential, self.most_bytes, listener)

    def failure(self, cause: str) -> UpstreamError:
        return UpstreamError(f"{place_of(self.url)}: {cause}")

    def messages_in(self, data: bytes) -> list[ServerMessage]:
        """All that the server says is read here, so nothing takes the credential further."""
        return parse_messages(self._credential.hide(data))

    async def exchange(
        self, request: JsonObject, headers: Mapping[str, str], is_renewal: bool = False
    ) -> ServerMessage:
        """A request outside any session. `is_renewal` says that its stream replaces one that has broken."""
        reply = await self.post(request, headers)
        if reply.content_type != EVENT_STREAM:
            return await self.read_json(reply, request)
        if is_renewal:
            self.listener.may_have_missed_notices()
        if answer := await self.read_stream(reply, EventParser(self.most_bytes), request):
            return answer
        raise self.failure("it ended its reply without an answer")

    async def post(self, message: JsonObject, headers: Mapping[str, str], url: URL | None = None) -> ClientResponse:
        """A reply with a good status. Raises UpstreamError, which may be Rejected."""
        body, headers = msgspec.json.encode(message), {**_POST_HEADERS, **headers}
        reply = await self._client.request(
            "POST", url or self.url, credential=self._credential, headers=headers, body=body
        )
        if reply.status >= 300:
            raise await self._refusal(reply, message)
        return reply

    async def open_stream(self, headers: Mapping[str, str]) -> ClientResponse:
        """Raises UpstreamError, which is Rejected if the URL has no stream."""
        headers = {"Accept": EVENT_STREAM, **headers}
        reply = await self._client.request("GET", self.url, credential=self._credential, headers=headers)
        if reply.status >= 300:
            raise await self._refusal(reply, None)
        if reply.content_type != EVENT_STREAM:
            reply.release()
            raise Rejected(str(self._not_mcp(reply)), reply.status)
        return reply

    async def delete(self, headers: Mapping[str, str]) -> None:
        (await self._client.request("DELETE", self.url, credential=self._credential, headers=headers)).release()

    async def _refusal(self, reply: ClientResponse, request: JsonObject | None) -> UpstreamError:
        body = b""
        async with reply:
            if reply.content_type.endswith("json") or reply.status in _REJECTIONS:
                with contextlib.suppress(UpstreamError):
                    body = await read_body(reply, _MOST_ERROR_BYTES)
        said = next(iter(self.messages_in(body)), ServerMessage())
        text = describe_status(reply) + (" with an HTML page" if reply.content_type == "text/html" else said.quote())
        if reply.status in _GATEWAY_FAILURES:
            return Unreachable(text)
        if reply.status not in _REJECTIONS or (request and reply.method != "POST"):  # A 303 says that it has run.
            return BadStatus(text, reply.status)
        is_answer = request is not None and "id" in request and said.error is not None and said.answers(request)
        cause = (said.error.code, said.error.message) if said.error else body
        return Rejected(text, reply.status, said if is_answer else None, cause)

    def _not_mcp(self, reply: ClientResponse) -> UpstreamError:
        if reply.content_type == "text/html":
            return self.failure("it answered with an HTML page; is `url` the MCP endpoint, and is a sign-in needed?")
        return self.failure(f"its reply (HTTP {reply.status}, {reply.content_type[:100]}) is not a JSON-RPC answer")

    async def read_json(self, reply: ClientResponse, request: JsonObject) -> ServerMessage:
        """The answer in a reply that is not a stream. Raises UpstreamError."""
        try:
            messages = self.messages_in(await read_body(reply, self.most_bytes))
        finally:
            reply.release()
        for message in messages:
            if message.answers(request) or (message.error and message.id is None):
                return message
        raise self._not_mcp(reply)

    async def read_stream(
        self, reply: ClientResponse, parser: EventParser, request: JsonObject | None, sender: Answerable | None = None
    ) -> ServerMessage | None:
        """Pass on what comes until the answer to `request` does. None if the stream ends first."""
        notices, linger = Allowance(NOTICES_PER_SECOND, NOTICES_PER_SECOND), 0
        try:
            async with contextlib.aclosing(self.events(reply, parser, is_shared=request is None)) as events:
                async for event in events:
                    for message in (
                        self.messages_in(event.data) if event.name == b"message" and not event.is_cut else ()
                    ):
                        if request and message.answers(request):
                            linger = _LINGER_SECONDS  # The stream's end may be on its way, and saves the connection.
                            return message
                        self.listener.hear(message, request, sender)
                        if (debt := notices.spend(1)) > 0:
                            await asyncio.sleep(debt)
            return None
        finally:
            if not reply.content.is_eof():
                asyncio.get_running_loop().call_later(linger, reply.release)

    async def events(
        self, reply: ClientResponse, parser: EventParser, *, is_shared: bool
    ) -> AsyncGenerator[ServerEvent, None]:
        """An event that is too long ends the stream with ReplyTooLarge, unless the stream `is_shared` among calls."""
        size = Allowance(STREAM_BYTES_PER_SECOND, 2**20)
        while piece := await read_some(reply):
            for event in parser.feed(piece):
                if event.is_cut and not is_shared:
                    raise ReplyTooLarge(self.most_bytes)
                yield event
            if parser.is_cutting and not is_shared:
                raise ReplyTooLarge(self.most_bytes)
            await asyncio.sleep(max(0, size.spend(len(piece))))
            await self.listener.wait_for_room()


async def run_errand(errand: Awaitable[object]) -> None:
    """For work that may fail in silence, since the next call will meet and report the same trouble."""
    with contextlib.suppress(UpstreamError, TimeoutError):
        async with asyncio.timeout(ERRAND_SECONDS):
            await errand


def pauses() -> Iterator[float]:
    """The waits between attempts to keep a stream open. They grow until an attempt has lasted."""
    pause = FIRST_PAUSE_SECONDS
    while True:
        began = time.monotonic() + pause
        yield pause
        has_lasted = time.monotonic() - began > 2 * LONGEST_PAUSE_SECONDS
        pause = FIRST_PAUSE_SECONDS if has_lasted else min(2 * pause, LONGEST_PAUSE_SECONDS)
