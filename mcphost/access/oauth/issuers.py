"""JWTs from outside identity providers. Imported only when one is configured."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any

import jwt
import msgspec

from mcphost.access.identity import Identity
from mcphost.access.oauth.key_set import BAD_TOKEN, KeySet
from mcphost.access.roles import groups_in, verified_email
from mcphost.config.model import IssuerConfig, OAuthConfig
from mcphost.logs import Log
from mcphost.protocol.errors import shorten
from mcphost.protocol.principal import ALL_SCOPES, SCOPE_PATTERN, Principal

_SKEW_SECONDS = 30  # for `nbf` and `iat`; an Identity ends at `exp` exactly
# Providers give OpenID's scopes to everyone who signs in, which must not open a plugin called `email`.
_OPENID_SCOPES = frozenset({"openid", "profile", "email", "address", "phone", "offline_access"})


class _Claims(msgspec.Struct):
    sub: Annotated[str, msgspec.Meta(min_length=1, max_length=255)]
    exp: float
    aud: str | list[str]
    scope: str | list[str] | None = None
    scp: str | list[str] | None = None
    name: Any = None


class Issuers:
    def __init__(self, log: Log, on_withdrawal: Callable[[], None]) -> None:
        """`on_withdrawal` is called when a key goes, since what it has signed may be cached."""
        self._log = log
        self._on_withdrawal = on_withdrawal
        self._issuers: dict[str, IssuerConfig] = {}
        self._key_sets: dict[str, KeySet] = {}
        self._groups_claims: dict[str, str | None] = {}

    def configure(self, oauth: OAuthConfig) -> None:
        """Keys are fetched anew, and the known ones serve until that succeeds."""
        before, issuers = self._key_sets, oauth.issuers
        self._groups_claims = {entry.issuer: _groups_claim_of(entry, oauth) for entry in issuers}
        self._issuers = {entry.issuer: entry for entry in issuers}
        self._key_sets = {
            url: before.pop(url) if url in before else KeySet(url, self._log, self._on_withdrawal)
            for url in {entry.jwks_url for entry in issuers}
        }
        for dropped in before.values():
            dropped.close()
        for key_set in self._key_sets.values():
            key_set.refresh_at = -math.inf

    def refresh_keys(self) -> None:
        for key_set in self._key_sets.values():
            key_set.refresh_if_due()

    async def find_key_for(self, token: str) -> None:
        """Waits for a fetch if the token names a key that is not known."""
        if origin := self._claimed_origin(token):
            issuer, header = origin
            key_set = self._key_sets[issuer.jwks_url]
            if not key_set.named(header.get("kid")):
                await key_set.ask_again()

    def verify(self, token: str) -> Identity | None:
        """Against the keys that are known now."""
        if not (origin := self._claimed_origin(token)):
            return None
        issuer, _ = origin
        try:
            key_set = self._key_sets[issuer.jwks_url]
            payload = key_set.signed_claims(token, issuer.algorithms, issuer.issuer, _SKEW_SECONDS)
            return _identity(issuer, payload, self._groups_claims[issuer.issuer])
        except BAD_TOKEN as error:
            self._log.info("jwt_refused", issuer=issuer.issuer, cause=shorten(str(error)))
            return None

    def _claimed_origin(self, token: str) -> tuple[IssuerConfig, dict[str, Any]] | None:
        """The issuer and the header, neither yet proven."""
        try:
            parts = jwt.decode_complete(token, options={"verify_signature": False})
            return self._issuers[parts["payload"]["iss"]], parts["header"]
        except (*BAD_TOKEN, KeyError):
            return None


def _groups_claim_of(issuer: IssuerConfig, oauth: OAuthConfig) -> str | None:
    """None if its groups and addresses give no role: a partner's issuer may have a group called staff too."""
    if issuer.groups_claim:
        return issuer.groups_claim
    if oauth.sign_in:
        return oauth.sign_in.groups_claim if oauth.sign_in.issuer.rstrip("/") == issuer.issuer.rstrip("/") else None
    return "groups" if len(oauth.issuers) == 1 else None


def _bound_resource(issuer: IssuerConfig, claimed: str | list[str]) -> str | None:
    """None for the issuer's `audience`. An audience below that is a tool set's URL, and is good there alone."""
    audiences = [claimed] if isinstance(claimed, str) else claimed
    if issuer.audience in audiences:
        return None
    for audience in audiences:
        parent, _, name = audience.rpartition("/")
        if name and parent == issuer.audience.rstrip("/"):
            return audience
    raise jwt.InvalidAudienceError("Audience doesn't match")


def _identity(issuer: IssuerConfig, payload: dict[str, Any], groups_claim: str | None) -> Identity:
    claims = msgspec.convert(payload, _Claims)
    if not claims.sub.isprintable():
        raise ValueError("the subject is not printable")
    if "cnf" in payload:
        raise ValueError("it is bound to a key (cnf), and mcphost cannot check that the caller holds that")
    listed, prefix = claims.scope or claims.scp or [], issuer.scope_prefix
    words = listed.split(" ") if isinstance(listed, str) else listed
    ours = (word.removeprefix(prefix) for word in words if word.startswith(prefix) and word not in _OPENID_SCOPES)
    scopes = {scope for scope in ours if re.fullmatch(SCOPE_PATTERN, scope)} - {ALL_SCOPES}
    name = claims.name[:200] if isinstance(claims.name, str) and claims.name.isprintable() else ""
    return Identity(
        Principal(issuer.id_prefix + claims.sub, name or claims.sub, tuple(sorted(scopes))),
        claims.exp,
        _bound_resource(issuer, claims.aud),
        client=client if isinstance(client := payload.get("client_id") or payload.get("azp"), str) else None,
        groups=groups_in(payload, groups_claim) if groups_claim else (),
        email=verified_email(payload) if groups_claim else None,
        may_have_roles="at_hash" not in payload,  # Only an ID token has it, and that was never meant to give access.
    )
