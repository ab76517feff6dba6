"""Client ID metadata documents: a client's id is an https URL, and a stranger chooses it."""

import ipaddress
import re
import socket
import time
from collections.abc import Collection
from typing import Any

from tornado.netutil import DefaultLoopResolver

from mcphost.access.addresses import limit_group
from mcphost.access.oauth.fetching import FETCH_SECONDS, fetch_json
from mcphost.access.oauth.requests import OAuthError
from mcphost.access.oauth.sign_in.clients import SignInClient, read_metadata
from mcphost.access.oauth.sign_in.redirects import MAX_URI_LENGTH, URL_REST, WEB_ORIGIN
from mcphost.budget import Budget
from mcphost.logs import Log
from mcphost.protocol.errors import shorten

MAX_DOCUMENT_BYTES = 16 * 2**10
CACHE_SECONDS, MOST_CACHED = 60, 256
MOST_AT_ONCE = 64
_DOCUMENT_URL = re.compile(rf"https{WEB_ORIGIN}/(?!\?|$){URL_REST}")
_DOT_SEGMENT = re.compile(r"/(\.|%2e){1,2}(/|\?|$)", re.IGNORECASE)
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")


def is_public(text: str) -> bool:
    """An IPv6 address that stands for an IPv4 one is judged as that."""
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not address.is_multicast and (address.version == 4 or address in _GLOBAL_UNICAST)


class PublicResolver(DefaultLoopResolver):
    """The connection goes to the very addresses that were checked, so a second answer from DNS cannot move it."""

    def initialize(self, private_hosts: Collection[str]) -> None:
        self._private_hosts = private_hosts

    async def resolve(
        self, host: str, port: int, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[tuple[int, Any]]:
        found = await super().resolve(host, port, family)
        name = f"[{host}]" if ":" in host else host
        is_allowed = any(each.lower() in self._private_hosts for each in (name, f"{name}:{port}"))
        if not is_allowed and not all(is_public(address[0]) for _, address in found):
            raise PermissionError(f"{name} is neither public nor in oauth.sign_in.private_client_hosts")
        return found


def is_document_url(client_id: str) -> bool:
    return (
        len(client_id) <= MAX_URI_LENGTH
        and bool(_DOCUMENT_URL.fullmatch(client_id))
        and not _DOT_SEGMENT.search(client_id)
    )


class Documents:
    def __init__(self, private_hosts: Collection[str], log: Log) -> None:
        self._resolver = PublicResolver(private_hosts)
        self._log = log
        self._fetches = Budget(lambda: MOST_AT_ONCE)
        self._cache: dict[str, tuple[float, SignInClient]] = {}  # with when each was fetched, oldest first

    async def client_at(self, url: str, address: str) -> SignInClient:
        """`address` is that of the browser which asks. Raises OAuthError."""
        if (cached := self._cache.get(url)) and time.monotonic() < cached[0] + CACHE_SECONDS:
            return cached[1]
        client = await self._read(url, limit_group(address))
        self._cache.pop(url, None)
        self._cache[url] = time.monotonic(), client
        if len(self._cache) > MOST_CACHED:
            del self._cache[next(iter(self._cache))]
        return client

    async def _read(self, url: str, asker: str) -> SignInClient:
        metadata = read_metadata(await self._download(url, asker))
        if metadata.client_id != url:
            raise OAuthError("invalid_client", "the client's metadata document has another client_id than its URL")
        methods = [
            metadata.token_endpoint_auth_method or "none",
            *(metadata.token_endpoint_auth_methods_supported or []),
        ]
        if "none" not in methods:
            raise OAuthError(
                "invalid_client", "the client's metadata document must allow the authentication method none"
            )
        return SignInClient.described_by(metadata)

    async def _download(self, url: str, asker: str) -> bytes:
        if not self._fetches.try_take(asker, 1):
            raise OAuthError("temporarily_unavailable", "too many clients are being looked up; try again shortly", 503)
        try:
            return (await fetch_json(url, MAX_DOCUMENT_BYTES, resolver=self._resolver)).body
        except Exception as error:
            # Only the log has the cause, which would tell a stranger what names exist on the host's network.
            self._log.warning("client_document_refused", url=url, cause=shorten(str(error)))
            raise OAuthError(
                "invalid_client",
                "the client's metadata document cannot be fetched. It must come from a public https address, with no"
                f" redirect, within {FETCH_SECONDS} seconds and {MAX_DOCUMENT_BYTES} bytes",
            ) from None
        finally:
            self._fetches.give_back(asker, 1)
