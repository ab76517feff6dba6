"""What the store keeps of people's accounts. None of it is exported, and no credential is in the clear."""

import time
from contextlib import suppress

from msgspec import Struct

from mcphost.store import Record, Store, StoreError


class TokenSource(Struct, frozen=True, kw_only=True):
    """Where one account's tokens come from. It is fixed when the person connects, so nothing can steer it later."""

    token_url: str
    client_id: str
    client_secret: str | None = None  # only of a client that was registered for this account
    wants_secret_in_body: bool | None = None  # None until it is known
    resource: str | None = None


class AccountSecrets(Struct, frozen=True, kw_only=True):
    token: str
    refresh_token: str | None = None
    source: TokenSource | None = None  # None for a key
    due: float | None = None  # when to refresh the token
    expires: float | None = None


class StoredAccount(Record, frozen=True, kw_only=True):
    """The account of a person, the owner, for one plugin."""

    kind = "account"
    plugin: str
    id: str
    connected: float
    sealed: str  # its AccountSecrets
    may_list: bool = False  # They were told, as they connected it, that it reads the lists which all see.
    was_refused: bool = False  # The service turned it away. It is still tried, since a 401 can be a passing fault.
    refreshing_until: float = 0  # while one host asks for new tokens, the others wait


class Disconnection(Record, frozen=True, kw_only=True):
    """It keeps a restore from bringing an account back. It has that account's key and expiry."""

    kind = "disconnection"
    at: float


class Visit(Record, frozen=True, kw_only=True):
    """The provider has lately said that this person, the owner, is at a browser. The key is a digest of its cookie."""

    kind = "visit"


class Connecting(Record, frozen=True, kw_only=True):
    """A browser that is away at a service's authorization server, for the owner."""

    kind = "connecting"
    sealed: str  # its PendingCode


def account_key(person_id: str, plugin: str) -> str:
    return f"{person_id} {plugin}"


async def disconnect(store: Store, person_id: str, plugin: str | None = None) -> list[str]:
    """Drop the person's account for `plugin`, or all of them. Returns the plugins that had one."""
    accounts = store.records(StoredAccount)
    found = [each for each in await accounts.list(person_id) if plugin in (None, each.plugin)]
    await accounts.write({each.key: None for each in found})
    ended = {each.key: Disconnection(key=each.key, expires=each.expires, at=time.time()) for each in found}
    with suppress(StoreError):  # A full store must not fail a disconnection that is done.
        await store.records(Disconnection).write(ended)
    return [each.plugin for each in found]
