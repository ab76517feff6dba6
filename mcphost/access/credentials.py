"""Creating, rotating and revoking stored tokens and OAuth clients."""

import secrets
import time
from collections.abc import Sequence

from mcphost.access.secrets import digest_of, new_secret
from mcphost.protocol.principal import ALL_SCOPES, check_scope
from mcphost.store import Credential, CredentialKind, Secret, Store
from mcphost.store.records import SecretKind


class CredentialError(Exception):
    """The text names the cause."""


async def create_credential(
    store: Store,
    kind: CredentialKind,
    name: str,
    scopes: Sequence[str] = (),
    *,
    roles: Sequence[str] = (),
    expires: float | None = None,
    requests_per_minute: int | None = None,
    tools_per_minute: int | None = None,
) -> tuple[Credential, str]:
    """The credential and its secret, which cannot be had again. No `scopes` and no `roles` means all scopes."""
    if not name.strip() or not name.isprintable() or len(name) > 200:
        raise CredentialError("the name must be 1 to 200 printable characters")
    for scope in scopes:
        if "," in scope:
            raise CredentialError(f"{scope!r} has a comma: repeat --scope for each scope")
        try:
            check_scope(scope)
        except ValueError as error:
            raise CredentialError(str(error)) from None
    credential = Credential(
        id=secrets.token_hex(8),
        kind=kind,
        name=name.strip(),
        scopes=tuple(dict.fromkeys(scopes)) if scopes or roles else (ALL_SCOPES,),
        roles=tuple(dict.fromkeys(roles)),
        created=time.time(),
        expires=expires,
        requests_per_minute=requests_per_minute,
        tools_per_minute=tools_per_minute,
    )
    text, secret = _issue(credential)
    await store.add_credential(credential, secret)
    return credential, text


async def rotate_credential(
    store: Store, kind: CredentialKind, identifier: str, overlap_seconds: float
) -> tuple[Credential, str]:
    """A new secret for the same principal. The old ones work for `overlap_seconds` more."""
    credential = await _find(store, kind, identifier, "rotate")
    if not credential.is_live(time.time()):
        raise CredentialError(f"{kind} {identifier} is {credential.status(time.time())}")
    text, secret = _issue(credential)
    await store.rotate_secret(secret, time.time() + overlap_seconds)
    return credential, text


async def revoke_credential(store: Store, kind: CredentialKind, identifier: str) -> Credential:
    credential = await _find(store, kind, identifier, "revoke")
    await store.revoke_credential(credential.id)
    return credential


def _issue(credential: Credential) -> tuple[str, Secret]:
    kind: SecretKind = "token" if credential.kind == "token" else "client_secret"
    text = new_secret(kind)
    return text, Secret(digest=digest_of(text), kind=kind, credential_id=credential.id)


async def _find(store: Store, kind: CredentialKind, identifier: str, verb: str) -> Credential:
    credential = await store.credential(identifier) if identifier.isascii() else None
    if credential is None:
        raise CredentialError(f"no {kind} has that id; see `mcphost {kind}s list`")
    if (actual := credential.kind) != kind:
        raise CredentialError(f"that id is a {actual}'s, not a {kind}'s; use `mcphost {actual}s {verb} {identifier}`")
    return credential
