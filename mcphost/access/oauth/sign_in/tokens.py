"""People's codes and tokens: issuing, checking, refreshing and revoking them."""

import asyncio
import hmac
import secrets
import time
from collections.abc import Callable
from typing import Any

import msgspec
from authlib.oauth2.rfc7636.challenge import CODE_VERIFIER_PATTERN, compare_s256_code_challenge
from msgspec.structs import replace

from mcphost import secret_shape
from mcphost.access.identity import Identity
from mcphost.access.oauth.grants import choose_resource, token_response
from mcphost.access.oauth.requests import OAuthError, OAuthRequest, ProviderFailure
from mcphost.access.oauth.sign_in.people import grants_of, keep_person_until, update_person
from mcphost.access.oauth.sign_in.provider import (
    RENEWAL_SECONDS,
    GroupsUnknown,
    Provider,
    ProviderRefusal,
    ProviderTokens,
)
from mcphost.access.oauth.sign_in.records import Code, Consent, Grant, Person, Rotation
from mcphost.access.oauth.sign_in.redirects import destination_of
from mcphost.access.roles import Roles
from mcphost.access.sealing import seal, unseal
from mcphost.access.secrets import PERSON_TOKEN_PREFIX, derived, digest_of
from mcphost.audit import HOST, AuditTrail
from mcphost.logs import Log
from mcphost.store import Store
from mcphost.store.records import LAST_TIME, deadline

CODE_SECONDS = 120
GRACE_SECONDS = 10  # for a client that refreshes several times at once
GRANTS_PER_PERSON = 100
_ACCESS_TOKENS_PER_GRANT = 8
_LEASE_SECONDS = RENEWAL_SECONDS + 20  # longer than all the requests to the provider in one refresh may take
_WAIT_SECONDS, _POLL_SECONDS = 10, 0.05
_REFRESH_PREFIX = secret_shape.prefix("rt")
_SECRET_LENGTH = 43


class PersonTokens:
    """An access token is a secret and its grant's key. A refresh token is the family's secret and one of its own."""

    def __init__(
        self,
        store: Store,
        provider: Provider,
        log: Log,
        *,
        token_seconds: int,
        lifetime_seconds: int,
        roles: Roles,
        on_revocation: Callable[[], None],
        audit: AuditTrail | None,
    ) -> None:
        self._store = store
        self._codes, self._grants, self._people = store.records(Code), store.records(Grant), store.records(Person)
        self._provider = provider
        self._log, self._audit = log, audit
        self._token_seconds, self._lifetime_seconds = token_seconds, lifetime_seconds
        self._roles = roles
        self._on_revocation = on_revocation

    async def identify(self, access_token: str) -> Identity | None:
        grant = await self._grant_of(access_token)
        expires = grant and dict(grant.access_tokens).get(digest_of(access_token))
        if not (grant and expires):
            return None
        return await self._identity_of(grant, expires=expires, audience=grant.resource, credential_id=grant.key)

    async def identity_of_grant(self, key: str) -> Identity | None:
        """Whom the grant stands for now, whatever has become of its access tokens."""
        grant = await self.grant(key)
        return await self._identity_of(grant, credential_id=key) if grant else None

    async def _identity_of(self, held: Code | Grant, **terms: Any) -> Identity | None:
        person = await self._people.get(held.owner)
        client = held.client_name if isinstance(held, Grant) else held.consent.client_name
        return person.identity_under(self._roles, client=client, **terms) if person else None

    async def grant(self, key: str) -> Grant | None:
        """None unless it is in force."""
        grant = await self._grants.get(key)
        is_ours = grant and grant.issuer == self._provider.issuer
        return grant if grant and is_ours and not await self._store.is_revoked(grant) else None

    async def _grant_of(self, token: str) -> Grant | None:
        """None unless the token holds a secret of the grant: its key alone proves nothing."""
        if token.startswith(_REFRESH_PREFIX):
            return await self.grant(_key_of(_family_of(token)))
        key = token.removeprefix(PERSON_TOKEN_PREFIX)[_SECRET_LENGTH:]
        grant = await self.grant(key) if key.isascii() and key.isalnum() else None
        return grant if grant and digest_of(token) in dict(grant.access_tokens) else None

    async def holder_of(self, request: OAuthRequest) -> Identity | None:
        """Whose code or token a request brings. It is counted as theirs, since a hosted client has one address."""
        if request.code:
            found: Code | Grant | None = await self._codes.get(digest_of(request.code))
        else:
            found = await self._grant_of(request.refresh_token or request.token)
        return await self._identity_of(found) if found else None

    async def note(self, person: Person) -> bool:
        """Take in what the provider has just said, for all of the person's clients. Whether they have a role."""
        has_role = person.identity_under(self._roles) is not None
        if await update_person(self._store, person, may_add=has_role):
            self._on_revocation()
        return has_role

    async def issue_code(self, consent: Consent, person: Person, tokens: ProviderTokens) -> str:
        code = secret_shape.new("ac")
        await self._codes.put(
            Code(
                key=digest_of(code),
                owner=person.key,
                expires=time.time() + CODE_SECONDS,
                consent=consent,
                provider_tokens=_lock(code, tokens),
            )
        )
        return code

    async def redeem(self, request: OAuthRequest) -> dict[str, Any]:
        """The token response for a code. Raises OAuthError or StoreError."""
        code = await self._codes.get(digest_of(request.code))
        if not code or code.consent.client_digest != digest_of(request.client_id) or await self._store.is_revoked(code):
            raise _invalid_grant("the code is unknown or has expired, or is another client's")
        consent, verifier = code.consent, request.code_verifier
        if request.redirect_uri not in ("", consent.redirect_uri):
            raise _invalid_grant("redirect_uri is not the one that the code was sent to")
        if not (
            CODE_VERIFIER_PATTERN.fullmatch(verifier) and compare_s256_code_challenge(verifier, consent.code_challenge)
        ):
            raise _invalid_grant("code_verifier does not match the code_challenge")
        choose_resource(request.resources, [consent.resource])
        family, now = secrets.token_urlsafe(32), time.time()
        grant = Grant(
            key=_key_of(family),
            owner=code.owner,
            expires=now + self._lifetime_seconds,
            issuer=self._provider.issuer,
            client_id=request.client_id,
            client_name=consent.client_name,
            destination=destination_of(consent.redirect_uri),
            resource=consent.resource,
            created=now,
            provider_tokens=_lock(family, _unlock(request.code, code.provider_tokens)),
        )
        pair = _token_pair(family, secrets.token_urlsafe(32))
        if code.grant is None:
            await keep_person_until(self._store, grant.owner, deadline(grant.expires))
            # The grant is stored before the code is used up, so whoever revokes the person finds one or the other.
            await self._grants.put(grant := self._holding(grant, *pair))
            if await self._codes.swap(code.key, code, replace(code, grant=grant.key)):
                for oldest in (await grants_of(self._store, code.owner))[:-GRANTS_PER_PERSON]:
                    await self._end(oldest, "the person has too many sign-ins")
                return await self._response(grant, *pair)
            await self._grants.delete(grant.key)
        elif earlier := await self.grant(code.grant):
            await self._end(earlier, "its code was used twice")
        raise _invalid_grant("the code was already used")

    async def refresh(self, request: OAuthRequest, has_left: Callable[[], bool] = lambda: False) -> dict[str, Any]:
        """The token response for a refresh token. `has_left` is about the client. Raises OAuthError or StoreError."""
        token, give_up_at = request.refresh_token, time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < give_up_at:
            grant = await self._grant_of(token) if token.startswith(_REFRESH_PREFIX) else None
            if not grant or grant.client_id != request.client_id:
                raise _invalid_grant("the refresh token is unknown, expired or revoked, or is another client's")
            choose_resource(request.resources, [grant.resource])
            if not hmac.compare_digest(grant.refresh_digest, digest_of(token)):
                return await self._repeat_or_end(grant, token)
            leased = replace(grant, refreshing_until=time.time() + _LEASE_SECONDS)
            if grant.refreshing_until < time.time() and await self._grants.swap(grant.key, grant, leased):
                return await self._rotate(leased, token, has_left)
            await asyncio.sleep(_POLL_SECONDS)
        raise _provider_is_down()

    async def _repeat_or_end(self, grant: Grant, token: str) -> dict[str, Any]:
        """A token that was used up long ago is in two hands, and nobody can tell which is the thief's."""
        last = grant.rotation
        if last and last.used_digest == digest_of(token) and time.time() < last.at + GRACE_SECONDS:
            return await self._response(grant, *_token_pair(_family_of(token), derived(token, last.salt)))
        await self._end(grant, "a refresh token was used twice")
        raise _invalid_grant("the refresh token was already used, so this sign-in has ended")

    async def _rotate(self, leased: Grant, token: str, has_left: Callable[[], bool]) -> dict[str, Any]:
        family = _family_of(token)
        if not (before := await self._people.get(leased.owner)):
            raise _has_ended()
        try:
            tokens = await self._provider.renew(_unlock(family, leased.provider_tokens))
            # The provider's old refresh token is used up now, so the new one is saved before anything else can fail.
            leased = await self._change(leased, replace(leased, provider_tokens=_lock(family, tokens)))
            person = await self._provider.look_up_again(before, tokens)
        except ProviderRefusal as error:
            await self._end(leased, str(error))
            cause = error if isinstance(error, GroupsUnknown) else "the provider no longer vouches for this person"
            raise _invalid_grant(f"{cause}; sign in again") from None
        except ProviderFailure as error:
            self._log.error("provider_unavailable", cause=str(error))
            await self._change(leased, replace(leased, refreshing_until=0))
            raise _provider_is_down() from None
        if not await self.note(person):
            await self._end(leased, "the person has no role now")
            raise _invalid_grant("this person no longer has a role here")
        if has_left():  # It would never learn its new refresh token, so the one that it has stays good.
            await self._change(leased, replace(leased, refreshing_until=0))
            raise _provider_is_down()
        rotation = Rotation(digest_of(token), secrets.token_urlsafe(32), time.time())
        pair = _token_pair(family, derived(token, rotation.salt))
        grant = self._holding(replace(leased, refreshing_until=0, rotation=rotation), *pair)
        response = await self._response(grant, *pair)  # Nothing may fail once the client's token is used up.
        await self._change(leased, grant)
        return response

    async def _change(self, old: Grant, new: Grant) -> Grant:
        if not await self._grants.swap(old.key, old, new):
            raise _has_ended()
        return new

    async def revoke(self, request: OAuthRequest) -> None:
        """Either token ends the whole sign-in. That there is no such token is no error (RFC 7009)."""
        if grant := await self._grant_of(request.token):
            if grant.client_id != request.client_id:
                raise _invalid_grant("the token was issued to another client")
            await self._end(grant, "its client revoked it")

    async def _end(self, grant: Grant, cause: str) -> None:
        await self._store.revoke_record(grant)
        self._on_revocation()
        self._log.info("sign_in_ended", caller=grant.owner, client=grant.client_name, cause=cause)
        if self._audit:
            self._audit.record(
                "sign_in.ended", HOST, grant.owner, details={"client": grant.client_name, "cause": cause}
            )

    def _holding(self, grant: Grant, access_token: str, refresh_token: str) -> Grant:
        newest = digest_of(access_token), min(time.time() + self._token_seconds, deadline(grant.expires))
        access_tokens = (newest, *grant.access_tokens)[:_ACCESS_TOKENS_PER_GRANT]
        return replace(grant, refresh_digest=digest_of(refresh_token), access_tokens=access_tokens)

    async def _response(self, grant: Grant, access_token: str, refresh_token: str) -> dict[str, Any]:
        identity = await self._identity_of(grant)
        seconds, scopes = round(grant.access_tokens[0][1] - time.time()), identity.principal.scopes if identity else ()
        return token_response(access_token, seconds, scopes) | {"refresh_token": refresh_token}


def _invalid_grant(description: str) -> OAuthError:
    return OAuthError("invalid_grant", description)


def _has_ended() -> OAuthError:
    return _invalid_grant("this sign-in has ended")


def _provider_is_down() -> OAuthError:
    return OAuthError("temporarily_unavailable", "the provider does not answer; try this refresh token again", 503)


def _family_of(refresh_token: str) -> str:
    return refresh_token.removeprefix(_REFRESH_PREFIX)[:_SECRET_LENGTH]


def _key_of(family: str) -> str:
    return digest_of(family).removeprefix("sha256:")[:32]


def _token_pair(family: str, seed: str) -> tuple[str, str]:
    access_token = PERSON_TOKEN_PREFIX + derived(seed, "access") + _key_of(family)
    return access_token, _REFRESH_PREFIX + family + derived(seed, "refresh")


def _lock(secret: str, tokens: ProviderTokens) -> str:
    """The key comes from a secret that only the client holds, so a copy of the store opens nothing."""
    return seal(_lock_key(secret), msgspec.json.encode(replace(tokens, id_token=None)).decode(), None, LAST_TIME)


def _unlock(secret: str, sealed: str) -> ProviderTokens:
    return msgspec.json.decode(unseal(_lock_key(secret), sealed, None)[0] or "", type=ProviderTokens)


def _lock_key(secret: str) -> bytes:
    return hmac.digest(secret.encode(), b"provider tokens", "sha256")
