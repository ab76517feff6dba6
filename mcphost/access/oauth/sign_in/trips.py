"""A browser's trip to the provider and back, which tells any page which person is at that browser."""

import secrets
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from mcphost.access.oauth.requests import OAuthError, ProviderFailure
from mcphost.access.oauth.sign_in.records import EndedTrip, Person
from mcphost.access.sealing import seal, unseal
from mcphost.access.secrets import derived, digest_of
from mcphost.protocol.errors import Refusal
from mcphost.store import Store

if TYPE_CHECKING:
    from mcphost.access.oauth.sign_in.provider import Provider, ProviderTokens

TRIP_SECONDS = 900

T = TypeVar("T")


class Trip(msgspec.Struct, frozen=True, array_like=True):
    errand: str  # what to do once the browser is back
    details: Any
    is_lasting: bool  # whether the person will be looked up again


class Trips:
    """The browser carries its trip, sealed, so strangers take no room here. Any method may raise StoreError.

    `browser` is the secret in a browser's cookie. The nonce and the PKCE verifier are made from it.
    """

    def __init__(self, store: Store, provider: "Provider") -> None:
        self._store = store
        self._ended = store.records(EndedTrip)
        self._provider = provider

    async def pack(self, value: Any, browser: str, purpose: str) -> str:
        """Text that only this browser can bring back, for this purpose, within TRIP_SECONDS."""
        text = msgspec.json.encode(value).decode()
        return seal(await self._store.sealing_key(), text, [purpose, browser], TRIP_SECONDS)

    async def unpack(self, packed: str, kind: type[T], browser: str, purpose: str) -> T:
        """Raises OAuthError."""
        try:
            text, _ = unseal(await self._store.sealing_key(), packed, [purpose, browser])
        except Refusal:
            raise not_this_browsers() from None
        return msgspec.json.decode(text or "", type=kind)

    async def begin(self, browser: str, callback: str, trip: Trip, *, may_switch: bool) -> tuple[str, str, str]:
        """Where to send the browser, the trip's `state`, and what the browser must keep. Raises ProviderFailure."""
        state = secrets.token_urlsafe(32)
        url = await self._provider.sign_in_url(
            callback, state, *_proofs(browser, state), is_lasting=trip.is_lasting, may_switch=may_switch
        )
        return url, state, await self.pack(trip, browser, f"trip {state}")

    async def resume(self, browser: str, state: str, kept: str) -> Trip:
        """Only in the browser that began it, and only until it has ended. Raises OAuthError."""
        trip = await self.unpack(kept, Trip, browser, f"trip {state}")
        if await self._ended.get(_key(browser, state)):
            raise not_this_browsers()
        return trip

    async def end(self, browser: str, state: str) -> None:
        """A trip ends once. This takes room, so it is only for a person with a role. Raises OAuthError."""
        ended = EndedTrip(key=_key(browser, state), expires=time.time() + TRIP_SECONDS)
        if not await self._ended.swap(ended.key, None, ended):
            raise not_this_browsers()

    async def who_came(self, browser: str, callback: str, answer: Mapping[str, str]) -> tuple[Person, "ProviderTokens"]:
        """`answer` is the query with which a trip has just come back. Raises ProviderFailure."""
        if answer.get("iss", self._provider.issuer).rstrip("/") != self._provider.issuer or not answer.get("code"):
            raise ProviderFailure("the browser came back with no code, or with one from another issuer")
        return await self._provider.redeem(answer["code"], callback, *_proofs(browser, answer["state"]))


def not_this_browsers() -> OAuthError:
    return OAuthError(
        "invalid_request",
        "this sign-in has expired, was already used, or began in another browser. It also needs cookies",
    )


def _key(browser: str, state: str) -> str:
    return digest_of(derived(browser, f"trip {state}"))


def _proofs(browser: str, state: str) -> tuple[str, str]:
    return derived(browser, f"nonce {state}"), derived(browser, f"verifier {state}")
