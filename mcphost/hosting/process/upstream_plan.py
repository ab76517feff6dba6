"""Reading the settings of a remote server or REST API, secrets included, for its plugin's process."""

from urllib.parse import urlsplit

from mcphost.config import ConfigError, PluginConfig
from mcphost.config.secrets import SecretReference
from mcphost.config.upstream import KeyConfig, is_http_url
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol.upstream import OAuthClient, Upstream


def plan_upstream(table: PluginConfig, max_reply_bytes: int) -> Upstream:
    oauth = None
    if (client := table.oauth) and client.client_id and client.client_secret and (client.for_listing or not table.auth):
        scopes = [] if table.auth and not table.key else client.scopes  # Those that people grant may not suit it.
        oauth = OAuthClient(client.client_id, _read("oauth", client.client_secret), client.token_url, scopes)
    upstream = Upstream(
        url=_read("url", table.url) if table.url else None,
        openapi=str(table.openapi) if table.openapi else None,
        variables=table.variables,
        headers={name: _read("headers", value) for name, value in table.headers.items()},
        oauth=oauth,
        max_reply_bytes=max_reply_bytes,
        start_seconds=table.start_seconds,
        account_headers=[(table.key or KeyConfig()).header, *table.call_headers] if table.auth else None,
        lists_as_person=table.list_as is not None,
        prefix=table.prefix,
    )
    _check(upstream)
    return upstream


def check_account_secret(table: PluginConfig) -> None:
    """The host keeps this one to itself. If it is missing, the load fails rather than somebody's first visit."""
    if table.auth and table.oauth and table.oauth.client_secret:
        _read("oauth", table.oauth.client_secret)


def _check(upstream: Upstream) -> None:
    """A secret can be checked only once it has been read. No value is quoted."""
    if upstream.url and not is_http_url(upstream.url):
        raise PluginFailure("url: must be an http or https URL")
    for name, value in upstream.headers.items():
        if not value.replace("\t", " ").isprintable():
            raise PluginFailure(f"headers: the value of {name} holds a line break or another control character")
    ways = {
        "a user in url": upstream.url and "@" in urlsplit(upstream.url).netloc,
        "an Authorization header": "authorization" in map(str.lower, upstream.headers),
        "oauth": upstream.oauth,
        "list_as": upstream.lists_as_person,
    }
    if upstream.account_headers and ways["a user in url"]:
        raise PluginFailure('url: with auth = "per-user" it cannot name a user, since every call would carry it')
    if len(given := [way for way, is_given in ways.items() if is_given]) > 1:
        raise PluginFailure(f"give only one of {' and '.join(given)}, since each says who is calling")


def _read(key: str, value: str | SecretReference) -> str:
    try:
        return value.read() if isinstance(value, SecretReference) else value
    except ConfigError as error:
        raise PluginFailure(f"{key}: {error}") from None
