"""The guards that need no transport: rate limits, then authentication."""

from collections.abc import Mapping

from mcphost.access.addresses import Proxies
from mcphost.access.authenticator import Authenticator
from mcphost.access.identity import LOCAL_PRINCIPAL
from mcphost.access.limits import RateLimits
from mcphost.access.origins import OriginPolicy
from mcphost.config import Config
from mcphost.config.fields import is_loopback
from mcphost.protocol.errors import Fault, Refusal, unauthorized, unavailable
from mcphost.protocol.principal import Principal
from mcphost.store import Store

END_SESSION = object()  # given as the method of the HTTP DELETE that ends a session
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
        self.limits = RateLimits(config.limits, store)
        self._public: set[object] = set(config.auth.public_methods)
        if "initialize" in self._public:
            self._public |= _OPENED_BY_INITIALIZE

    async def admit(self, headers: Mapping[str, str], address: str, method: object, resource: str) -> Principal | None:
        """The caller, or None for a public method called with no token. Raises Refusal or StoreError."""
        if not self.authenticator.store_is_up:
            raise unavailable()
        token = token_in(headers)
        identity = await self.authenticator.identify(token, resource) if token else None
        await self.limits.count(identity, address, is_tool_call=method == "tools/call")
        if identity is None and token:  # after the count, so that a flood gets no signatures checked
            identity = await self.authenticator.verify_jwt(token, may_fetch=True)
        if identity is not None:
            return identity.principal
        if token is None and self.authenticator.admits_anyone:
            # An embedding application may listen more widely than server.host says.
            if not (is_loopback(address) and _FORWARDING_HEADERS.isdisjoint(headers)):
                message = "Forbidden: auth.allow_unauthenticated serves only this machine, and not through a proxy"
                raise Refusal(Fault.FORBIDDEN, message)
            return LOCAL_PRINCIPAL
        if token is None and method in self._public:
            return None
        raise unauthorized()

    async def still_admits(self, headers: Mapping[str, str], resource: str) -> bool:
        """For an open stream, whose credential may have been revoked or have expired. Raises StoreError."""
        authenticator = self.authenticator
        if not authenticator.store_is_up:  # the stream would miss other hosts' notices
            return False
        if not (token := token_in(headers)):
            return authenticator.admits_anyone
        identity = await authenticator.identify(token, resource)
        return (identity or await authenticator.verify_jwt(token, may_fetch=False)) is not None
