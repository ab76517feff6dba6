"""From a token to an identity, with a cache that follows revocations."""

import asyncio
import time
from typing import TYPE_CHECKING

from mcphost.access.identity import Identity
from mcphost.access.roles import Roles
from mcphost.access.secrets import PERSON_TOKEN_PREFIX, digest_of
from mcphost.audit import AuditTrail
from mcphost.config import Config, ConfigError
from mcphost.config.model import OAuthConfig
from mcphost.config.secrets import SecretReference
from mcphost.logs import Log
from mcphost.protocol.principal import ALL_SCOPES, Principal
from mcphost.store import Store

if TYPE_CHECKING:
    from mcphost.access.oauth.issuers import Issuers
    from mcphost.access.oauth.sign_in.authority import Authority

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
    roles: Roles

    def __init__(self, store: Store, log: Log, audit: AuditTrail | None = None) -> None:
        self.store_is_up = True
        self.admits_anyone = False
        self.sign_in: Authority | None = None
        self._store = store
        self._log = log
        self._audit = audit
        self._configured: dict[str, Identity] = {}
        self._accepts_access_tokens = False
        self._cache: dict[str, Identity] = {}
        self._issuers: Issuers | None = None
        self._verified: dict[str, Identity] = {}  # JWTs, which the store's revocations do not touch

    async def configure(self, config: Config) -> None:
        """Raises ConfigError, and then changes nothing."""
        tokens = configured_tokens(config, self._log)
        has_stored = await self._store.has_credentials()
        if config.auth.allow_unauthenticated and has_stored:
            raise ConfigError("auth.allow_unauthenticated cannot be combined with stored tokens or clients")
        roles, sign_in = Roles(config), None
        if config.oauth.sign_in:
            from mcphost.access.oauth.sign_in.authority import Authority

            sign_in = Authority(
                config.oauth.sign_in,
                config.oauth.token_seconds,
                self._store,
                self._log,
                roles,
                self.forget,
                self._audit,
            )
        self.roles, self.sign_in = roles, sign_in
        self._configured, self._cache = {digest: self.roles.apply(each) for digest, each in tokens.items()}, {}
        self._accepts_access_tokens = config.oauth.enabled
        if config.oauth.issuers and self._issuers is None:
            from mcphost.access.oauth.issuers import Issuers

            self._issuers = Issuers(self._log, self._verified.clear)
        if self._issuers is not None:
            self._issuers.configure(config.oauth)
            self._verified.clear()
        self.admits_anyone = config.auth.allow_unauthenticated
        if self.admits_anyone:
            self._log.warning("unauthenticated", message="anyone on this machine can call every tool")
        elif not (tokens or has_stored or config.oauth.issuers or sign_in):
            self._log.warning("locked", message="no credential exists; make one with `mcphost tokens create NAME`")

    def recall(self, token: str, resource: str) -> Identity | None:
        """A token that is configured, or was found before. `resource` is the endpoint's URL."""
        digest = digest_of(token)
        identity = self._cache.get(digest) or self._configured.get(digest) or self._verified.get(digest)
        return identity if identity is not None and identity.is_good_for(resource) else None

    async def identify(self, token: str, resource: str) -> Identity | None:
        """The same, but it also asks the store. Raises StoreError."""
        identity = self.recall(token, resource) or (None if is_jwt(token) else await self._look_up(token))
        return identity if identity is not None and identity.is_good_for(resource) else None

    async def verify_jwt(self, token: str, *, may_fetch: bool) -> Identity | None:
        """Check a JWT's signature, and remember the result. With `may_fetch` it can wait for the issuer's keys."""
        if self._issuers is None or not is_jwt(token):
            return None
        if may_fetch:
            await self._issuers.find_key_for(token)
        identity = self._issuers.verify(token)
        if identity is None or identity.expires <= time.time():
            return None
        return _keep(self._verified, digest_of(token), self.roles.apply(identity))

    async def _look_up(self, token: str) -> Identity | None:
        cache = self._cache  # if a revocation replaces it meanwhile, this answer is not kept
        digest = digest_of(token)
        if self.sign_in and token.startswith(PERSON_TOKEN_PREFIX):
            identity = await self.sign_in.tokens.identify(token)
            return identity and _keep(cache, digest, identity)
        found = await self._store.find_secret(digest)
        if not found or not (
            found[0].kind == "token" or (found[0].kind == "access_token" and self._accepts_access_tokens)
        ):
            return None
        return _keep(cache, digest, self.roles.apply(Identity.stored(*found)))

    async def unless_revoked(self, identity: Identity) -> Identity | None:
        """For a call that may have outlived its token. A person has their present groups. Raises StoreError."""
        if not identity.credential_id:
            return identity
        if identity.principal.id.startswith("person:"):
            return await self.sign_in.tokens.identity_of_grant(identity.credential_id) if self.sign_in else None
        credential = await self._store.credential(identity.credential_id)
        return None if credential and credential.revoked else identity

    def forget(self) -> None:
        self._cache = {}

    async def follow_store(self) -> None:
        """Follows the store's revocations and the issuers' keys, until cancelled."""
        seen = None
        try:
            while True:
                if self._issuers is not None:
                    self._issuers.refresh_keys()
                # While the store does not answer, a revocation may be waiting in it, so the cache is dropped.
                overdue = asyncio.get_running_loop().call_later(2 * POLL_SECONDS, self.forget)
                mark = await self._poll()
                overdue.cancel()
                if mark is None or mark != seen:  # without a mark, anything may have been revoked
                    seen = mark
                    self.forget()
                await asyncio.sleep(POLL_SECONDS)
        finally:
            if self._issuers is not None:
                self._issuers.configure(OAuthConfig())

    async def _poll(self) -> str | None:
        """The store's revocation mark, or None if it cannot serve requests."""
        try:
            mark: str | None = await self._store.revocation_mark()
            await self._store.check_writable()
            if self.admits_anyone and await self._store.has_credentials():
                self.admits_anyone = False
                self._log.warning("authentication_on", message="a credential now exists, so one is required")
            if not self.store_is_up:
                self._log.info("store_recovered")
        except Exception as error:  # were this loop to end, cached tokens would outlive their revocation
            mark = None
            if self.store_is_up:
                self._log.error("store_unavailable", cause=str(error))
        self.store_is_up = mark is not None
        return mark


def is_jwt(token: str) -> bool:
    """No stored secret has a dot."""
    return token.count(".") == 2


def _keep(cache: dict[str, Identity], digest: str, identity: Identity) -> Identity:
    if len(cache) >= MAX_CACHED:
        cache.clear()
    cache[digest] = identity
    return identity
