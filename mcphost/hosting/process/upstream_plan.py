"""Reading the settings of a remote server or REST API, secrets included, for its plugin's process."""

from mcphost.config import ConfigError, PluginConfig
from mcphost.config.secrets import SecretReference
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol.upstream import OAuthClient, Upstream


def plan_upstream(table: PluginConfig, max_reply_bytes: int) -> Upstream:
    oauth = None
    if client := table.oauth:
        oauth = OAuthClient(client.client_id, _read("oauth", client.client_secret), client.token_url, client.scopes)
    return Upstream(
        url=_read("url", table.url) if table.url else None,
        openapi=str(table.openapi) if table.openapi else None,
        variables=table.variables,
        headers={name: _read("headers", value) for name, value in table.headers.items()},
        oauth=oauth,
        max_reply_bytes=max_reply_bytes,
        timeout_seconds=table.timeout_seconds,
        start_seconds=table.start_seconds,
    )


def _read(key: str, value: str | SecretReference) -> str:
    try:
        return value.read() if isinstance(value, SecretReference) else value
    except ConfigError as error:
        raise PluginFailure(f"{key}: {error}") from None
