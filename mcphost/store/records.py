"""What the store keeps. Times are seconds since the epoch."""

from typing import Any, Literal

from msgspec import Struct

CredentialKind = Literal["token", "client"]
SecretKind = Literal["token", "client_secret", "access_token"]


class Credential(Struct, frozen=True, kw_only=True):
    """A token or an OAuth client. It outlives its secrets, so its principal survives rotation."""

    id: str
    kind: CredentialKind
    name: str
    scopes: tuple[str, ...]
    created: float
    expires: float | None = None
    revoked: float | None = None
    requests_per_minute: int | None = None
    tools_per_minute: int | None = None


class Secret(Struct, frozen=True, kw_only=True):
    """The digest of something that proves a credential. `scopes` and `audience` are for access tokens."""

    digest: str
    kind: SecretKind
    credential_id: str
    expires: float | None = None
    scopes: tuple[str, ...] | None = None
    audience: str | None = None


class Session(Struct, kw_only=True):
    id: str
    revision: str
    capabilities: dict[str, Any]
    holder: str  # whom it counts against at the cap: its principal, or until it has one the address that opened it
    principal_id: str | None = None
    log_level: str | None = None
    subscriptions: frozenset[str] = frozenset()


# A rolling 60 s window: its key, and how many requests it admits.
Window = tuple[str, int]
