"""Turns credentials, secrets and sessions into the arguments of Lua scripts, and their replies back again."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import json
from msgspec.structs import replace

from mcphost.store.records import Credential, CredentialQuery, Secret, Session, deadline, expiry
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


def matching_labels(block: bytes, count: int, query: CredentialQuery) -> Iterator[int]:
    """The numbers of the matching lines among a block's first `count`, last first. See lua/credentials.lua."""
    block, text, kind = block.lower(), query.text.encode().lower(), (query.kind or "").encode()
    wanted = b"\t%b\n" % text if query.is_whole_name else text
    if wanted in block and kind + b"\t" in block:
        lines = block.splitlines(keepends=True)[:count]
        for number in reversed(range(len(lines))):
            if (line := lines[number]).startswith(kind) and line.find(wanted, line.index(b"\t")) >= 0:
                yield number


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
