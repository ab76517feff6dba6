"""The one HTTP client of the adapters that call other services."""

import functools
import os
import socket
import ssl
import sys
import urllib.request
from collections.abc import Mapping
from typing import Protocol

import aiohttp
from aiohttp import ClientResponse
from yarl import URL

from mcphost.protocol.oauth_discovery import is_same_origin
from mcphost.sdk.upstream.errors import ReplyTooLarge, UpstreamError, explain, place_of
from mcphost.version import VERSION

CONNECT_SECONDS = 7  # so that both greetings of a server fail with their cause within the default `start_seconds`
MAX_REDIRECTS = 5
# A request that crosses the server's closing of an idle connection is lost, and uvicorn and Node close at 5 s.
IDLE_SECONDS = 4
_EXTRA_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")  # OpenSSL reads its own two.
_READING_METHODS = ("GET", "HEAD")
_REDIRECTS = (301, 302, 303, 307, 308)
_NO_HEADERS: Mapping[str, str] = {}


class UpstreamCredential(Protocol):
    """Who the upstream takes the caller for. The client holds none, so each request may have its own."""

    async def headers(self) -> Mapping[str, str]:
        """What to send now. Raises UpstreamError."""

    async def renew(self, refused: Mapping[str, str], reply: ClientResponse) -> bool:
        """The headers `refused` got a 401 or a 403. Returns whether there are now others to try."""

    def hide(self, data: bytes) -> bytes:
        """What the upstream has sent, without this credential."""


class UpstreamClient:
    """Keeps connections alive, keeps no cookies, and never repeats a request that the server may have acted on.

    It sets no deadline once connected: whoever waits cancels the request, which closes its connection.
    """

    def __init__(self) -> None:
        """Needs a running event loop."""
        self._proxies = urllib.request.getproxies_environment()
        self._session = aiohttp.ClientSession(
            # With a limit on connections, slow calls would hold up quick ones. The host limits the calls in flight.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, socket_factory=_probed_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
            headers={"User-Agent": f"mcphost/{VERSION}"},
            skip_auto_headers=["Content-Type"],
            max_field_size=2**16,
        )

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        url: URL,
        *,
        credential: UpstreamCredential | None = None,
        headers: Mapping[str, str] = _NO_HEADERS,
        body: bytes | None = None,
    ) -> ClientResponse:
        """The reply, of any status, with its body unread. Use it in `async with`. Raises UpstreamError.

        A redirect that cannot be followed safely is returned as it is.
        """
        for _ in range(MAX_REDIRECTS + 1):
            proof = await credential.headers() if credential else _NO_HEADERS
            reply = await self._send(method, url, headers, proof, body)
            if reply.status < 300:
                return reply
            if credential and reply.status in (401, 403):
                try:
                    is_renewed = await credential.renew(proof, reply)
                except BaseException:
                    reply.release()
                    raise
                if is_renewed:
                    reply.release()
                    reply = await self._send(method, url, headers, await credential.headers(), body)
            if (target := redirect_target(reply)) is None or (url.scheme, target.scheme) == ("https", "http"):
                return reply
            is_elsewhere = not is_same_origin(url, target)
            if reply.status == 303 and method not in _READING_METHODS:
                method, body = "GET", None
                headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
            elif (body or method not in _READING_METHODS) and (is_elsewhere or reply.status < 307):
                return reply  # After a 301 or a 302 there is no telling whether the server has acted.
            if is_elsewhere:
                credential, headers = None, {name: value for name, value in headers.items() if name.lower() == "accept"}
            reply.release()
            url = target
        raise UpstreamError(f"{place_of(url)}: it redirects more than {MAX_REDIRECTS} times")

    async def _send(
        self, method: str, url: URL, headers: Mapping[str, str], proof: Mapping[str, str], body: bytes | None
    ) -> ClientResponse:
        if proof:
            configured = {name.lower() for name in proof}
            headers = {**{name: value for name, value in headers.items() if name.lower() not in configured}, **proof}
        try:
            return await self._session.request(
                method,
                url,
                headers=headers,
                data=body,
                allow_redirects=False,
                proxy=self._proxy_for(url) if self._proxies else None,
                ssl=_tls_context() if url.scheme == "https" else True,
                middlewares=None if method == "POST" else (_without_resending,),
            )
        except (aiohttp.ClientError, ValueError) as error:
            raise explain(error, url) from None

    def _proxy_for(self, url: URL) -> str | None:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


async def _without_resending(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> ClientResponse:
    """aiohttp repeats a GET, PUT or DELETE whose connection is lost, but not on an error that it does not know."""
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise explain(error, request.url) from None


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A stream may be silent for hours. Probes keep it open through a NAT, and show when the other end has gone."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        for option, value in ((socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 3)):
            made.setsockopt(socket.IPPROTO_TCP, option, value)
    return made


@functools.cache
def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for name in filter(os.environ.get, _EXTRA_CA_VARIABLES):
        try:
            context.load_verify_locations(os.environ[name])
        except OSError as error:
            raise UpstreamError(f"the certificates that {name} names cannot be read: {error.strerror}") from None
    return context


def redirect_target(reply: ClientResponse) -> URL | None:
    if reply.status not in _REDIRECTS or "Location" not in reply.headers:
        return None
    try:
        target = reply.url.join(URL(reply.headers["Location"], encoded=True))  # A signed URL must stay as it is.
        return target if target.scheme in ("http", "https") and target.host and target.port else None
    except ValueError:
        return None


def describe_status(reply: ClientResponse) -> str:
    """For the operator, when a reply's status is not the one hoped for."""
    text = f"{place_of(reply.url)}: it answered HTTP {reply.status}"
    if target := redirect_target(reply):
        return f"{text}, a redirect to {place_of(target)} that is not safe to follow; set `url` to the final address"
    return f"{text}; check the plugin's `headers` or `oauth`" if reply.status in (401, 403) else text


async def read_some(reply: ClientResponse) -> bytes:
    """The next piece of the body, decompressed, or nothing at its end. Raises UpstreamError."""
    try:
        return await reply.content.readany()
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
        raise explain(error, reply.url) from None


async def read_body(reply: ClientResponse, most_bytes: int) -> bytes:
    """Raises UpstreamError, or ReplyTooLarge as soon as more than `most_bytes` have been decompressed."""
    pieces, size = [], 0
    while not reply.content.at_eof():
        pieces.append(piece := await read_some(reply))
        if (size := size + len(piece)) > most_bytes:
            raise ReplyTooLarge(most_bytes)
    return b"".join(pieces)
