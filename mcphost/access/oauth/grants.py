"""The client credentials grant: a client trades its secret for a short-lived access token, and can give that back."""

import math
import re
import time
from typing import Any

from msgspec import Struct

from mcphost.access.identity import Identity
from mcphost.access.oauth.requests import OAuthError, OAuthRequest, invalid_client
from mcphost.access.secrets import digest_of, new_secret
from mcphost.config import Config
from mcphost.protocol.principal import SCOPE_PATTERN, Principal
from mcphost.store import RefusedError, Secret, Store

GRANT_TYPE = "client_credentials"
TOKENS_PER_CLIENT = 256


class Client(Struct, frozen=True):
    """An OAuth client that has shown its secret."""

    id: str
    identity: Identity


async def find_client(store: Store, request: OAuthRequest) -> Client | None:
    found = await store.find_secret(digest_of(request.client_secret)) if request.client_secret else None
    if not found or found[0].kind != "client_secret" or found[1].id != request.client_id:
        return None
    return Client(request.client_id, Identity.stored(*found))


def granted_scopes(client: Principal, asked: str) -> tuple[str, ...]:
    """What is both asked for and held, where `a` on either side covers `a:b` on the other."""
    wanted = Principal("", "", tuple(word for word in asked.split(" ") if word))
    if not wanted.scopes:
        return client.scopes
    if not all(re.fullmatch(SCOPE_PATTERN, scope) for scope in wanted.scopes):
        raise OAuthError("invalid_scope", "scope must be names separated by spaces")
    common = [*filter(client.has_scope, wanted.scopes), *filter(wanted.has_scope, client.scopes)]
    if not common:
        raise OAuthError("invalid_scope", "this client has none of the scopes asked for")
    return tuple(dict.fromkeys(common))


async def issue_token(
    store: Store, config: Config, client: Client, request: OAuthRequest, resource: str
) -> dict[str, Any]:
    """The token response. `resource` is the endpoint's URL. Raises OAuthError or StoreError."""
    if request.grant_type != GRANT_TYPE:
        code = "unsupported_grant_type" if request.grant_type else "invalid_request"
        raise OAuthError(code, f"grant_type must be {GRANT_TYPE}")
    if any(_canonical(each) != _canonical(resource) for each in request.resources):
        raise OAuthError("invalid_target", f"resource must be {resource}")
    scopes = granted_scopes(client.identity.principal, request.scope)
    now, token = time.time(), new_secret("access_token")
    seconds = math.ceil(min(config.oauth.token_seconds, client.identity.expires - now))
    secret = Secret(
        digest=digest_of(token),
        kind="access_token",
        credential_id=client.id,
        expires=min(now + seconds, client.identity.expires),
        scopes=scopes,
        # With neither, the URL is only the name that this request happened to use, such as localhost.
        audience=resource if request.resources or config.server.public_url else None,
    )
    try:
        await store.add_access_token(secret, TOKENS_PER_CLIENT)
    except RefusedError:  # revoked since it was found
        raise invalid_client() from None
    return {"access_token": token, "token_type": "Bearer", "expires_in": max(seconds, 1), "scope": " ".join(scopes)}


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
