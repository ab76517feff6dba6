"""The credential that comes with a call: its caller's own account."""

from collections.abc import Mapping

from aiohttp import ClientResponse

from mcphost.protocol.accounts import Account
from mcphost.sdk.errors import AccountRefused
from mcphost.sdk.upstream.echoes import EchoFilter, credentials_among
from mcphost.sdk.upstream.errors import UpstreamError, place_of


class Unauthorized(UpstreamError, AccountRefused):
    """The upstream answered a person's request with a 401."""


class PersonalCredential:
    """Only the host can refresh an account, so a 401 ends the call here."""

    def __init__(self, account: Account | None, method: str) -> None:
        """`method` is that of the request that carries the call."""
        if account is None:
            raise UpstreamError("the call came without its caller's account")
        self.account = account
        self._method = method
        self._echoes = EchoFilter([account.token, *credentials_among(account.headers.items())])

    def follow(self, account: Account) -> None:
        """Its token may have been refreshed, while calls with the one before are in flight."""
        if account != self.account:
            self._echoes = EchoFilter([self.account.token, account.token, *credentials_among(account.headers.items())])
            self.account = account

    async def headers(self) -> Mapping[str, str]:
        return self.account.headers

    async def renew(self, refused: Mapping[str, str], reply: ClientResponse) -> bool:
        if reply.status != 401:
            return False
        error = Unauthorized(f"{place_of(reply.url)}: it answered HTTP 401")
        # Another method means that a 303 was followed or a stream resumed, so the call itself was taken.
        error.is_unstarted = reply.method == self._method
        raise error

    def hide(self, data: bytes) -> bytes:
        return self._echoes.hide(data)
