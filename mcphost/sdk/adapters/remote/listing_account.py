"""The credential of a plugin with `list_as`: that person's account, which the host keeps and refreshes."""

import asyncio
import itertools
from collections.abc import Callable, Mapping

import msgspec
from aiohttp import ClientResponse

from mcphost.protocol.accounts import LISTING_ACCOUNT, Account
from mcphost.sdk.runtime.bridge import JsonObject
from mcphost.sdk.upstream.echoes import EchoFilter, credentials_among
from mcphost.sdk.upstream.errors import UpstreamError


class ListingCredential:
    """Such requests are few, so the host is asked for each, and a disconnection counts at once."""

    def __init__(self, fixed: Mapping[str, str], send: Callable[[JsonObject], None]) -> None:
        self._fixed = fixed
        self._send = send
        self._latest: Account | None = None
        self._echoes = EchoFilter(())
        self._ids = itertools.count(1)
        self._awaited: dict[str, asyncio.Future[JsonObject]] = {}

    async def headers(self) -> Mapping[str, str]:
        return {**self._fixed, **(await self._ask(None)).headers}

    async def renew(self, refused: Mapping[str, str], reply: ClientResponse) -> bool:
        if reply.status == 401 and self._latest and self._latest.headers.items() <= refused.items():
            await self._ask(self._latest.token)
        return reply.status == 401

    def hide(self, data: bytes) -> bytes:
        return self._echoes.hide(data)

    def take(self, answer: JsonObject) -> None:
        """The host has answered a request, which may be one of these. Their ids are text, and the server's numbers."""
        if (awaited := self._awaited.get(answer["id"])) and not awaited.done():
            awaited.set_result(answer)

    async def _ask(self, refused: str | None) -> Account:
        identifier = f"account-{next(self._ids)}"
        self._awaited[identifier] = asyncio.get_running_loop().create_future()
        self._send({"jsonrpc": "2.0", "id": identifier, "method": LISTING_ACCOUNT, "params": {"refused": refused}})
        try:
            answer = await self._awaited[identifier]
        finally:
            del self._awaited[identifier]
        found = msgspec.convert(answer.get("result", {}).get("account", "list_as: the host is busy"), Account | str)
        if not isinstance(found, Account):
            raise UpstreamError(found)
        if found != self._latest:
            tokens = [each.token for each in (self._latest, found) if each]  # A stream may be open with the older.
            self._latest, self._echoes = found, EchoFilter([*tokens, *credentials_among(self._fixed.items())])
        return found
