"""The credentials that a plugin's configuration gives: fixed headers, and OAuth client credentials."""

import asyncio
import base64
import re
import time
from collections import deque
from collections.abc import Mapping
from urllib.parse import quote_plus, urlencode

import msgspec
from aiohttp import ClientResponse
from yarl import URL

from mcphost.protocol.oauth_discovery import MAX_DOCUMENT_BYTES, canonical, challenge_parameters
from mcphost.protocol.upstream import OAuthClient, Upstream
from mcphost.sdk.upstream.client import UpstreamClient, UpstreamCredential, read_body
from mcphost.sdk.upstream.echoes import EchoFilter, credentials_among
from mcphost.sdk.upstream.errors import UpstreamError, place_of
from mcphost.sdk.upstream.token_endpoint import TokenEndpoint, find_token_endpoint

RENEWAL_SECONDS = 30  # for finding the token URL and getting a token
EARLY_SECONDS = 30  # before its expiry, or half of its life if that is less, a token is replaced
_TOKEN = re.compile(r"[!-~]+")
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")


def configured_credential(upstream: Upstream, service: URL, client: UpstreamClient) -> UpstreamCredential:
    """`service` is the URL that the credential is for. Its user becomes a header, so requests must go without it."""
    if upstream.oauth is None:
        return FixedHeaders({**user_header(service), **upstream.headers}, service)
    # MCP requires a token to be asked for by resource. Some issuers refuse that, so a REST API's is not.
    resource = None if upstream.openapi else canonical(service)
    return ClientCredentials(upstream.oauth, upstream.headers, service, resource, client)


def user_header(url: URL) -> dict[str, str]:
    """Unlike a user in a URL, a header outlasts a redirect within the origin."""
    return {"Authorization": _basic(url.user or "", url.password or "")} if url.user or url.password else {}


def _basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


class FixedHeaders:
    def __init__(self, headers: Mapping[str, str], service: URL | None = None) -> None:
        self._headers = headers
        self._echoes = EchoFilter(credentials_among([*headers.items(), *(service.query.items() if service else ())]))

    async def headers(self) -> Mapping[str, str]:
        return self._headers

    async def renew(self, refused: Mapping[str, str], reply: ClientResponse) -> bool:
        return False

    def hide(self, data: bytes) -> bytes:
        return self._echoes.hide(data)


class _TokenReply(msgspec.Struct):
    access_token: str = ""
    expires_in: float | None = None
    error: str = ""


class ClientCredentials:
    """Without a token URL the first request has no token, and its refusal tells where to get one."""

    def __init__(
        self, oauth: OAuthClient, fixed: Mapping[str, str], service: URL, resource: str | None, client: UpstreamClient
    ) -> None:
        self._oauth = oauth
        self._service = service
        self._client = client
        self._endpoint = TokenEndpoint(URL(oauth.token_url), resource, []) if oauth.token_url else None
        self._headers = fixed
        self._demanded_scopes: list[str] = []
        self._recent_tokens = deque[str](maxlen=4)
        self._fixed_secrets = list(credentials_among([*fixed.items(), *service.query.items()]))
        self._echoes = EchoFilter(self._fixed_secrets)
        self._due = float("-inf" if oauth.token_url else "inf")
        self._renewal: asyncio.Task[None] | None = None

    async def headers(self) -> Mapping[str, str]:
        if time.monotonic() >= self._due:
            await self._share_renewal(None)
        return self._headers

    async def renew(self, refused: Mapping[str, str], reply: ClientResponse) -> bool:
        challenge = challenge_parameters(", ".join(reply.headers.getall("WWW-Authenticate", [])))
        if reply.status == 403 and (self._oauth.scopes or challenge.get("error") != "insufficient_scope"):
            return False
        self._demanded_scopes = list(dict.fromkeys([*self._demanded_scopes, *challenge.get("scope", "").split()]))
        if refused is self._headers:  # Otherwise another request has had them renewed already.
            await self._share_renewal(challenge.get("resource_metadata"))
        return True

    def hide(self, data: bytes) -> bytes:
        return self._echoes.hide(data)

    async def _share_renewal(self, metadata_url: str | None) -> None:
        """All who need a token wait for one request, which goes on if some of them give up."""
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew_in_time(metadata_url))
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._renewal)

    async def _renew_in_time(self, metadata_url: str | None) -> None:
        try:
            async with asyncio.timeout(RENEWAL_SECONDS):
                # The issuer is found only once, so that the service cannot later steer the secret elsewhere.
                self._endpoint = self._endpoint or await find_token_endpoint(self._client, self._service, metadata_url)
                await self._get_token(self._endpoint)
        except TimeoutError:
            raise UpstreamError(f"{place_of(self._service)}: no token came within {RENEWAL_SECONDS} s") from None

    async def _get_token(self, endpoint: TokenEndpoint) -> None:
        began, in_body = time.monotonic(), endpoint.wants_secret_in_body
        status, answer = await self._ask(endpoint, in_body)
        if status in (400, 401) and self._oauth.token_url and not self._recent_tokens:
            # Without metadata, only trying shows in which of its two places an issuer wants the secret.
            second = await self._ask(endpoint, in_body := True)
            status, answer = second if second[0] == 200 else (status, answer)
        if status != 200 or not _TOKEN.fullmatch(answer.access_token):
            code = f", {answer.error}" if _ERROR_CODE.fullmatch(answer.error) else ""
            raise UpstreamError(f"{place_of(endpoint.url)}: it gave no token (HTTP {status}{code}); check `oauth`")
        endpoint.wants_secret_in_body = in_body
        life = answer.expires_in or float("inf")
        self._due = began + life - min(EARLY_SECONDS, life / 2)
        self._recent_tokens.append(answer.access_token)
        self._echoes = EchoFilter([*self._fixed_secrets, *self._recent_tokens])
        self._headers = {**self._headers, "Authorization": f"Bearer {answer.access_token}"}

    async def _ask(self, endpoint: TokenEndpoint, has_secret_in_body: bool) -> tuple[int, _TokenReply]:
        oauth = self._oauth
        scopes = oauth.scopes or self._demanded_scopes or endpoint.scopes
        form = {"grant_type": "client_credentials", "scope": " ".join(scopes), "resource": endpoint.resource}
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        if has_secret_in_body:
            form |= {"client_id": oauth.client_id, "client_secret": oauth.client_secret}
        else:
            headers["Authorization"] = _basic(quote_plus(oauth.client_id), quote_plus(oauth.client_secret))
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        async with await self._client.request("POST", endpoint.url, headers=headers, body=body) as reply:
            text = await read_body(reply, MAX_DOCUMENT_BYTES)
        try:
            return reply.status, msgspec.json.decode(text, type=_TokenReply, strict=False)  # Some quote `expires_in`.
        except (ValueError, RecursionError):
            return reply.status, _TokenReply()
