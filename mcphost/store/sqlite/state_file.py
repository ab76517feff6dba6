"""The tables of state.db and their queries. Each function runs inside a transaction, off the event loop."""

import math
import re
import time
from sqlite3 import Connection

from msgspec import json
from msgspec.structs import replace

from mcphost.store.errors import RefusedError
from mcphost.store.records import Contents, Credential, CredentialQuery, Revocation, Secret, deadline
from mcphost.store.sqlite import record_table, revocations
from mcphost.store.sqlite.database import Layout

# Records are JSON; the other columns are what they are looked up by. "Never" is infinity.
LAYOUT = Layout(
    "state.db",
    synced=True,
    migrations=[
        f"""
        CREATE TABLE credentials (id TEXT PRIMARY KEY, live_until REAL NOT NULL, record BLOB NOT NULL);
        CREATE INDEX credentials_by_life ON credentials (live_until);
        CREATE TABLE secrets (
            position INTEGER PRIMARY KEY,
            digest TEXT NOT NULL UNIQUE,
            credential_id TEXT NOT NULL REFERENCES credentials,
            kind TEXT NOT NULL,
            expires REAL NOT NULL,
            record BLOB NOT NULL
        );
        CREATE INDEX secrets_by_credential ON secrets (credential_id, kind);
        CREATE INDEX secrets_by_expiry ON secrets (expires);
        {revocations.TABLE};
        CREATE TABLE holders (item TEXT PRIMARY KEY, plugin TEXT NOT NULL);
        CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL);
        INSERT INTO facts VALUES ('revocation_mark', hex(randomblob(16)))
        """,
        # The view serves a format 1 host that is still running when a newer command migrates its state.
        """
        CREATE TABLE records (
            kind TEXT NOT NULL, key TEXT NOT NULL, owner TEXT NOT NULL, expires REAL NOT NULL, fields BLOB NOT NULL,
            PRIMARY KEY (kind, key)
        );
        CREATE INDEX records_by_owner ON records (kind, owner);
        CREATE INDEX records_by_expiry ON records (expires);
        INSERT INTO records SELECT 'holder', item, plugin, 9e999, CAST('{}' AS BLOB) FROM holders;
        DROP TABLE holders;
        CREATE VIEW holders (item, plugin) AS SELECT key, owner FROM records WHERE kind = 'holder';
        CREATE TRIGGER add_holder INSTEAD OF INSERT ON holders
            BEGIN INSERT INTO records VALUES ('holder', new.item, new.plugin, 9e999, CAST('{}' AS BLOB)); END;
        CREATE TRIGGER remove_holder INSTEAD OF DELETE ON holders
            BEGIN DELETE FROM records WHERE kind = 'holder' AND key = old.item; END
        """,
    ],
)


def add_credential(db: Connection, new: Credential, secret: Secret) -> None:
    if not _insert_credential(db, new):
        raise RefusedError.because("credential exists")
    _add_secret(db, secret)


def credentials(db: Connection) -> list[Credential]:
    rows = db.execute("SELECT record FROM credentials ORDER BY rowid")
    return sorted((json.decode(record, type=Credential) for (record,) in rows), key=lambda each: each.created)


def end_of_credentials(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(rowid) + 1, 0) FROM credentials").fetchone()[0])


def credentials_between(
    db: Connection, start: int, end: int, query: CredentialQuery, limit: int
) -> list[tuple[int, Credential]]:
    def literal(text: str) -> str:
        return re.sub(r"[%_\\]", r"\\\g<0>", text)

    as_stored = json.encode(query.text)[1:-1].decode()
    pattern = literal(query.text) if query.is_whole_name else f"%{literal(query.text)}%"
    # The first two tests of the text are cheap, and spare most records from being parsed.
    # The + makes SQLite read forwards and then sort, which takes a third of the time when the file is not cached.
    rows = db.execute(
        r"""SELECT rowid, record FROM credentials WHERE rowid >= :start AND rowid < :end
        AND instr(record, :kind) AND CAST(record AS TEXT) LIKE :stored ESCAPE '\'
        AND (json_extract(CAST(record AS TEXT), '$.name') LIKE :pattern ESCAPE '\'
            OR (NOT :is_whole_name AND id LIKE :pattern ESCAPE '\'))
        ORDER BY +rowid DESC LIMIT :limit""",
        {
            "start": start,
            "end": end,
            "kind": f'"kind":"{query.kind or ""}'.encode(),
            "stored": f"%{literal(as_stored)}%",
            "pattern": pattern,
            "is_whole_name": query.is_whole_name,
            "limit": limit,
        },
    )
    return [(position, json.decode(record, type=Credential)) for position, record in rows]


def credential(db: Connection, credential_id: str) -> Credential | None:
    row = db.execute("SELECT record FROM credentials WHERE id = ?", [credential_id]).fetchone()
    return json.decode(row[0], type=Credential) if row else None


def has_credentials(db: Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM credentials WHERE live_until > ? LIMIT 1", [time.time()]).fetchone())


def revoke_credential(db: Connection, credential_id: str) -> None:
    if credential(db, credential_id):
        _revoke(db, Revocation(kind="credential", subject=credential_id, at=time.time()))


def revoke_all(db: Connection, ended: list[Revocation]) -> None:
    for revocation in ended:
        _revoke(db, revocation)


def rotate_secret(db: Connection, secret: Secret, others_expire: float) -> None:
    for other in _secrets(db, "credential_id = ? AND kind = ?", secret.credential_id, secret.kind):
        _end_secret(db, other, others_expire)
    _add_secret(db, secret)


def add_access_token(db: Connection, secret: Secret, keep: int) -> None:
    _add_secret(db, secret)
    removed = db.execute(
        """DELETE FROM secrets WHERE position IN (
            SELECT position FROM secrets WHERE credential_id = ? AND kind = 'access_token'
            ORDER BY position DESC LIMIT -1 OFFSET ?)""",
        [secret.credential_id, keep],
    )
    if removed.rowcount:
        _change_mark(db)


def remove_secret(db: Connection, digest: str) -> None:
    for secret in _secrets(db, "digest = ?", digest):
        _end_secret(db, secret, 0)


def find_secret(db: Connection, digest: str) -> tuple[Secret, Credential] | None:
    row = db.execute(
        """SELECT secrets.record, credentials.record FROM secrets JOIN credentials ON id = credential_id
        WHERE digest = ? AND min(expires, live_until) > ?""",
        [digest, time.time()],
    ).fetchone()
    return (json.decode(row[0], type=Secret), json.decode(row[1], type=Credential)) if row else None


def revocation_mark(db: Connection) -> str:
    return str(db.execute("SELECT value FROM facts WHERE name = 'revocation_mark'").fetchone()[0])


def sealing_key(db: Connection) -> bytes | None:
    row = db.execute("SELECT value FROM facts WHERE name = 'sealing_key'").fetchone()
    return bytes(row[0]) if row else None


def settle_sealing_key(db: Connection, offer: bytes) -> bytes:
    db.execute("INSERT OR IGNORE INTO facts VALUES ('sealing_key', ?)", [offer])
    return sealing_key(db) or offer


def drop_expired(db: Connection) -> None:
    db.execute("DELETE FROM secrets WHERE expires <= ?", [time.time()])
    revocations.drop_expired(db)
    record_table.drop_expired(db)


def contents(db: Connection) -> Contents:
    return Contents(
        credentials=credentials(db),
        secrets=_secrets(db, "expires > ?", time.time()),
        revocations=revocations.in_force(db),
        sessions=[],
        records=record_table.exported(db),
        sealing_key=sealing_key(db),
    )


def merge(db: Connection, incoming: Contents) -> None:
    for new in incoming.credentials:
        _insert_credential(db, new)
    for secret in incoming.secrets:
        _insert_secret(db, secret)
    revoke_all(db, [*revocations.in_force(db), *incoming.all_revocations()])
    record_table.drop_expired(db)
    record_table.add_missing(db, incoming.records)
    if incoming.sealing_key:
        settle_sealing_key(db, incoming.sealing_key)


def _insert_credential(db: Connection, new: Credential) -> bool:
    row = [new.id, deadline(new.expires) if new.revoked is None else -math.inf, json.encode(new)]
    return bool(db.execute("INSERT OR IGNORE INTO credentials VALUES (?, ?, ?)", row).rowcount)


def _insert_secret(db: Connection, secret: Secret) -> bool:
    row = [secret.digest, secret.credential_id, secret.kind, deadline(secret.expires), json.encode(secret)]
    return bool(db.execute("INSERT OR IGNORE INTO secrets VALUES (NULL, ?, ?, ?, ?, ?)", row).rowcount)


def _add_secret(db: Connection, secret: Secret) -> None:
    owner = credential(db, secret.credential_id)
    if not owner or owner.revoked is not None:
        raise RefusedError.because("no owner")
    if not _insert_secret(db, secret):
        raise RefusedError.because("secret exists")


def _secrets(db: Connection, condition: str, *values: str | float) -> list[Secret]:
    rows = db.execute(f"SELECT record FROM secrets WHERE {condition} ORDER BY position", values)
    return [json.decode(record, type=Secret) for (record,) in rows]


def _end_secret(db: Connection, secret: Secret, at: float) -> None:
    _revoke(db, Revocation(kind="secret", subject=secret.digest, at=at, forget=secret.expires))


def _revoke(db: Connection, revocation: Revocation) -> None:
    subject, at = revocation.subject, revocation.at
    revocations.record(db, [revocation])
    if revocation.kind == "secret":
        for secret in _secrets(db, "digest = ? AND expires > ?", subject, at):
            shortened = json.encode(replace(secret, expires=at))
            db.execute("UPDATE secrets SET expires = ?, record = ? WHERE digest = ?", [at, shortened, subject])
        db.execute("DELETE FROM secrets WHERE digest = ? AND expires <= ?", [subject, time.time()])
    else:
        if (found := credential(db, subject)) and found.revoked is None:
            revoked = json.encode(replace(found, revoked=at))
            db.execute("UPDATE credentials SET live_until = ?, record = ? WHERE id = ?", [-math.inf, revoked, subject])
        db.execute("DELETE FROM secrets WHERE credential_id = ?", [subject])
    _change_mark(db)


def _change_mark(db: Connection) -> None:
    db.execute("UPDATE facts SET value = hex(randomblob(16)) WHERE name = 'revocation_mark'")
