"""The guards that need no transport: a rate limit outranks a missing or wrong token."""

import time
from collections.abc import Mapping
from typing import NoReturn

from mcphost.access.addresses import Proxies
from mcphost.access.authenticator import Authenticator, is_jwt
from mcphost.access.identity import LOCAL_PRINCIPAL, Identity
from mcphost.access.limits import RateLimits, Traffic
from mcphost.access.origins import OriginPolicy
from mcphost.access.policy import ALL_RIGHTS
from mcphost.allowance import Allowance
from mcphost.config import Config
from mcphost.config.fields import is_loopback
from mcphost.protocol.errors import Fault, Refusal, unauthorized, unavailable
from mcphost.store import Store

END_SESSION = object()  # given as the method of the HTTP DELETE that ends a session
_FORGERIES_PER_SECOND = 100
_LOCAL = Identity(LOCAL_PRINCIPAL, rights=ALL_RIGHTS)
_OPENED_BY_INITIALIZE = frozenset({"notifications/initialized", "server/discover", END_SESSION})
_FORWARDING_HEADERS = frozenset({"forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"})


def token_in(headers: Mapping[str, str]) -> str | None:
    """`headers` has lower-case names. A header that holds no usable token gives an empty one, which is refused."""
    authorization = headers.get("authorization")
    if authorization is not None and authorization[:7].lower() == "bearer ":
        return authorization[7:].strip()
    return headers.get("x-mcp-token", None if authorization is None else "")


class Gate:
    """Built anew on each reload."""

    def __init__(self, config: Config, store: Store, authenticator: Authenticator) -> None:
        self.origins = OriginPolicy(config.server)
        self.proxies = Proxies(config.server.trusted_proxies)
        self.authenticator = authenticator
        self._forgeries = Allowance(_FORGERIES_PER_SECOND, _FORGERIES_PER_SECOND)
        self.limits = RateLimits(config.limits, store)
        self._public: set[object] = set(config.auth.public_methods)
        if "initialize" in self._public:
            self._public |= _OPENED_BY_INITIALIZE

    async def admit(
        self,
        headers: Mapping[str, str],
        address: str,
        method: object,
        resource: str,
        traffic: Traffic = Traffic.REQUEST,
        size: int = 0,
    ) -> Identity | None:
        """The caller, or None for a public method called with no token. Raises Refusal or StoreError."""
        token, authenticator = token_in(headers), self.authenticator
        known = authenticator.recall(token, resource) if token and authenticator.store_is_up else None
        identity = known or await self.identify(headers, address, resource)
        await self.limits.count(identity, address, traffic, size)
        if identity is not None:
            return identity
        if token is None and authenticator.admits_anyone:
            message = "Forbidden: auth.allow_unauthenticated serves only this machine, and not through a proxy"
            raise Refusal(Fault.FORBIDDEN, message)
        if token is None and method in self._public:
            return None
        raise unauthorized()

    async def identify(self, headers: Mapping[str, str], address: str, resource: str) -> Identity | None:
        """None for a stranger. This counts nothing. Raises Refusal or StoreError."""
        authenticator = self.authenticator
        if not authenticator.store_is_up:
            raise unavailable()
        if token := token_in(headers):
            if (identity := await authenticator.identify(token, resource)) or not is_jwt(token):
                return identity
            identity = await self._verify_jwt(token, address)
            return identity if identity and identity.is_good_for(resource) else None
        # An embedding application may listen more widely than server.host says.
        is_local = token is None and is_loopback(address) and _FORWARDING_HEADERS.isdisjoint(headers)
        return _LOCAL if is_local and authenticator.admits_anyone else None

    async def _verify_jwt(self, token: str, address: str) -> Identity | None:
        """While forgeries flood in, a new JWT first counts as a stranger's, so a limited address gets none checked."""
        if self._forgeries.spend(0) > 0:
            await self.limits.count(None, address)
        identity = await self.authenticator.verify_jwt(token, may_fetch=True)
        self._forgeries.spend(0 if identity else 1)
        return identity

    async def turn_away(self, address: str) -> NoReturn:
        """Count and refuse a stranger's request without knowing its method."""
        await self.limits.count(None, address)
        raise unauthorized()

    async def still_admits(
        self, headers: Mapping[str, str], resource: str, identity: Identity | None, *, is_call: bool
    ) -> bool:
        """For an open stream that was admitted as `identity`. Only a revocation ends a call. Raises StoreError."""
        if not self.authenticator.store_is_up:  # a stream that listens would miss other hosts' notices
            return is_call
        return await self._has_good_token(headers, resource, identity, is_call=is_call)

    async def _has_good_token(
        self, headers: Mapping[str, str], resource: str, identity: Identity | None, *, is_call: bool
    ) -> bool:
        authenticator = self.authenticator
        if not (token := token_in(headers)):
            return authenticator.admits_anyone
        if await authenticator.identify(token, resource) or await authenticator.verify_jwt(token, may_fetch=False):
            return True
        if not (is_call and identity and identity.expires <= time.time()):
            return False
        return await authenticator.unless_revoked(identity) is not None

    async def identify_again(self, headers: Mapping[str, str], resource: str, identity: Identity) -> Identity | None:
        """Who a call's caller is now. Its token may have expired or been replaced. Raises StoreError."""
        if identity.credential_id:
            return await self.authenticator.unless_revoked(identity)
        if not await self._has_good_token(headers, resource, identity, is_call=True):
            return None
        # A reload may have given a configured token other scopes.
        return self.authenticator.recall(token_in(headers) or "", resource) or identity
