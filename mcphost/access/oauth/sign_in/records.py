"""What the store keeps of people. None of it is exported, so after a move to another store people sign in again."""

from typing import Any

from msgspec import Struct

from mcphost.access.identity import Identity
from mcphost.access.roles import Roles
from mcphost.protocol.principal import Principal
from mcphost.store import Record


class Person(Record, frozen=True, kw_only=True):
    """What the provider last said of somebody. The key is their principal's id.

    It is the one record of them, which all their clients share, and it outlasts each of their grants.
    """

    kind = "person"
    issuer: str
    subject: str
    name: str
    email: str | None  # only if the provider has verified it
    groups: tuple[str, ...]
    seen: float
    unverified_email: str | None = None  # to show and to find them by; it gives nothing
    claim_names: tuple[str, ...] = ()  # of all that the provider sent, for an operator who looks for the groups

    def identity_under(self, roles: Roles, **terms: Any) -> Identity | None:
        """None if they have no role. `terms` are those of a token, as Identity names them."""
        identity = roles.apply(
            Identity(Principal(self.key, self.name, ()), groups=self.groups, email=self.email, **terms)
        )
        return identity if identity.principal.roles else None


class EndedTrip(Record, frozen=True, kw_only=True):
    """A trip to the provider that has signed somebody in. The key is a digest of the browser's cookie and `state`."""

    kind = "ended_trip"


class ConsoleSession(Record, frozen=True, kw_only=True):
    """A browser that is signed in to the console. The key is its cookie's digest. The owner is a person, or `local`."""

    kind = "console_session"
    name: str
    form_key_digest: str


class Consent(Struct, frozen=True, kw_only=True):
    """What a client has asked for, once it is checked: all that a person agrees to."""

    client_digest: str  # of its id, which may be too long for a cookie
    client_name: str
    redirect_uri: str
    state: str
    code_challenge: str
    resource: str
    issuer: str  # this host's own


class Code(Record, frozen=True, kw_only=True):
    """An authorization code. The key is its digest, and the owner is the person."""

    kind = "authorization_code"
    consent: Consent
    provider_tokens: str  # sealed with a key that only the code gives
    grant: str | None = None  # the key of the grant that it was traded for


class Rotation(Struct, frozen=True):
    """The last refresh. With `salt`, the refresh token that it used up gives the same new tokens again."""

    used_digest: str
    salt: str
    at: float


class Grant(Record, frozen=True, kw_only=True):
    """One sign-in of a person, the owner, from one client: a family of refresh tokens, and its access tokens.

    Each refresh token of the family starts with the same secret, whose digest is the key.
    """

    kind = "person_grant"
    issuer: str  # the provider's
    client_id: str
    client_name: str
    destination: str  # where the code went
    resource: str
    created: float
    provider_tokens: str  # sealed with a key that only the family's secret gives
    refresh_digest: str = ""
    access_tokens: tuple[tuple[str, float], ...] = ()  # each one's digest and expiry, newest first
    rotation: Rotation | None = None
    refreshing_until: float = 0  # while one host asks the provider, other refreshes wait
