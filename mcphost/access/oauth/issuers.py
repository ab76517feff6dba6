"""JWTs from outside identity providers. Imported only when one is configured."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import jwt
import msgspec

from mcphost.access.identity import Identity
from mcphost.access.oauth.key_set import Key, KeySet
from mcphost.access.roles import groups_in, verified_email
from mcphost.config.model import IssuerConfig
from mcphost.logs import Log
from mcphost.protocol.errors import shorten
from mcphost.protocol.principal import ALL_SCOPES, SCOPE_PATTERN, Principal

_SKEW_SECONDS = 30  # for `nbf` and `iat`; an Identity ends at `exp` exactly
# Providers give OpenID's scopes to everyone who signs in, which must not open a plugin called `email`.
_OPENID_SCOPES = frozenset({"openid", "profile", "email", "address", "phone", "offline_access"})
_BAD_TOKEN = (jwt.PyJWTError, ValueError, TypeError, RecursionError)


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

    def configure(self, issuers: Sequence[IssuerConfig]) -> None:
        """Keys are fetched anew, and the known ones serve until that succeeds."""
        before = self._key_sets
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
        issuer, header = origin
        cause = "no key has this id"
        for key in self._key_sets[issuer.jwks_url].named(header.get("kid")):
            try:
                return _identity(issuer, _checked_claims(token, issuer, key, header.get("alg")))
            except _BAD_TOKEN as error:
                cause = shorten(str(error))
        self._log.info("jwt_refused", issuer=issuer.issuer, cause=cause)
        return None

    def _claimed_origin(self, token: str) -> tuple[IssuerConfig, dict[str, Any]] | None:
        """The issuer and the header, neither yet proven."""
        try:
            parts = jwt.decode_complete(token, options={"verify_signature": False})
            return self._issuers[parts["payload"]["iss"]], parts["header"]
        except (*_BAD_TOKEN, KeyError):
            return None


def _checked_claims(token: str, issuer: IssuerConfig, key: Key, algorithm: Any) -> dict[str, Any]:
    """The audience is left to `_bound_resource`."""
    if algorithm not in issuer.algorithms or key.get("alg", algorithm) != algorithm:
        raise jwt.InvalidAlgorithmError("the algorithm is not in this issuer's `algorithms`, or is not its key's")
    return jwt.decode(
        token,
        jwt.PyJWK(key, algorithm),
        issuer.algorithms,
        {"enforce_minimum_key_length": True, "verify_aud": False},
        issuer=issuer.issuer,
        leeway=_SKEW_SECONDS,
    )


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


def _identity(issuer: IssuerConfig, payload: dict[str, Any]) -> Identity:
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
        groups=groups_in(payload, issuer.groups_claim),
        email=verified_email(payload),
    )
