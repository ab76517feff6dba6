"""Rate limits: which windows a request counts in. The windows themselves are in the store, and outlive a reload."""

from mcphost.access.addresses import limit_group
from mcphost.access.identity import Identity
from mcphost.config.model import LimitsConfig
from mcphost.protocol.errors import Fault, Refusal
from mcphost.store import Store


class RateLimited(Refusal):
    def __init__(self, limits: str, wait: float, identity: Identity | None) -> None:
        super().__init__(Fault.RATE_LIMITED, "Rate limit exceeded", limits, retry_after=wait)
        self.principal = identity.principal if identity else None  # for the log


class RateLimits:
    def __init__(self, config: LimitsConfig, store: Store) -> None:
        self._config = config
        self._store = store

    async def count(self, identity: Identity | None, address: str, *, is_tool_call: bool = False) -> None:
        """A credential with limits of its own has its own windows. Everyone else counts as their address."""
        limits = self._config
        if not limits.enabled:
            return
        if identity is not None and (identity.requests_per_minute or identity.tools_per_minute):
            key = identity.principal.id
            requests = identity.requests_per_minute or limits.requests_per_minute
            tools = identity.tools_per_minute or limits.tools_per_minute
        else:
            key, requests, tools = limit_group(address), limits.requests_per_minute, limits.tools_per_minute
        windows = [("requests " + key, requests)]
        if is_tool_call:
            windows.append(("tools " + key, tools))
        if wait := await self._store.admit(windows):
            # The store does not say which window is full. Tool calls fill both, so a higher limit is never hit alone.
            other = f" or tools_per_minute = {tools}" if is_tool_call and tools < requests else ""
            counted = "credential" if identity and key == identity.principal.id else "address"
            raise RateLimited(f"requests_per_minute = {requests}{other}, for this {counted}", wait, identity)
