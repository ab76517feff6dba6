"""Where a plugin's own client gets its tokens."""

from dataclasses import dataclass

from yarl import URL

from mcphost.protocol.oauth_discovery import MAX_DOCUMENT_BYTES, NoIssuer, discover
from mcphost.sdk.upstream.client import UpstreamClient, read_body
from mcphost.sdk.upstream.errors import UpstreamError, place_of


@dataclass
class TokenEndpoint:
    url: URL
    resource: str | None  # what the token is asked for
    scopes: list[str]  # those that the service says it has
    wants_secret_in_body: bool = False


async def find_token_endpoint(client: UpstreamClient, service: URL, metadata_url: str | None) -> TokenEndpoint:
    """`metadata_url` is the one that the service named when it refused a request."""

    async def fetch(place: URL) -> bytes | None:
        async with await client.request("GET", place, headers={"Accept": "application/json"}) as reply:
            return await read_body(reply, MAX_DOCUMENT_BYTES) if reply.status == 200 else None

    try:
        issuer, resource, scopes = await discover(fetch, service, metadata_url)
    except NoIssuer as cause:
        text = f"{place_of(service)}: no token URL was found, since {cause}; set `oauth.token_url`"
        raise UpstreamError(text) from None
    return TokenEndpoint(URL(issuer.token_endpoint), resource, scopes, issuer.wants_secret_in_body)
