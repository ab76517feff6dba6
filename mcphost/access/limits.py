"""Rate limits: which windows a request counts in. The windows themselves are in the store, and outlive a reload."""

import asyncio
from enum import Enum, auto

from mcphost.access.addresses import limit_group
from mcphost.access.identity import Identity
from mcphost.allowance import Allowance
from mcphost.config.model import LimitsConfig
from mcphost.protocol.errors import Fault, Refusal
from mcphost.store import Store

HOUSEKEEPING_FACTOR = 10
# A flood of refusals is answered slowly, since the client waits for each answer before it sends again.
_REFUSALS_PER_SECOND, _REFUSALS_AT_ONCE = 500, 500
_BYTES_OF_ONE_REFUSAL = 16 * 2**10  # a longer request counts as several
_LONGEST_DELAY_SECONDS, _MOST_DELAYED = 2, 1000  # each keeps a connection busy meanwhile


class Traffic(Enum):
    """What a request counts as."""

    REQUEST = auto()
    TOOL_CALL = auto()
    CLIENT_TOOL_CALL = auto()  # from an MCP client, several of which die of a 429
    HOUSEKEEPING = auto()  # an MCP client's handshakes, lists and notifications


class RateLimited(Refusal):
    def __init__(self, fault: Fault, limits: str, wait: float, identity: Identity | None) -> None:
        text = "Rate limit exceeded" if fault is Fault.RATE_LIMITED else f"Rate limit exceeded ({limits})"
        super().__init__(fault, text, limits, retry_after=wait)
        self.principal = identity.principal if identity else None  # for the log


class RateLimits:
    def __init__(self, config: LimitsConfig, store: Store) -> None:
        self._config = config
        self._store = store
        self._refusals = Allowance(_REFUSALS_PER_SECOND, _REFUSALS_AT_ONCE)
        self._delayed = 0

    async def count(
        self, identity: Identity | None, address: str, traffic: Traffic = Traffic.REQUEST, size: int = 0
    ) -> None:
        """Strangers share their address's windows. A credential has its own at each address, or with limits of
        its own, one set for all addresses. Raises RateLimited."""
        limits = self._config
        if not limits.enabled:
            return
        requests, tools, counted = limits.requests_per_minute, limits.tools_per_minute, "address"
        if identity is None:
            key = limit_group(address)
        elif identity.requests_per_minute or identity.tools_per_minute:
            key, counted = identity.principal.id, "credential"
            requests, tools = identity.requests_per_minute or requests, identity.tools_per_minute or tools
        else:
            key, counted = f"{limit_group(address)} {identity.principal.id}", "credential at this address"
        is_tool_call = traffic is Traffic.CLIENT_TOOL_CALL or traffic is Traffic.TOOL_CALL
        is_housekeeping = traffic is Traffic.HOUSEKEEPING and identity is not None
        if is_tool_call:
            windows = [("requests " + key, requests), ("tools " + key, tools)]
        elif is_housekeeping:
            windows = [("housekeeping " + key, HOUSEKEEPING_FACTOR * requests)]
        else:
            windows = [("requests " + key, requests)]
        if wait := await self._store.admit(windows):
            full = f"{HOUSEKEEPING_FACTOR} times " * is_housekeeping + f"requests_per_minute = {requests}"
            # The store does not say which window is full. Tool calls fill both, so a higher limit is never hit alone.
            full += f" or tools_per_minute = {tools}" if is_tool_call and tools < requests else ""
            fault = Fault.TOOL_LIMITED if identity and traffic is Traffic.CLIENT_TOOL_CALL else Fault.RATE_LIMITED
            await self._slow_a_flood(size)
            raise RateLimited(fault, f"{full}, for this {counted}", wait, identity)

    async def _slow_a_flood(self, size: int) -> None:
        is_at_longest = self._refusals.spend(0) >= _LONGEST_DELAY_SECONDS
        delay = self._refusals.spend(0 if is_at_longest else 1 + size // _BYTES_OF_ONE_REFUSAL)
        if delay > 0 and self._delayed < _MOST_DELAYED:
            self._delayed += 1
            try:
                await asyncio.sleep(min(delay, _LONGEST_DELAY_SECONDS))
            finally:
                self._delayed -= 1
