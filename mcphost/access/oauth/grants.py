"""The client credentials grant: a client trades its secret for a short-lived access token, and can give that back."""

import math
import re
import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from mcphost.access.identity import Identity
from mcphost.access.oauth.requests import OAuthError, OAuthRequest, invalid_client
from mcphost.access.roles import Roles
from mcphost.access.secrets import digest_of, new_secret
from mcphost.config import Config
from mcphost.protocol.principal import SCOPE_PATTERN, Principal, common_scopes
from mcphost.store import RefusedError, Secret, Store

GRANT_TYPE = "client_credentials"
TOKENS_PER_CLIENT = 256


class Client(Struct, frozen=True):
    """An OAuth client that has shown its secret."""

    id: str
    identity: Identity


async def find_client(store: Store, request: OAuthRequest, roles: Roles) -> Client | None:
    found = await store.find_secret(digest_of(request.client_secret)) if request.client_secret else None
    if not found or found[0].kind != "client_secret" or found[1].id != request.client_id:
        return None
    return Client(request.client_id, roles.apply(Identity.stored(*found)))


def granted_scopes(client: Principal, asked: str, *, has_roles: bool = False) -> tuple[str, ...]:
    """What is both asked for and the client's own. What roles give is never put in a token, since they change."""
    if not (wanted := _words_of(asked)):
        return client.scopes
    if not all(re.fullmatch(SCOPE_PATTERN, scope) for scope in wanted):
        raise OAuthError("invalid_scope", "scope must be names separated by spaces")
    if not (common := common_scopes(client.scopes, wanted)) and not has_roles:
        raise OAuthError("invalid_scope", "this client has none of the scopes asked for")
    return common


def _words_of(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(word for word in text.split(" ") if word))


async def issue_token(
    store: Store, config: Config, client: Client, request: OAuthRequest, resources: Sequence[str]
) -> dict[str, Any]:
    """The token response. `resources` is as for `choose_resource`. Raises OAuthError or StoreError."""
    if request.grant_type != GRANT_TYPE:
        code = "unsupported_grant_type" if request.grant_type else "invalid_request"
        raise OAuthError(code, f"grant_type must be {GRANT_TYPE}")
    resource = choose_resource(request.resources, resources)
    asked, has_roles = _words_of(request.scope), bool(client.identity.principal.roles)
    own = (client.identity.without_roles or client.identity).principal
    scopes = granted_scopes(own, request.scope, has_roles=has_roles)
    now, token = time.time(), new_secret("access_token")
    seconds = math.ceil(min(config.oauth.token_seconds, client.identity.expires - now))
    secret = Secret(
        digest=digest_of(token),
        kind="access_token",
        credential_id=client.id,
        expires=min(now + seconds, client.identity.expires),
        scopes=scopes if asked else None,
        asked_scopes=asked if asked and has_roles else None,
        # With neither, the URL is only the name that this request happened to use, such as localhost.
        audience=resource if request.resources or config.server.public_url else None,
    )
    try:
        await store.add_access_token(secret, TOKENS_PER_CLIENT)
    except RefusedError:  # revoked since it was found
        raise invalid_client() from None
    return token_response(token, seconds, secret.asked_scopes or scopes)


def token_response(access_token: str, seconds: int, scopes: Sequence[str]) -> dict[str, Any]:
    response = {"access_token": access_token, "token_type": "Bearer", "expires_in": max(seconds, 1)}
    return response | {"scope": " ".join(scopes)} if scopes else response


def choose_resource(asked: Sequence[str], offered: Sequence[str]) -> str:
    """The one URL that a token will be good for (RFC 8707). The first that is offered is the default."""
    for resource in offered:
        if all(_canonical(each) == _canonical(resource) for each in asked):
            return resource
    raise OAuthError(
        "invalid_target", f"resource must be {offered[0]}" + " or one of its tool sets" * (len(offered) > 1)
    )


async def revoke_token(store: Store, client: Client, request: OAuthRequest) -> bool:
    """Whether there was such a token; that there is none is no error. Raises OAuthError or StoreError."""
    if not request.token:
        raise OAuthError("invalid_request", "token is missing")
    if not (found := await store.find_secret(digest_of(request.token))):
        return False
    if found[0].kind != "access_token":
        raise OAuthError("unsupported_token_type", "only access tokens can be revoked here")
    if found[1].id != client.id:
        raise OAuthError("invalid_grant", "the token was issued to another client")
    await store.remove_secret(found[0].digest)
    return True


def _canonical(url: str) -> list[str]:
    """The scheme and host have no case, and the endpoint is the same with a trailing slash."""
    parts = url.removesuffix("/").split("/", 3)
    return [part.lower() for part in parts[:3]] + parts[3:]
