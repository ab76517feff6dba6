"""The table of revocations."""

import time
from collections.abc import Iterable
from sqlite3 import Connection

from mcphost.store.records import Revocation, deadline, expiry

TABLE = """
    CREATE TABLE revocations (
        kind TEXT NOT NULL, subject TEXT NOT NULL, at REAL NOT NULL, forget REAL NOT NULL, PRIMARY KEY (kind, subject)
    );
    CREATE INDEX revocations_by_expiry ON revocations (forget)
"""


def record(db: Connection, revocations: Iterable[Revocation]) -> None:
    db.executemany(
        """INSERT INTO revocations VALUES (?, ?, ?, ?) ON CONFLICT (kind, subject)
        DO UPDATE SET at = min(at, excluded.at), forget = max(forget, excluded.forget)""",
        [(each.kind, each.subject, each.at, deadline(each.forget)) for each in revocations],
    )


def in_force(db: Connection) -> list[Revocation]:
    return [
        Revocation(kind=kind, subject=subject, at=at, forget=expiry(forget))
        for kind, subject, at, forget in db.execute("SELECT * FROM revocations WHERE forget > ?", [time.time()])
    ]


def has_secret(db: Connection, subject: str) -> bool:
    return bool(db.execute("SELECT 1 FROM revocations WHERE kind = 'secret' AND subject = ?", [subject]).fetchone())


def drop_expired(db: Connection) -> None:
    db.execute("DELETE FROM revocations WHERE forget <= ?", [time.time()])
