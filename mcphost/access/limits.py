"""Rate limits: which windows a request counts in. The windows themselves are in the store, and outlive a reload."""

import asyncio
from enum import IntEnum, auto
from functools import lru_cache, partial

from mcphost.access.addresses import limit_group
from mcphost.access.identity import Identity
from mcphost.allowance import Allowance
from mcphost.config.model import LimitsConfig
from mcphost.protocol.errors import Fault, Refusal
from mcphost.store import Store
from mcphost.store.records import Window

HOUSEKEEPING_FACTOR = 10
POLLING_FACTOR = 40  # By default a caller may run 32 tasks, and ask after each once a second.
PAGES_FACTOR = 5  # A sign-in takes three pages, and an office has one address.
_REMEMBERED_CALLERS = 4096
# A flood of refusals is answered slowly, since the client waits for each answer before it sends again.
_REFUSALS_PER_SECOND, _REFUSALS_AT_ONCE = 500, 500
_BYTES_OF_ONE_REFUSAL = 16 * 2**10  # a longer request counts as several
_LONGEST_DELAY_SECONDS, _MOST_DELAYED = 2, 1000  # each keeps a connection busy meanwhile


class Traffic(IntEnum):
    """What a request counts as."""

    REQUEST = auto()
    TOOL_CALL = auto()
    CLIENT_TOOL_CALL = auto()  # from an MCP client, several of which die of a 429
    HOUSEKEEPING = auto()  # an MCP client's handshakes, lists and notifications
    POLLING = auto()  # about a task
    PAGE = auto()  # in a browser


class RateLimited(Refusal):
    def __init__(self, fault: Fault, limits: str, wait: float, identity: Identity | None) -> None:
        text = "Rate limit exceeded" if fault is Fault.RATE_LIMITED else f"Rate limit exceeded ({limits})"
        super().__init__(fault, text, limits, retry_after=wait)
        self.principal = identity.principal if identity else None  # for the log


def _windows_of(
    config: LimitsConfig,
    caller: str | None,
    own_requests: int | None,
    own_tools: int | None,
    address: str,
    traffic: Traffic,
) -> tuple[list[Window], str]:
    """The windows that a request counts in, and how to name their limits in a refusal.

    Strangers share their address's windows. A credential has its own at each address, or with limits of its own, one
    set for all addresses.
    """
    if not config.enabled:
        return [], ""
    requests, tools = own_requests or config.requests_per_minute, own_tools or config.tools_per_minute
    if caller is None:
        key, counted = limit_group(address), "address"
    elif own_requests or own_tools:
        key, counted = caller, "credential"
    else:
        key, counted = f"{limit_group(address)} {caller}", "credential at this address"
    windows, limits = [("requests " + key, requests)], f"requests_per_minute = {requests}"
    if traffic in (Traffic.TOOL_CALL, Traffic.CLIENT_TOOL_CALL):
        windows.append(("tools " + key, tools))
        # The store does not say which window is full. Tool calls fill both, so a higher limit is never hit alone.
        limits += f" or tools_per_minute = {tools}" if tools < requests else ""
    elif traffic is Traffic.HOUSEKEEPING and caller is not None:
        windows = [("housekeeping " + key, HOUSEKEEPING_FACTOR * requests)]
        limits = f"{HOUSEKEEPING_FACTOR} times {limits}"
    elif traffic is Traffic.POLLING and caller is not None:
        windows = [("polling " + key, POLLING_FACTOR * requests)]
        limits = f"{POLLING_FACTOR} times {limits}"
    elif traffic is Traffic.PAGE:
        windows = [("pages " + key, PAGES_FACTOR * requests)]
        limits = f"{PAGES_FACTOR} times {limits}"
    return windows, f"{limits}, for this {counted}"


class RateLimits:
    def __init__(self, config: LimitsConfig, store: Store) -> None:
        self._store = store
        self._refusals = Allowance(_REFUSALS_PER_SECOND, _REFUSALS_AT_ONCE)
        self._delayed = 0
        self._windows_of = lru_cache(_REMEMBERED_CALLERS)(partial(_windows_of, config))

    async def count(
        self, identity: Identity | None, address: str, traffic: Traffic = Traffic.REQUEST, size: int = 0
    ) -> None:
        """Count a request of `size` bytes. Raises RateLimited."""
        if identity is None:
            windows, limits = self._windows_of(None, None, None, address, traffic)
        else:
            windows, limits = self._windows_of(
                identity.principal.id, identity.requests_per_minute, identity.tools_per_minute, address, traffic
            )
        if windows and (wait := await self._store.admit(windows)):
            fault = Fault.TOOL_LIMITED if identity and traffic is Traffic.CLIENT_TOOL_CALL else Fault.RATE_LIMITED
            await self._slow_a_flood(size)
            raise RateLimited(fault, limits, wait, identity)

    async def _slow_a_flood(self, size: int) -> None:
        is_at_longest = self._refusals.spend(0) >= _LONGEST_DELAY_SECONDS
        delay = self._refusals.spend(0 if is_at_longest else 1 + size // _BYTES_OF_ONE_REFUSAL)
        if delay > 0 and self._delayed < _MOST_DELAYED:
            self._delayed += 1
            try:
                await asyncio.sleep(min(delay, _LONGEST_DELAY_SECONDS))
            finally:
                self._delayed -= 1
