"""From a token to an identity, with a cache that follows revocations."""

import asyncio
import time

from mcphost.access.identity import Identity
from mcphost.access.secrets import digest_of
from mcphost.config import Config, ConfigError
from mcphost.config.secrets import SecretReference
from mcphost.logs import Log
from mcphost.protocol.principal import ALL_SCOPES, Principal
from mcphost.store import Store, StoreError

POLL_SECONDS = 0.25
MAX_CACHED = 100_000


def configured_tokens(config: Config, log: Log) -> dict[str, Identity]:
    """The tokens that the configuration names, by digest. Raises ConfigError."""
    tokens = {}
    for digest in config.auth.token_hashes:
        short = digest.removeprefix("sha256:")[:16]
        tokens[digest] = Identity(Principal(f"hash:{short}", short, (ALL_SCOPES,)))
    for name in config.auth.token_env:
        try:
            token = SecretReference(env=name).read()
        except ConfigError as error:
            raise ConfigError(f"auth.token_env: {error}") from None
        if not (token.isascii() and token.isprintable()):
            raise ConfigError(f"auth.token_env: {name} holds characters that a header cannot carry")
        log.hide(token)
        tokens[digest_of(token)] = Identity(Principal(f"env:{name}", name, (ALL_SCOPES,)))
    return tokens


class Authenticator:
    def __init__(self, store: Store, log: Log) -> None:
        self.store_is_up = True
        self.admits_anyone = False
        self._store = store
        self._log = log
        self._configured: dict[str, Identity] = {}
        self._accepts_access_tokens = False
        self._cache: dict[str, Identity] = {}

    async def configure(self, config: Config) -> None:
        """Raises ConfigError, and then changes nothing."""
        tokens = configured_tokens(config, self._log)
        has_stored = await self._store.has_credentials()
        if config.auth.allow_unauthenticated and has_stored:
            raise ConfigError("auth.allow_unauthenticated cannot be combined with stored tokens or clients")
        self._configured, self._cache = tokens, {}
        self._accepts_access_tokens = config.oauth.enabled
        self.admits_anyone = config.auth.allow_unauthenticated
        if self.admits_anyone:
            self._log.warning("unauthenticated", message="anyone on this machine can call every tool")
        elif not (tokens or has_stored or config.oauth.issuers):
            self._log.warning("locked", message="no credential exists; make one with `mcphost tokens create NAME`")

    async def identify(self, token: str, resource: str) -> Identity | None:
        """`resource` is the endpoint's URL. Raises StoreError."""
        digest = digest_of(token)
        identity = self._cache.get(digest) or self._configured.get(digest) or await self._look_up(digest)
        if identity is None or identity.expires <= time.time() or identity.audience not in (None, resource):
            return None
        return identity

    async def _look_up(self, digest: str) -> Identity | None:
        cache = self._cache  # if a revocation replaces it meanwhile, this answer is not kept
        found = await self._store.find_secret(digest)
        if not found or not (
            found[0].kind == "token" or (found[0].kind == "access_token" and self._accepts_access_tokens)
        ):
            return None
        if len(cache) >= MAX_CACHED:
            cache.clear()
        identity = cache[digest] = Identity.stored(*found)
        return identity

    def forget(self) -> None:
        self._cache = {}

    async def follow_store(self) -> None:
        """Runs until cancelled."""
        seen = None
        while True:
            try:
                mark: str | None = await self._store.revocation_mark()
                if self.admits_anyone and await self._store.has_credentials():
                    self.admits_anyone = False
                    self._log.warning("authentication_on", message="a credential now exists, so one is required")
                if not self.store_is_up:
                    self._log.info("store_recovered")
            except StoreError as error:
                mark = None
                if self.store_is_up:
                    self._log.error("store_unavailable", cause=str(error))
            self.store_is_up = mark is not None
            if mark != seen:
                seen = mark
                self.forget()
            await asyncio.sleep(POLL_SECONDS)
