"""Finding who gives out a protected service's tokens: RFC 9728, then RFC 8414 or OpenID discovery."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import msgspec
from yarl import URL

MAX_DOCUMENT_BYTES = 2**20
_PARAMETER = re.compile(r'(?<![\w-])([\w-]+)\s*=\s*(?:"([^"]*)"|([^\s,]+))')

T = TypeVar("T")
Fetch = Callable[[URL], Awaitable[bytes | None]]  # the body of a GET, if its status is 200


class NoIssuer(Exception):
    """The text gives the cause, and names no more of a URL than its origin."""


class _ResourceMetadata(msgspec.Struct):
    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str] | None = None


class IssuerMetadata(msgspec.Struct):
    issuer: str
    token_endpoint: str
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    client_id_metadata_document_supported: bool | None = None
    authorization_response_iss_parameter_supported: bool | None = None

    @property
    def wants_secret_in_body(self) -> bool:
        methods = self.token_endpoint_auth_methods_supported or []
        return "client_secret_post" in methods and "client_secret_basic" not in methods


class Protection(NamedTuple):
    issuer: IssuerMetadata  # each of its endpoints has been checked
    resource: str  # what a token is asked for
    scopes: list[str]  # those that the service says it has


def challenge_parameters(header: str) -> dict[str, str]:
    return {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(header)}


def canonical(url: URL) -> str:
    return str(url.with_user(None).with_query(None).with_fragment(None))


def is_same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


async def discover(fetch: Fetch, service: URL, metadata_url: str | None, expected: str | None = None) -> Protection:
    """`metadata_url` is the one that the service named when it refused a request. Raises NoIssuer.

    `expected` is the only issuer that will do, so that the service cannot choose who gets a client's secret.
    """
    name = "oauth-protected-resource"
    places = [_checked(metadata_url, service)] if metadata_url else []
    places += [_well_known(service, name), _well_known(service.origin(), name)]
    described = await _first_document(fetch, places, _ResourceMetadata)
    if described and not _covers(_checked(described.resource, service), service):
        raise NoIssuer("its metadata describes another resource")
    # Before RFC 9728 was adopted, an MCP server was its own issuer.
    named = (described and described.authorization_servers) or [str(service.origin())]
    if expected and not (named := [each for each in named if each.rstrip("/") == expected.rstrip("/")]):
        raise NoIssuer("it names another issuer than `oauth.issuer`")
    issuer = _checked(named[0], service)
    places = [_well_known(issuer, "oauth-authorization-server"), _well_known(issuer, "openid-configuration")]
    found = await _first_document(fetch, [*places, issuer / ".well-known/openid-configuration"], IssuerMetadata)
    if found is None:
        raise NoIssuer(f"{issuer.origin()} publishes no OAuth metadata")
    if found.issuer.rstrip("/") != named[0].rstrip("/"):
        raise NoIssuer(f"the metadata at {issuer.origin()} is of another issuer")
    for endpoint in (found.token_endpoint, *filter(None, [found.authorization_endpoint, found.registration_endpoint])):
        _checked(endpoint, service)
    resource = described.resource if described else canonical(service)
    return Protection(found, resource, (described and described.scopes_supported) or [])


def _checked(text: str, service: URL) -> URL:
    """A service that is reached over TLS cannot have a secret sent in the clear."""
    try:
        if text.isprintable() and (url := URL(text)).host and url.scheme in ("https", service.scheme):
            return url
    except ValueError:
        pass
    raise NoIssuer("its metadata names a URL that is not valid or not HTTPS")


def _covers(resource: URL, service: URL) -> bool:
    return is_same_origin(resource, service) and f"{service.path}/".startswith(f"{resource.path.rstrip('/')}/")


def _well_known(url: URL, name: str) -> URL:
    return url.origin().with_path(f"/.well-known/{name}{url.raw_path.rstrip('/')}", encoded=True)


async def _first_document(fetch: Fetch, places: list[URL], shape: type[T]) -> T | None:
    for place in dict.fromkeys(places):
        if body := await fetch(place):
            try:
                return msgspec.json.decode(body, type=shape)
            except (ValueError, RecursionError):
                continue  # Many sites answer every path with their front page.
    return None
