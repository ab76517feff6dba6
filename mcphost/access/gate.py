"""The guards that need no transport: rate limits, then authentication."""

from collections.abc import Mapping

from mcphost.access.addresses import Proxies, is_on_loopback, limit_group
from mcphost.access.authenticator import Authenticator
from mcphost.access.identity import LOCAL_PRINCIPAL, Identity
from mcphost.access.origins import OriginPolicy
from mcphost.config import Config
from mcphost.protocol.errors import Fault, Refusal, unauthorized, unavailable
from mcphost.protocol.principal import Principal
from mcphost.store import Store

END_SESSION = "DELETE"  # stands for the HTTP request where a JSON-RPC method is asked for
_OPENED_BY_INITIALIZE = frozenset({"notifications/initialized", "server/discover", END_SESSION})
_FORWARDING_HEADERS = frozenset({"forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"})


def token_in(headers: Mapping[str, str]) -> str | None:
    """`headers` has lower-case names. A header that holds no usable token gives an empty one, which is refused."""
    authorization = headers.get("authorization")
    if authorization is not None and authorization[:7].lower() == "bearer ":
        return authorization[7:].strip()
    return headers.get("x-mcp-token", None if authorization is None else "")


class RateLimited(Refusal):
    def __init__(self, limits: str, wait: float, identity: Identity | None) -> None:
        super().__init__(Fault.RATE_LIMITED, "Rate limit exceeded", limits, retry_after=wait)
        self.principal = identity.principal if identity else None  # for the log


class Gate:
    """Built anew on each reload. The windows are in the store, and outlive it."""

    def __init__(self, config: Config, store: Store, authenticator: Authenticator) -> None:
        self.origins = OriginPolicy(config.server)
        self.proxies = Proxies(config.server.trusted_proxies)
        self.authenticator = authenticator
        self._store = store
        self._limits = config.limits
        self._public: set[str | None] = set(config.auth.public_methods)
        if "initialize" in self._public:
            self._public |= _OPENED_BY_INITIALIZE

    async def admit(
        self, headers: Mapping[str, str], address: str, method: str | None, resource: str
    ) -> Principal | None:
        """The caller, or None for a public method called with no token. Raises Refusal or StoreError."""
        if not self.authenticator.store_is_up:
            raise unavailable()
        token = token_in(headers)
        identity = await self.authenticator.identify(token, resource) if token else None
        await self.count(identity, address, is_tool_call=method == "tools/call")
        if identity is None and token:  # after the count, so that a flood gets no signatures checked
            identity = await self.authenticator.verify_jwt(token, may_fetch=True)
        if identity is not None:
            return identity.principal
        if token is None and self.authenticator.admits_anyone:
            # An embedding application may listen more widely than server.host says.
            if not (is_on_loopback(address) and _FORWARDING_HEADERS.isdisjoint(headers)):
                message = "Forbidden: auth.allow_unauthenticated serves only this machine, and not through a proxy"
                raise Refusal(Fault.FORBIDDEN, message)
            return LOCAL_PRINCIPAL
        if token is None and method in self._public:
            return None
        raise unauthorized()

    async def count(self, identity: Identity | None, address: str, *, is_tool_call: bool = False) -> None:
        """A credential with limits of its own has its own windows. Everyone else counts as their address."""
        limits = self._limits
        if not limits.enabled:
            return
        if identity is not None and (identity.requests_per_minute or identity.tools_per_minute):
            key = identity.principal.id
            requests = identity.requests_per_minute or limits.requests_per_minute
            tools = identity.tools_per_minute or limits.tools_per_minute
        else:
            key, requests, tools = limit_group(address), limits.requests_per_minute, limits.tools_per_minute
        windows = (
            [("requests " + key, requests), ("tools " + key, tools)]
            if is_tool_call
            else [("requests " + key, requests)]
        )
        if wait := await self._store.admit(windows):
            # The store does not say which window is full. Tool calls fill both, so a higher limit is never hit alone.
            other = f" or tools_per_minute = {tools}" if is_tool_call and tools < requests else ""
            counted = "credential" if identity and key == identity.principal.id else "address"
            raise RateLimited(f"requests_per_minute = {requests}{other}, for this {counted}", wait, identity)

    async def still_admits(self, headers: Mapping[str, str], resource: str) -> bool:
        """For an open stream, whose credential may have been revoked or have expired. Raises StoreError."""
        authenticator = self.authenticator
        if not authenticator.store_is_up:  # the stream would miss other hosts' notices
            return False
        if not (token := token_in(headers)):
            return authenticator.admits_anyone
        identity = await authenticator.identify(token, resource)
        return (identity or await authenticator.verify_jwt(token, may_fetch=False)) is not None
