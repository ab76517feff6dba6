"""A browser's trip to the provider and back, which tells any page which person is at that browser."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

from mcphost.access.oauth.requests import OAuthError, ProviderFailure
from mcphost.access.oauth.sign_in.provider import Provider, ProviderTokens
from mcphost.access.oauth.sign_in.records import Person, Trip
from mcphost.access.secrets import derived, digest_of
from mcphost.store import Store

TRIP_SECONDS = 900


class Trips:
    """`browser` is the secret in a browser's cookie. The PKCE verifier is made from it, so the store has no copy."""

    def __init__(self, store: Store, provider: Provider) -> None:
        self._records = store.records(Trip)
        self._provider = provider

    async def begin(self, browser: str, callback: str, errand: str, details: Any, *, is_lasting: bool) -> str:
        """Where to send the browser. Raises ProviderFailure or StoreError."""
        state = secrets.token_urlsafe(32)
        url = await self._provider.sign_in_url(callback, state, *_proofs(browser, state), is_lasting=is_lasting)
        expires = time.time() + TRIP_SECONDS
        await self._records.put(Trip(key=_key(browser, state), expires=expires, errand=errand, details=details))
        return url

    async def end(self, browser: str, state: str) -> Trip:
        """A trip ends once, and in the browser that began it. Raises OAuthError or StoreError."""
        if not (trip := await self._records.take(_key(browser, state))):
            raise not_this_browsers()
        return trip

    async def who_came(self, browser: str, callback: str, answer: Mapping[str, str]) -> tuple[Person, ProviderTokens]:
        """`answer` is the query with which a trip has just ended. Raises ProviderFailure."""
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
