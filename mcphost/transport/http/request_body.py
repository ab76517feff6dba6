"""Reading a request's body within the memory that its caller may use."""

import asyncio
from collections.abc import Awaitable, Mapping

from mcphost.loop_turns import loop_turns
from mcphost.protocol.errors import Fault, Refusal, too_large
from mcphost.protocol.messages import SHORT_BYTES, Incoming, parse_message
from mcphost.transport.http.site import Site

STRANGER_BYTES = 64 * 2**10  # enough for any public method; a longer body with no valid token is not kept
_PROMPT_BYTES = 256 * 2**10  # a longer body is parsed in its caller's turn
_STRANGERS = ""  # together they get one caller's share


class RequestBody:
    """A short body is free. A longer one waits for room, and its message holds that room until `release`."""

    _owner: str | None = None  # known once the body is no longer short
    _size = _held = 0
    _is_skipped = False

    def __init__(
        self,
        site: Site,
        headers: Mapping[str, str],
        address: str,
        origin: str,
        expected: int | None,
        tool_set: str | None = None,
    ) -> None:
        """`expected` is its length, unless it comes in chunks."""
        self._site = site
        self._headers = headers
        self._address = address
        self._resource = origin + site.path_of(tool_set)
        self._data = bytearray()
        self._limit = site.host.config.server.max_body_bytes
        self._expected = expected

    def add(self, chunk: bytes) -> Awaitable[None] | None:
        """Nothing more should be read until the result is awaited. Either may raise Refusal or StoreError."""
        self._size += len(chunk)
        if self._size > self._limit:
            raise too_large(self._limit)
        if self._is_skipped:
            return asyncio.sleep(self._site.discarded_input.spend(len(chunk)))
        self._data += chunk
        return self._make_room() if self._size > (self._held or SHORT_BYTES) else None

    async def _make_room(self) -> None:
        host, size = self._site.host, self._expected or self._limit
        identity = await host.gate.identify(self._headers, self._address, self._resource)
        if identity is None:
            if self._expected and self._expected > STRANGER_BYTES:
                await host.gate.turn_away(self._address)
            if self._size > STRANGER_BYTES:  # in chunks, so only its end will tell whether 413 outranks 401
                self._is_skipped = True
                self.release()
                return
            size = min(size, STRANGER_BYTES)
        self._give_back(self._held)
        self._owner = identity.principal.id if identity else _STRANGERS
        seconds = host.config.server.read_seconds / 2 if identity else 0  # the other half is for reading it
        if not await self._site.request_memory.take(self._owner, size, seconds):
            raise _no_room()
        self._held = size

    async def parse_in_turn(self) -> Incoming:
        if self._owner is None or len(self._data) <= _PROMPT_BYTES:
            return self.parse()
        return await loop_turns().run(self._owner, self.parse)

    def parse(self) -> Incoming:
        message = parse_message(self._data, self._site.host.config.server.validation)
        if self._owner is not None:
            self._data = bytearray()  # not cleared, since the parser may still hold a view of it
            if (growth := message.memory_bytes - self._held) <= 0:
                self._give_back(-growth)
            elif self._site.request_memory.try_take(self._owner, growth):
                self._held += growth
            else:
                message = Incoming(message.id, message.method, defect=_no_room())
        return message

    def release(self) -> None:
        if self._owner is not None:
            self._data = bytearray()
            self._give_back(self._held)

    def _give_back(self, size: int) -> None:
        if size and self._owner is not None:
            self._held -= size
            self._site.request_memory.give_back(self._owner, size)


def _no_room() -> Refusal:
    return Refusal(Fault.UNAVAILABLE, "This caller's requests in progress hold too much memory", retry_after=1)
