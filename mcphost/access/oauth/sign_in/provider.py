"""The company's OpenID provider, of which this host is one client."""

import hashlib
import time
from collections.abc import Callable
from typing import Any, get_args
from urllib.parse import urlencode, urlsplit

import jwt
import msgspec
from authlib.common.urls import add_params_to_uri
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError
from pydantic import BaseModel, ValidationError
from tornado.httpclient import HTTPResponse

from mcphost.access.oauth.fetching import fetch_json
from mcphost.access.oauth.key_set import BAD_TOKEN, KeySet
from mcphost.access.oauth.requests import ProviderFailure
from mcphost.access.oauth.sign_in.clients import plain_name
from mcphost.access.oauth.sign_in.records import Person
from mcphost.access.roles import claimed_email, groups_in, verified_email
from mcphost.config import ConfigError
from mcphost.config.fields import KeyUrl
from mcphost.config.model import Algorithm
from mcphost.config.sign_in import SignInConfig
from mcphost.logs import Log
from mcphost.protocol.errors import shorten

_MAX_BYTES = 256 * 2**10
_DISCOVERY_SECONDS = 300
_SKEW_SECONDS = 60
RENEWAL_SECONDS = 25  # It is long, since a provider may use up the refresh token even if nobody waits for the answer.
_MOST_CLAIM_NAMES = 50
_GOOGLE = "accounts.google.com"
# What makes a provider give a refresh token. OpenID Connect wants prompt=consent, Google has a parameter of its own,
# and Entra needs none, and would send staff to an administrator for consent each time.
_OFFLINE_PARAMETERS = {
    _GOOGLE: {"access_type": "offline", "prompt": "consent"},
    "login.microsoftonline.com": {},
    "login.microsoftonline.us": {},
}
# Any other error at the token endpoint may be this host's own fault, such as an expired secret, and signs nobody out.
_REFUSALS = ("invalid_grant", "access_denied", "interaction_required", "login_required", "consent_required")


class ProviderRefusal(ProviderFailure):
    """The provider works, and does not vouch for this person."""


class GroupsUnknown(ProviderRefusal):
    """The provider names the person's groups only at sign-in."""


class ProviderTokens(msgspec.Struct, frozen=True):
    access_token: str
    refresh_token: str | None = None
    id_token: str | None = None


class _Discovered(BaseModel):
    issuer: str
    authorization_endpoint: KeyUrl
    token_endpoint: KeyUrl
    jwks_uri: KeyUrl
    userinfo_endpoint: KeyUrl | None = None
    scopes_supported: list[str] = []
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]


class Provider:
    """Each method that asks the provider may raise ProviderFailure."""

    def __init__(self, config: SignInConfig, log: Log) -> None:
        """Raises ConfigError."""
        try:
            self._secret = config.client_secret.read()
        except ConfigError as error:
            raise ConfigError(f"oauth.sign_in.client_secret: {error}") from None
        log.hide(self._secret)
        self.issuer = config.issuer.rstrip("/")
        self.name = urlsplit(self.issuer).netloc
        self._config = config
        self._log = log
        self._known: tuple[_Discovered, KeySet] | None = None
        self._discover_at = 0.0

    async def sign_in_url(
        self, callback: str, state: str, nonce: str, verifier: str, *, is_lasting: bool, may_switch: bool = False
    ) -> str:
        """With `is_lasting`, it asks for a refresh token, with which the person can be looked up again.

        With `may_switch`, the provider asks who is there even if it knows the browser.
        """
        found, _ = await self._discover()
        optional = [each for each in ("groups", "offline_access") if each in found.scopes_supported]
        scopes = ["email", "profile", *optional] if self._config.scopes is None else self._config.scopes
        scopes = [each for each in dict.fromkeys(["openid", *scopes]) if is_lasting or each != "offline_access"]
        standard = {"prompt": "consent"} if "offline_access" in scopes else {}
        parameters = {
            **(_OFFLINE_PARAMETERS.get(self.name, standard) if is_lasting else {}),
            **self._config.parameters,
            "response_type": "code",
            "client_id": self._config.client_id,
            "redirect_uri": callback,
            "scope": " ".join(scopes),
            "state": state,
            "nonce": nonce,
            "code_challenge": create_s256_code_challenge(verifier),
            "code_challenge_method": "S256",
        }
        if may_switch:  # Every provider must know login, but Google has only select_account.
            prompts = ["select_account" if self.name == _GOOGLE else "login", *parameters.get("prompt", "").split()]
            parameters["prompt"] = " ".join(dict.fromkeys(prompts))
        return add_params_to_uri(found.authorization_endpoint, [each for each in parameters.items() if each[1]])

    async def redeem(self, code: str, callback: str, nonce: str, verifier: str) -> tuple[Person, ProviderTokens]:
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": callback, "code_verifier": verifier}
        tokens = await self._ask_for_tokens(form)
        claims = await self._checked_claims(tokens.id_token or "", nonce)
        return await self._person(claims["sub"], claims, tokens), tokens

    async def renew(self, tokens: ProviderTokens) -> ProviderTokens:
        """Without a refresh token, the access token serves for as long as the provider takes it."""
        if not tokens.refresh_token:
            return ProviderTokens(tokens.access_token)
        form = {"grant_type": "refresh_token", "refresh_token": tokens.refresh_token}
        new = await self._ask_for_tokens(form, RENEWAL_SECONDS)
        return msgspec.structs.replace(new, refresh_token=new.refresh_token or tokens.refresh_token)

    async def look_up_again(self, before: Person, renewed: ProviderTokens) -> Person:
        claims = await self._checked_claims(renewed.id_token, None) if renewed.id_token else None
        person = await self._person(before.subject, claims, renewed)
        if claims is None and before.groups and not person.groups:
            lacking = "ID token at a refresh" if renewed.refresh_token else "refresh token"
            raise GroupsUnknown(
                f"the groups cannot be read again: the provider gives no {lacking}, and its userinfo has none"
            )
        return person

    async def _person(self, subject: Any, id_claims: dict[str, Any] | None, tokens: ProviderTokens) -> Person:
        """Some providers put a claim in the ID token only, and others give it only at their userinfo endpoint."""
        found, _ = await self._discover()
        sources = [id_claims] if id_claims else []
        if found.userinfo_endpoint:
            # With a refresh token, the access token has just been issued. Without, it may simply have expired.
            is_refusal = _names_invalid_token if tokens.refresh_token else _is_unauthorized
            headers = {"Authorization": f"Bearer {tokens.access_token}"}
            sources.append(await self._ask(found.userinfo_endpoint, is_refusal, headers=headers))
        if not (sources and subject and isinstance(subject, str) and all(e.get("sub") == subject for e in sources)):
            raise ProviderRefusal("the provider's answers do not name the same person")
        names = [each.get(claim) for claim in ("name", "preferred_username", "email") for each in sources]
        now, email = time.time(), next(filter(None, map(self._email_in, sources)), None)
        return Person(
            key="person:" + hashlib.sha256(msgspec.json.encode([self.issuer, subject])).hexdigest()[:24],
            expires=now + self._config.lifetime_seconds,
            issuer=self.issuer,
            subject=subject,
            name=plain_name(next((each for each in names if each and isinstance(each, str)), subject)),
            email=email,
            groups=tuple(sorted({group for each in sources for group in groups_in(each, self._config.groups_claim)})),
            seen=now,
            unverified_email=None if email else next(filter(None, map(claimed_email, sources)), None),
            claim_names=tuple(sorted({plain_name(name) for each in sources for name in each})[:_MOST_CLAIM_NAMES]),
        )

    def _email_in(self, claims: dict[str, Any]) -> str | None:
        """A private Google account can go on showing a company's address after its owner has left. It has no `hd`."""
        email = verified_email(claims)
        is_stale = self.name == _GOOGLE and not claims.get("hd") and not str(email).endswith("@gmail.com")
        return None if is_stale else email

    async def _checked_claims(self, id_token: str, nonce: str | None) -> dict[str, Any]:
        found, key_set = await self._discover()
        try:
            header = jwt.get_unverified_header(id_token)
            if not key_set.named(header.get("kid")):
                await key_set.ask_again()
            key_set.refresh_if_due()
            claims = CodeIDToken(
                key_set.signed_claims(id_token, get_args(Algorithm), found.issuer, _SKEW_SECONDS),
                header,
                {"aud": {"essential": True, "value": self._config.client_id}},
                {"client_id": self._config.client_id, "nonce": nonce},
            )
            claims.validate(leeway=_SKEW_SECONDS)
        except (*BAD_TOKEN, JoseError) as error:
            raise ProviderFailure(f"the ID token is refused: {shorten(str(error))}") from None
        return claims

    async def _ask_for_tokens(self, form: dict[str, str], seconds: float | None = None) -> ProviderTokens:
        found, _ = await self._discover()
        has_basic = "client_secret_basic" in found.token_endpoint_auth_methods_supported
        client = ClientAuth(self._config.client_id, self._secret, f"client_secret_{'basic' if has_basic else 'post'}")
        url, headers, body = client.prepare("POST", found.token_endpoint, {}, urlencode(form))
        answer = await self._ask(
            url, _refuses_the_grant, method="POST", headers=dict(headers), body=body, seconds=seconds
        )
        try:
            return msgspec.convert(answer, ProviderTokens)
        except msgspec.ValidationError as error:
            raise ProviderFailure(f"{url}: {error}") from None

    async def _discover(self) -> tuple[_Discovered, KeySet]:
        if self._known and time.monotonic() < self._discover_at:
            return self._known
        url = self.issuer + "/.well-known/openid-configuration"
        try:
            found = _Discovered.model_validate(await self._ask(url))
        except ValidationError as error:
            raise ProviderFailure(f"{url}: {error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None
        if found.issuer.rstrip("/") != self.issuer:
            raise ProviderFailure(f"oauth.sign_in.issuer must be {shorten(found.issuer)}, as {url} says")
        if self._known and self._known[0].jwks_uri == found.jwks_uri:
            self._known = found, self._known[1]
        else:
            self._known = found, KeySet(found.jwks_uri, self._log, lambda: None)
        self._discover_at = time.monotonic() + _DISCOVERY_SECONDS
        return self._known

    async def _ask(
        self, url: str, is_refusal: Callable[[HTTPResponse, Any], bool] | None = None, **options: Any
    ) -> dict[str, Any]:
        """`is_refusal` gets a failed response and its `error`, and says whether the provider refuses the person."""
        try:
            response = await fetch_json(url, _MAX_BYTES, raise_error=False, **options)
        except Exception as error:
            raise ProviderFailure(f"{url}: {shorten(str(error))}") from None
        try:
            answer = msgspec.json.decode(response.body.decode("utf-8-sig"), type=dict[str, Any])
        except (ValueError, RecursionError):
            answer = {}
        if response.code == 200 and answer:
            return answer
        cause = " ".join(shorten(str(answer[name])) for name in ("error", "error_description") if name in answer)
        failure = ProviderRefusal if is_refusal and is_refusal(response, answer.get("error")) else ProviderFailure
        raise failure(f"{url}: {response.code} {cause or 'with no JSON'}")


def _refuses_the_grant(response: HTTPResponse, error: Any) -> bool:
    return error in _REFUSALS


def _names_invalid_token(response: HTTPResponse, error: Any) -> bool:
    """A firewall in front of the provider answers 401 or 403 too, but not in the words of RFC 6750."""
    is_named = error == "invalid_token" or "invalid_token" in response.headers.get("WWW-Authenticate", "")
    return is_named and response.code in (401, 403)


def _is_unauthorized(response: HTTPResponse, error: Any) -> bool:
    return response.code == 401 or _names_invalid_token(response, error)
