"""An outside issuer's signing keys: fetched off the request path, and kept while the issuer is down."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jwt
import msgspec

from mcphost.access.oauth.fetching import fetch_json
from mcphost.logs import Log
from mcphost.protocol.errors import shorten

REFRESH_SECONDS = 300  # so also how long a key that the issuer has withdrawn can go on working
RETRY_SECONDS = 10  # after a failure, and between fetches that callers cause
MAX_BYTES = 256 * 2**10
BAD_TOKEN = (jwt.PyJWTError, ValueError, TypeError, RecursionError)

Key = dict[str, Any]


class _Document(msgspec.Struct):
    keys: list[Key]


class KeySet:
    def __init__(self, url: str, log: Log, on_withdrawal: Callable[[], None]) -> None:
        self.refresh_at = -math.inf
        self._url = url
        self._log = log
        self._on_withdrawal = on_withdrawal
        self._keys: list[Key] = []
        self._may_ask_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    def named(self, key_id: str | None) -> list[Key]:
        """A token that names no key may be signed with any."""
        return [key for key in self._keys if key_id in (None, key.get("kid"))]

    def signed_claims(self, token: str, algorithms: Sequence[str], issuer: str, skew_seconds: int) -> dict[str, Any]:
        """Checks a JWT's signature, issuer and times, but not its audience. Raises one of BAD_TOKEN."""
        header = jwt.get_unverified_header(token)
        algorithm = str(header.get("alg"))
        failure: Exception = jwt.InvalidKeyError("no key has this id")
        for key in self.named(header.get("kid")):
            try:
                if algorithm not in algorithms or key.get("alg", algorithm) != algorithm:
                    raise jwt.InvalidAlgorithmError("the algorithm is not in `algorithms`, or is not its key's")
                return jwt.decode(
                    token,
                    jwt.PyJWK(key, algorithm),
                    algorithms,
                    {"enforce_minimum_key_length": True, "verify_aud": False},
                    issuer=issuer,
                    leeway=skew_seconds,
                )
            except BAD_TOKEN as error:
                failure = error
        raise failure

    async def ask_again(self) -> None:
        """The issuer may have a new key. Anyone can make up a key id, so it is asked at a bounded rate."""
        if self._fetching is None and time.monotonic() >= self._may_ask_at:
            self._may_ask_at = time.monotonic() + RETRY_SECONDS
            self._fetching = asyncio.create_task(self._fetch())
        if self._fetching is not None:
            await asyncio.wait([self._fetching])  # a caller who leaves does not cancel it for the others

    def refresh_if_due(self) -> None:
        if self._fetching is None and time.monotonic() >= self.refresh_at:
            self._fetching = asyncio.create_task(self._fetch())

    def close(self) -> None:
        if self._fetching is not None:
            self._fetching.cancel()

    async def _fetch(self) -> None:
        self.refresh_at = time.monotonic() + REFRESH_SECONDS
        try:
            keys = await _download(self._url)
        except Exception as error:  # whatever the issuer does, the known keys stay
            self.refresh_at = time.monotonic() + RETRY_SECONDS
            self._log.error("issuer_unavailable", url=self._url, cause=shorten(str(error)), keys=len(self._keys))
            return
        finally:
            self._fetching = None
        known, self._keys = self._keys, keys
        if any(key not in keys for key in known):
            self._on_withdrawal()
        self._log.info("issuer_keys", url=self._url, keys=len(keys))


async def _download(url: str) -> list[Key]:
    response = await fetch_json(url, MAX_BYTES)
    keys = msgspec.json.decode(response.body.decode("utf-8-sig"), type=_Document).keys
    return [key for key in keys if key.get("use", "sig") == "sig" and "d" not in key]  # "d" is a leaked private key
