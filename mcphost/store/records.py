"""What the store keeps. Times are seconds since the epoch."""

import math
import os
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

CredentialKind = Literal["token", "client"]
SecretKind = Literal["token", "client_secret", "access_token"]

LAST_TIME = 253402300799  # the end of the year 9999
UNEXPORTED = "~"  # starts the stored kind of a record that no export holds and no import can add


class StrictStruct(Struct, frozen=True, forbid_unknown_fields=True):
    """Unknown fields are errors, so that a misspelt `revoked` or `expires` in an imported file cannot vanish."""


class Credential(StrictStruct, frozen=True, kw_only=True, omit_defaults=True):
    """A token or an OAuth client. It outlives its secrets, so its principal survives rotation.

    Defaults are not written, so a host that knows no roles reads every credential that has none, and refuses the rest.
    """

    id: str
    kind: CredentialKind
    name: str
    scopes: tuple[str, ...]
    created: float
    expires: float | None = None
    revoked: float | None = None
    requests_per_minute: int | None = None
    tools_per_minute: int | None = None
    roles: tuple[str, ...] = ()

    @property
    def principal_id(self) -> str:
        return f"{self.kind}:{self.id}"

    def is_live(self, now: float) -> bool:
        return self.revoked is None and deadline(self.expires) > now

    def status(self, now: float) -> Literal["active", "revoked", "expired"]:
        return "active" if self.is_live(now) else "revoked" if self.revoked else "expired"


class CredentialQuery(Struct, frozen=True):
    """Picks credentials by kind, and by a text in their id or name. ASCII letters match in either case."""

    kind: CredentialKind | None = None
    text: str = ""
    is_whole_name: bool = False  # The text is all of the name, and not a part of it or of the id.


class CredentialPage(Struct, frozen=True):
    credentials: list[Credential]  # the last stored first
    before: int | None  # where the next page starts, if there is one


class Secret(StrictStruct, frozen=True, kw_only=True, omit_defaults=True):
    """The digest of something that proves a credential. `scopes` and `audience` are for access tokens."""

    digest: str
    kind: SecretKind
    credential_id: str
    expires: float | None = None
    scopes: tuple[str, ...] | None = None
    audience: str | None = None
    asked_scopes: tuple[str, ...] | None = None  # what a client with roles asked for, which bounds what they give


class Revocation(StrictStruct, frozen=True, kw_only=True):
    """The end of a credential or a secret. It outlives its subject, so that no older copy can bring that back."""

    kind: Literal["credential", "secret"]
    subject: str  # the credential's id, or the secret's digest
    at: float  # when the credential was revoked, or when the secret stops working
    forget: float | None = None  # when the subject would have expired anyway


class Session(Struct, kw_only=True):
    id: str
    revision: str
    capabilities: dict[str, Any]
    holder: str  # whom it counts against at the cap: its principal, or until it has one the address that opened it
    principal_id: str | None = None
    log_level: str | None = None
    subscriptions: frozenset[str] = frozenset()


class SavedSession(StrictStruct, frozen=True):
    session: Session
    expires: float


class StoredRecord(StrictStruct, frozen=True):
    """An expiring record of any kind, as stores and exports see it. See expiring.py."""

    kind: Annotated[str, Meta(pattern=rf"\A{UNEXPORTED}?[a-z_]+\Z")]
    key: str
    owner: str
    expires: Annotated[float, Meta(ge=0, le=LAST_TIME)] | None
    fields: Raw  # the kind's own, as a JSON object


class Contents(StrictStruct, frozen=True, kw_only=True):
    """What an export holds."""

    credentials: list[Credential]
    secrets: list[Secret]
    revocations: list[Revocation]
    sessions: list[SavedSession]
    records: list[StoredRecord]
    sealing_key: bytes | None

    def all_revocations(self) -> list[Revocation]:
        """The listed revocations, and one for each credential that is marked as revoked."""
        marked = (
            Revocation(kind="credential", subject=each.id, at=each.revoked)
            for each in self.credentials
            if each.revoked is not None
        )
        return list(dict.fromkeys([*self.revocations, *marked]))


# A rolling 60 s window: its key, and how many requests it admits.
Window = tuple[str, int]
WINDOW_SECONDS = 60
# Past this many entries in a window, hits within one tick share an entry and leave with the last of them.
# So a limit is never exceeded, and a window stays small however high its limit is.
EXACT_ENTRIES = 1024
TICK_SECONDS = 0.01

SEALING_KEY_BYTES = 32


def deadline(expires: float | None) -> float:
    return math.inf if expires is None else expires


def expiry(deadline: float) -> float | None:
    return None if deadline == math.inf else deadline


def new_sealing_key() -> bytes:
    return os.urandom(SEALING_KEY_BYTES)
