"""Revocations as this machine remembers them, to be put back whenever Redis has lost some.

Redis loses writes when it restarts from a snapshot, fails over or evicts. Every host follows the log of revocations
and keeps a copy in its state folder, as does a command that revokes.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from mcphost.background import TaskSet
from mcphost.store.errors import StoreError
from mcphost.store.records import Credential, Revocation, Secret, deadline, expiry
from mcphost.store.redis.connector import PREFIX
from mcphost.store.redis.pipeline import RedisPipeline
from mcphost.store.sqlite import revocations as table
from mcphost.store.sqlite.database import Database, Layout

LAYOUT = Layout("revocations.db", synced=True, migrations=[table.TABLE])
PAGE = 1000
SWEEP_SECONDS = 600

_BySubject = dict[tuple[str, str], Revocation]


class RememberedRevocations:
    def __init__(self, pipeline: RedisPipeline, copy: Database) -> None:
        self._redis = pipeline
        self._copy = copy
        self._known: _BySubject = {}
        self._unseen: _BySubject = {}  # known, and not yet seen in the log
        self._cursor: bytes | None = None  # the last entry read
        self._checked_connection = 0
        self._next_sweep = time.monotonic() + SWEEP_SECONDS
        self._turn = asyncio.Lock()
        self._failure: StoreError | None = None
        self._saving = TaskSet()

    async def close(self) -> None:
        await self._saving.wait()
        await self._copy.close()

    def in_force(self) -> list[Revocation]:
        now = time.time()
        return [each for each in self._known.values() if deadline(each.forget) > now]

    async def is_revoked(self, secret: Secret, credential: Credential) -> bool:
        """Whether either is revoked, whatever Redis has just said."""
        return await self.has_ended(secret.digest) or ("credential", credential.id) in self._known

    async def has_ended(self, subject: str) -> bool:
        """The same for a secret alone."""
        if self._is_unchecked():
            await self.catch_up(if_unchecked=True)
        ending = self._known.get(("secret", subject))
        return bool(ending and ending.at <= time.time())

    async def remember(self, rows: Iterable[Sequence[bytes]]) -> None:
        """Keep the revocations that a script has just returned."""
        await self._save(self._learn(map(_revocation, rows)))

    async def apply(self, revocations: Iterable[Revocation]) -> None:
        calls = (("apply", each.kind, each.subject, each.at, deadline(each.forget)) for each in revocations)
        await self._redis.run_each("credentials", calls)

    async def catch_up(self, *, if_unchecked: bool = False) -> None:
        """Learn what is new in the log, and put back what is missing from it."""
        earlier_failure = self._failure
        async with self._turn:
            if self._failure is not earlier_failure:  # callers in line must not each wait out a dead Redis
                raise StoreError(str(self._failure))
            try:
                if not if_unchecked or self._is_unchecked():
                    await self._reconcile()
            except StoreError as error:
                self._failure = error
                raise

    def _is_unchecked(self) -> bool:
        return self._checked_connection != self._redis.connections_made

    async def _reconcile(self) -> None:
        connection = self._redis.connections_made
        if self._is_unchecked():
            self._learn(await self._copy.read(table.in_force))
        while await self._read_page():
            pass
        now = time.time()
        self._unseen = {key: each for key, each in self._unseen.items() if deadline(each.forget) > now}
        await self.apply(list(self._unseen.values()))
        self._checked_connection = connection
        if time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + SWEEP_SECONDS
            self._known = {(each.kind, each.subject): each for each in self.in_force()}

    async def _read_page(self) -> bool:
        """Read the next entries of the log, and return whether there may be more."""
        entries: list[Any] = await self._redis.call(
            "XRANGE", PREFIX + "revocations", self._cursor or "-", "+", "COUNT", PAGE
        )
        if self._cursor and (not entries or entries[0][0] != self._cursor):  # Redis has lost entries: read it all again
            self._cursor, self._unseen = None, dict(self._known)
            return True
        logged = [_revocation(fields[1::2]) for _, fields in entries]
        if new := self._learn(logged):
            self._saving.start(self._save(new))  # a slow disk must not delay the revocation itself
        for each in logged:
            if (unseen := self._unseen.get((each.kind, each.subject))) and each.at <= unseen.at:
                del self._unseen[each.kind, each.subject]
        if entries:
            self._cursor = entries[-1][0]
        return len(entries) == PAGE

    def _learn(self, revocations: Iterable[Revocation]) -> list[Revocation]:
        new, now = [], time.time()
        for each in revocations:
            key = each.kind, each.subject
            if deadline(each.forget) > now and (key not in self._known or each.at < self._known[key].at):
                self._known[key] = self._unseen[key] = each
                new.append(each)
        return new

    async def _save(self, revocations: list[Revocation]) -> None:
        if revocations:
            with suppress(StoreError):  # Redis and this process still have them
                await self._copy.write(table.record, revocations)
                await self._copy.write(table.drop_expired)


def _revocation(row: Sequence[bytes]) -> Revocation:
    kind, subject, at, forget = row
    return Revocation(
        kind="credential" if kind == b"credential" else "secret",
        subject=subject.decode(),
        at=float(at),
        forget=expiry(float(forget)),
    )
