"""Turns credentials, secrets and sessions into the arguments of Lua scripts, and their replies back again."""

from collections.abc import Sequence
from typing import Any

from msgspec import json
from msgspec.structs import replace

from mcphost.store.records import Credential, Secret, Session, deadline, expiry
from mcphost.store.redis.pipeline import Argument, encode

SUBSCRIPTION = "uri:"  # each is a field of the session's hash, so that hosts cannot undo each other's


def from_credential(credential: Credential) -> tuple[Argument, ...]:
    return credential.id, deadline(credential.expires), encode(credential)


def to_credential(row: Sequence[Any]) -> Credential | None:
    record, revoked = row
    if not record:
        return None
    credential = json.decode(record, type=Credential)
    return replace(credential, revoked=float(revoked)) if revoked else credential


def from_secret(secret: Secret) -> tuple[Argument, ...]:
    return secret.digest, secret.kind, secret.credential_id, deadline(secret.expires), encode(secret)


def to_secret(row: Sequence[Any]) -> Secret:
    record, expires = row
    return replace(json.decode(record, type=Secret), expires=expiry(float(expires)))


def from_session(session: Session) -> tuple[Argument, ...]:
    fields = {
        "revision": session.revision,
        "capabilities": encode(session.capabilities).decode(),
        "holder": session.holder,
        "principal_id": session.principal_id,
        "log_level": session.log_level,
        **{SUBSCRIPTION + uri: "" for uri in session.subscriptions},
    }
    return session.id, session.holder, encode({name: value for name, value in fields.items() if value is not None})


def to_session(session_id: str, row: Sequence[bytes]) -> Session | None:
    if not row:
        return None
    texts = map(bytes.decode, row)
    fields = dict(zip(texts, texts, strict=True))
    return Session(
        id=session_id,
        revision=fields.pop("revision"),
        capabilities=json.decode(fields.pop("capabilities")),
        holder=fields.pop("holder"),
        principal_id=fields.pop("principal_id", None),
        log_level=fields.pop("log_level", None),
        subscriptions=frozenset(name.removeprefix(SUBSCRIPTION) for name in fields),
    )
