"""Finding where a protected service's tokens come from: RFC 9728, then RFC 8414 or OpenID discovery."""

import re
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from yarl import URL

from mcphost.sdk.upstream.client import UpstreamClient, is_same_origin, read_body
from mcphost.sdk.upstream.errors import UpstreamError, place_of

MAX_DOCUMENT_BYTES = 2**20
_PARAMETER = re.compile(r'(?<![\w-])([\w-]+)\s*=\s*(?:"([^"]*)"|([^\s,]+))')

T = TypeVar("T")


@dataclass
class TokenEndpoint:
    url: URL
    resource: str | None  # what the token is asked for
    scopes: list[str]  # those that the service says it has
    wants_secret_in_body: bool = False


class _ResourceMetadata(msgspec.Struct):
    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str] | None = None


class _IssuerMetadata(msgspec.Struct):
    issuer: str
    token_endpoint: str
    token_endpoint_auth_methods_supported: list[str] | None = None


def challenge_parameters(header: str) -> dict[str, str]:
    return {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(header)}


def canonical(url: URL) -> str:
    return str(url.with_user(None).with_query(None).with_fragment(None))


async def discover(client: UpstreamClient, service: URL, metadata_url: str | None) -> TokenEndpoint:
    """`metadata_url` is the one that the service named when it refused a request."""
    name = "oauth-protected-resource"
    places = [_checked(metadata_url, service)] if metadata_url else []
    places += [_well_known(service, name), _well_known(service.origin(), name)]
    described = await _first_document(client, places, _ResourceMetadata)
    if described and not _covers(_checked(described.resource, service), service):
        raise _failure(service, "its metadata describes another resource")
    # Before RFC 9728 was adopted, an MCP server was its own issuer.
    named = (described and described.authorization_servers) or [str(service.origin())]
    issuer = _checked(named[0], service)
    places = [_well_known(issuer, "oauth-authorization-server"), _well_known(issuer, "openid-configuration")]
    found = await _first_document(client, [*places, issuer / ".well-known/openid-configuration"], _IssuerMetadata)
    if found is None:
        raise _failure(service, f"{place_of(issuer)} publishes no OAuth metadata")
    if found.issuer.rstrip("/") != named[0].rstrip("/"):
        raise _failure(service, f"the metadata at {place_of(issuer)} is of another issuer")
    methods = found.token_endpoint_auth_methods_supported or []
    return TokenEndpoint(
        _checked(found.token_endpoint, service),
        described.resource if described else canonical(service),
        (described and described.scopes_supported) or [],
        "client_secret_post" in methods and "client_secret_basic" not in methods,
    )


def _failure(service: URL, cause: str) -> UpstreamError:
    return UpstreamError(f"{place_of(service)}: no token URL was found, since {cause}; set `oauth.token_url`")


def _checked(text: str, service: URL) -> URL:
    """A service that is reached over TLS cannot have the client's secret sent in the clear."""
    try:
        if (url := URL(text)).host and url.scheme in ("https", service.scheme):
            return url
    except ValueError:
        pass
    raise _failure(service, "its metadata names a URL that is not valid or not HTTPS")


def _covers(resource: URL, service: URL) -> bool:
    return is_same_origin(resource, service) and f"{service.path}/".startswith(f"{resource.path.rstrip('/')}/")


def _well_known(url: URL, name: str) -> URL:
    return url.origin().with_path(f"/.well-known/{name}{url.raw_path.rstrip('/')}", encoded=True)


async def _first_document(client: UpstreamClient, places: list[URL], shape: type[T]) -> T | None:
    for place in dict.fromkeys(places):
        async with await client.request("GET", place, headers={"Accept": "application/json"}) as reply:
            if reply.status == 200:
                try:
                    return msgspec.json.decode(await read_body(reply, MAX_DOCUMENT_BYTES), type=shape)
                except (ValueError, RecursionError):
                    continue  # Many sites answer every path with their front page.
    return None
