"""Being an OAuth client of a service's authorization server, for one person: the code grant with PKCE, and refreshes.

The host does this itself, so that no plugin process ever holds a refresh token.
"""

import re
import secrets
import time
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
from authlib.common.urls import add_params_to_uri
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from msgspec.structs import replace
from tornado.httpclient import HTTPResponse
from yarl import URL

from mcphost.access.oauth.accounts.records import AccountSecrets, TokenSource
from mcphost.access.oauth.accounts.services import AccountService, ServiceFailure
from mcphost.access.oauth.fetching import FETCH_SECONDS, fetch_json
from mcphost.access.oauth.sign_in.documents import PublicResolver
from mcphost.config.upstream import UpstreamOAuthConfig
from mcphost.protocol.errors import shorten
from mcphost.protocol.oauth_discovery import (
    MAX_DOCUMENT_BYTES,
    IssuerMetadata,
    NoIssuer,
    Protection,
    canonical,
    challenge_parameters,
    discover,
)

EARLY_SECONDS = 30  # before its expiry, or half of its life if that is less, a token is replaced
_TOKEN = re.compile(r"[!-~]{1,16384}")
_ERROR_CODE = re.compile(r"[a-z_]{1,40}")
_JSON = {"Content-Type": "application/json"}
_PROBE = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
# The second is GitHub's word, and the third Slack's. Any other error may be the host's own fault, and drops nothing.
_ENDED = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token")

T = TypeVar("T")


class GrantEnded(ServiceFailure):
    """The authorization server works, and no longer honours this account."""


class PendingCode(msgspec.Struct, frozen=True, kw_only=True):
    """What is needed to trade the code that a browser will come back with."""

    source: TokenSource
    redirect_uri: str
    verifier: str
    issuer: str | None  # if it was discovered
    names_issuer: bool


class _Registration(msgspec.Struct):
    client_id: str = ""
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None
    error: str = ""


class _Tokens(msgspec.Struct):
    access_token: str = ""
    refresh_token: str | None = None
    expires_in: float | None = None
    error: str = ""


def client_metadata(redirect_uri: str) -> dict[str, Any]:
    return {
        "client_name": "mcphost",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "application_type": "web" if redirect_uri.startswith("https:") else "native",
    }


async def begin(service: AccountService, redirect_uri: str, document_url: str, state: str) -> tuple[str, PendingCode]:
    """Where to send the browser. `document_url` serves `client_metadata`. Raises ServiceFailure."""
    oauth = service.table.oauth or UpstreamOAuthConfig()
    issuer, scopes = None, oauth.scopes
    if oauth.authorization_url and oauth.token_url and oauth.client_id:
        # MCP requires a token to be asked for by resource. Some issuers refuse that, so a REST API's is not.
        resource = canonical(URL(service.url)) if service.url and not service.table.openapi else None
        address = oauth.authorization_url
        source = TokenSource(token_url=oauth.token_url, client_id=oauth.client_id, resource=resource)
    else:
        issuer, resource, named = await _discover(service, oauth)
        lasting = ["offline_access"] if "offline_access" in (issuer.scopes_supported or ()) else []
        address, scopes = str(issuer.authorization_endpoint), scopes or list(dict.fromkeys([*named, *lasting]))
        source = replace(await _client_at(service, issuer, oauth, redirect_uri, document_url), resource=resource)
    pending = PendingCode(
        source=source,
        redirect_uri=redirect_uri,
        verifier=secrets.token_urlsafe(48),
        issuer=issuer.issuer if issuer else None,
        names_issuer=bool(issuer and issuer.authorization_response_iss_parameter_supported),
    )
    parameters = {
        **({"prompt": "consent"} if "offline_access" in scopes else {}),  # OpenID Connect ignores that scope otherwise.
        **oauth.parameters,
        "response_type": "code",
        "client_id": source.client_id,
        "redirect_uri": redirect_uri,
        "scope": " ".join(scopes),
        "state": state,
        "code_challenge": create_s256_code_challenge(pending.verifier),
        "code_challenge_method": "S256",
        **({"resource": resource} if resource else {}),
    }
    return add_params_to_uri(address, [each for each in parameters.items() if each[1]]), pending


async def _discover(service: AccountService, oauth: UpstreamOAuthConfig) -> Protection:
    async def fetch(place: URL) -> bytes | None:
        response = await _fetch(service, str(place))
        return response.body if response.code == 200 else None

    url, accept = URL(service.url or ""), {"Accept": "application/json, text/event-stream"}
    refusal = await _fetch(service, str(url), _JSON | accept, method="POST", body=_PROBE)
    challenge = challenge_parameters(refusal.headers.get("WWW-Authenticate", ""))
    try:
        found = await discover(fetch, url, challenge.get("resource_metadata"), oauth.issuer)
        if not (
            found.issuer.authorization_endpoint and "S256" in (found.issuer.code_challenge_methods_supported or ())
        ):
            raise NoIssuer("its issuer does not offer the code grant with PKCE")
    except NoIssuer as cause:
        raise ServiceFailure(f"{url.origin()}: {cause}; set `oauth.authorization_url`, or `key`") from None
    return found._replace(scopes=challenge.get("scope", "").split() or found.scopes)


async def _client_at(
    service: AccountService, issuer: IssuerMetadata, oauth: UpstreamOAuthConfig, redirect_uri: str, document_url: str
) -> TokenSource:
    """Registering comes before the document, which an issuer cannot fetch from a host on a private network."""
    source = TokenSource(
        token_url=issuer.token_endpoint,
        client_id=oauth.client_id or document_url,
        wants_secret_in_body=issuer.wants_secret_in_body,
    )
    if oauth.client_id:
        return source
    if not issuer.registration_endpoint:
        if issuer.client_id_metadata_document_supported and document_url.startswith("https:"):
            return source
        raise ServiceFailure(f"{_place(issuer.issuer)}: it registers no clients; set `oauth.client_id` and `issuer`")
    method = "none"
    if "none" not in (issuer.token_endpoint_auth_methods_supported or ["none"]):
        method = "client_secret_post" if issuer.wants_secret_in_body else "client_secret_basic"
    body = msgspec.json.encode(client_metadata(redirect_uri) | {"token_endpoint_auth_method": method})
    response = await _fetch(service, issuer.registration_endpoint, _JSON, method="POST", body=body)
    if not (client := _decoded(response, _Registration)).client_id or response.code >= 300:
        cause = _cause(response.code, client.error)
        raise ServiceFailure(f"{_place(issuer.issuer)}: it registered no client ({cause}); set `oauth.client_id`")
    method = client.token_endpoint_auth_method or method
    secret = None if client.token_endpoint_auth_method == "none" else client.client_secret
    in_body = source.wants_secret_in_body if method == "none" else method == "client_secret_post"
    return replace(source, client_id=client.client_id, client_secret=secret, wants_secret_in_body=in_body)


async def redeem(service: AccountService, pending: PendingCode, answer: Mapping[str, str]) -> AccountSecrets:
    """`answer` is the query that the browser came back with. Raises ServiceFailure."""
    named = answer.get("iss", None if pending.names_issuer else pending.issuer)
    if not answer.get("code") or (pending.issuer and named != pending.issuer):
        raise ServiceFailure("the browser came back with no code, or with one from another issuer")
    form = {"code": answer["code"], "redirect_uri": pending.redirect_uri, "code_verifier": pending.verifier}
    return await _get_tokens(service, pending.source, FETCH_SECONDS, grant_type="authorization_code", **form)


async def refresh(service: AccountService, old: AccountSecrets, seconds: float) -> AccountSecrets:
    """Raises ServiceFailure, which may be GrantEnded."""
    assert old.source and old.refresh_token
    new = await _get_tokens(service, old.source, seconds, grant_type="refresh_token", refresh_token=old.refresh_token)
    return replace(new, refresh_token=new.refresh_token or old.refresh_token)


async def _get_tokens(service: AccountService, source: TokenSource, seconds: float, **form: str) -> AccountSecrets:
    began, secret, in_body = time.time(), source.client_secret or service.client_secret, source.wants_secret_in_body
    text = urlencode(form | ({"resource": source.resource} if source.resource else {}))

    async def ask(in_body: bool) -> tuple[int, _Tokens]:
        method = "client_secret_post" if in_body else "client_secret_basic"
        client = ClientAuth(source.client_id, secret, method if secret else "none")
        url, headers, body = client.prepare("POST", source.token_url, {}, text)
        response = await _fetch(service, url, dict(headers), seconds=seconds, method="POST", body=body)
        return response.code, _decoded(response, _Tokens)

    status, tokens = await ask(bool(in_body))
    if in_body is None and secret and not tokens.access_token and status < 500 and tokens.error not in _ENDED:
        # Without metadata, only trying shows in which of its two places an issuer wants the secret.
        second = await ask(in_body := True)
        status, tokens = second if second[1].access_token else (status, tokens)
    if status != 200 or not _TOKEN.fullmatch(tokens.access_token):
        is_own_client = not (service.table.oauth and service.table.oauth.client_id)
        has_ended = tokens.error in _ENDED or (is_own_client and tokens.error == "invalid_client")
        cause = f"{_place(source.token_url)}: it gave no token ({_cause(status, tokens.error)})"
        raise (GrantEnded if has_ended else ServiceFailure)(cause)
    life = tokens.expires_in if tokens.expires_in and 0 < tokens.expires_in < 10**10 else None
    return AccountSecrets(
        token=tokens.access_token,
        refresh_token=tokens.refresh_token,
        source=replace(source, wants_secret_in_body=bool(in_body)),
        due=life and began + life - min(EARLY_SECONDS, life / 2),
        expires=life and began + life,
    )


async def _fetch(
    service: AccountService, url: str, headers: dict[str, str] | None = None, **options: Any
) -> HTTPResponse:
    """A remote server names most of these URLs, and the host has no sandbox to keep it off the private network."""
    try:
        resolver = PublicResolver(service.configured_hosts)
        return await fetch_json(url, MAX_DOCUMENT_BYTES, headers, resolver, raise_error=False, **options)
    except PermissionError:
        advice = "if it is meant, name it in `oauth.issuer` or `oauth.token_url`"
        raise ServiceFailure(f"{_place(url)}: it is not a public address; {advice}") from None
    except Exception as error:
        raise ServiceFailure(f"{_place(url)}: {shorten(str(error).replace(url, ''))}") from None


def _decoded(response: HTTPResponse, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(response.body.decode("utf-8-sig"), type=shape, strict=False)  # Some quote numbers.
    except (ValueError, RecursionError):
        return shape()


def _cause(status: int, error: str) -> str:
    """An error's description is left out, since some quote the token."""
    return f"HTTP {status}, {error}" if _ERROR_CODE.fullmatch(error) else f"HTTP {status}"


def _place(url: str) -> str:
    return str(URL(url).origin())
