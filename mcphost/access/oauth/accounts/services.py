"""The service that a plugin calls as each person, as its table describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcphost.config import ConfigError, PluginConfig
from mcphost.config.secrets import SecretReference
from mcphost.config.upstream import KeyConfig, UpstreamOAuthConfig
from mcphost.protocol.accounts import Account


class ServiceFailure(Exception):
    """The service's authorization server is down, is set up wrongly, or gave an unusable answer. It is for the log."""


@dataclass(frozen=True)
class AccountService:
    plugin: str
    table: PluginConfig
    url: str | None
    client_secret: str | None

    @classmethod
    def of(cls, plugin: str, table: PluginConfig) -> "AccountService":
        """Raises ServiceFailure."""
        try:
            return cls(plugin, table, _read(table.url), _read(table.oauth.client_secret if table.oauth else None))
        except ConfigError as error:
            raise ServiceFailure(str(error)) from None

    @property
    def place(self) -> str | None:
        """For a person to read. The rest of the URL may hold a key."""
        return urlsplit(self.url or "").netloc.rpartition("@")[2] or None

    @property
    def configured_hosts(self) -> set[str]:
        """Each `host:port` that the operator has written. Only these may have private addresses."""
        oauth = self.table.oauth or UpstreamOAuthConfig()
        urls = [urlsplit(each) for each in (self.url, oauth.issuer, oauth.token_url) if each]
        return {
            f"{f'[{url.hostname}]' if ':' in str(url.hostname) else url.hostname}"
            f":{url.port or (443 if url.scheme == 'https' else 80)}"
            for url in urls
        }

    @property
    def terms(self) -> list[Any]:
        """What the host knows of where a credential goes. If any of it changes, people connect again."""
        table, oauth = self.table, self.table.oauth or UpstreamOAuthConfig()
        source = self.url or table.path or table.plugin
        program = source.name if isinstance(source, Path) else source  # Each host may keep a file in another folder.
        issuer = [oauth.client_id, oauth.token_url, oauth.issuer]
        return [self.plugin, program, table.variables, table.key is not None, issuer]

    def account(self, account_id: str, token: str) -> Account:
        key = self.table.key or KeyConfig()
        return Account(account_id, token, {**self.table.call_headers, key.header: key.value_for(token)})


def _read(value: str | SecretReference | None) -> str | None:
    return value.read() if isinstance(value, SecretReference) else value
