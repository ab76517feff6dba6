"""JWTs from outside identity providers. Imported only when one is configured."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any
from urllib.parse import quote

import jwt
import msgspec

from mcphost.access.identity import Identity
from mcphost.access.oauth.key_set import Key, KeySet
from mcphost.config.model import IssuerConfig
from mcphost.logs import Log
from mcphost.protocol.errors import shorten
from mcphost.protocol.principal import ALL_SCOPES, SCOPE_PATTERN, Principal

_SKEW_SECONDS = 30  # for `nbf` and `iat`; an Identity ends at `exp` exactly
# Providers give OpenID's scopes to everyone who signs in, which must not open a plugin called `email`.
_NEVER_GRANTED = frozenset({ALL_SCOPES, "openid", "profile", "email", "address", "phone", "offline_access"})
_BAD_TOKEN = (jwt.PyJWTError, ValueError, TypeError, RecursionError)


class _Claims(msgspec.Struct):
    sub: Annotated[str, msgspec.Meta(min_length=1, max_length=255)]
    exp: float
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


def _checked_claims(token: str, issuer: IssuerConfig, key: Key, algorithm: Any) -> _Claims:
    if algorithm not in issuer.algorithms or key.get("alg", algorithm) != algorithm:
        raise jwt.InvalidAlgorithmError("the algorithm is not in this issuer's `algorithms`, or is not its key's")
    claims = jwt.decode(
        token,
        jwt.PyJWK(key, algorithm),
        issuer.algorithms,
        {"enforce_minimum_key_length": True},
        audience=issuer.audience,
        issuer=issuer.issuer,
        leeway=_SKEW_SECONDS,
    )
    return msgspec.convert(claims, _Claims)


def _identity(issuer: IssuerConfig, claims: _Claims) -> Identity:
    if not claims.sub.isprintable():
        raise ValueError("the subject is not printable")
    listed = claims.scope or claims.scp or []
    words = listed.split(" ") if isinstance(listed, str) else listed
    scopes = {word for word in words if re.fullmatch(SCOPE_PATTERN, word)} - _NEVER_GRANTED
    name = claims.name[:200] if isinstance(claims.name, str) and claims.name.isprintable() else ""
    # Quoting leaves no "#" in the issuer, so no two pairs of issuer and subject give one id.
    identifier = f"jwt:{quote(issuer.issuer, safe=':/')}#{claims.sub}"
    return Identity(Principal(identifier, name or claims.sub, tuple(sorted(scopes))), claims.exp)
