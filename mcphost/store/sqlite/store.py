"""The store of a single host."""

import asyncio
import itertools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from mcphost.store.errors import NoRoomError, StoreError
from mcphost.store.folder import claim
from mcphost.store.interface import Store, check_capabilities
from mcphost.store.notices import Notice, SessionEnded
from mcphost.store.records import (
    Contents,
    Credential,
    CredentialKind,
    CredentialQuery,
    Revocation,
    SavedSession,
    Secret,
    Session,
    Window,
    new_sealing_key,
)
from mcphost.store.sqlite import revocations, session_file, state_file
from mcphost.store.sqlite.database import Database
from mcphost.store.sqlite.pending_revocations import PendingRevocations
from mcphost.store.sqlite.record_table import SqliteRecordTable
from mcphost.store.sqlite.session_table import SessionTable
from mcphost.store.sqlite.windows import RateWindows

T = TypeVar("T")

FLUSH_SECONDS = 5.0
FLUSHES_PER_SWEEP = 12


class SqliteStore(Store):
    def __init__(
        self, state_db: Database, sessions_db: Database, pending: PendingRevocations, resources: AsyncExitStack
    ) -> None:
        self._pending = pending
        self._state = state_db
        self._record_table = SqliteRecordTable(state_db)
        self._sessions_db = sessions_db
        self._resources = resources
        self._sessions = SessionTable()
        self._session_writer = session_file.SessionWriter(sessions_db, self._sessions.entries)
        self._windows = RateWindows()
        self._listeners: list[Callable[[Notice], None]] = []
        self._sealing_key: bytes | None = None

    @classmethod
    async def open(cls, folder: Path, *, serving: bool) -> Self:
        resources = AsyncExitStack()
        try:
            if serving:
                resources.callback(os.close, await asyncio.to_thread(claim, folder))
            state_db = await Database.open(folder, state_file.LAYOUT)
            resources.push_async_callback(state_db.close)
            sessions_db = await Database.open(folder, session_file.LAYOUT)
            resources.push_async_callback(sessions_db.close)
            store = cls(state_db, sessions_db, PendingRevocations(folder), resources)
            await asyncio.to_thread(store._pending.set_aside)
            await store._store_pending()
            if serving:
                await store._start_serving()
        except BaseException:
            await resources.aclose()
            raise
        return store

    async def _start_serving(self) -> None:
        for entry in await self._sessions_db.read(session_file.load):
            self._sessions.add(entry.session, entry.expires)
        self._resources.push_async_callback(self._session_writer.flush)
        self._resources.callback(asyncio.create_task(self._flush_and_sweep()).cancel)

    async def _flush_and_sweep(self) -> None:
        for turn in itertools.count(1):
            await asyncio.sleep(FLUSH_SECONDS)
            self._drop_expired_sessions(time.time())
            await self._session_writer.flush()
            await self._store_pending()
            if turn % FLUSHES_PER_SWEEP == 0:
                self._windows.drop_idle(time.monotonic())
                with suppress(StoreError):  # expired rows do no harm until the next sweep
                    await self._state.write(state_file.drop_expired)

    async def _store_pending(self) -> None:
        with suppress(StoreError):  # they stay in force where they are
            if pending := await asyncio.to_thread(self._pending.read):
                await self._state.write(state_file.revoke_all, pending)
                await asyncio.to_thread(self._pending.clear, pending)

    async def _read_with_pending(self, work: Callable[..., T], *arguments: Any) -> tuple[list[Revocation], T]:
        return await self._state.read(lambda db: (self._pending.read(), work(db, *arguments)))

    async def close(self) -> None:
        self._listeners.clear()
        await self._resources.aclose()

    async def add_credential(self, credential: Credential, secret: Secret) -> None:
        await self._state.write(state_file.add_credential, credential, secret)

    async def credentials(self, kind: CredentialKind | None = None) -> list[Credential]:
        pending, found = await self._read_with_pending(state_file.credentials)
        return [_as_revoked(each, pending) for each in found if kind in (None, each.kind)]

    async def _end_of_credentials(self) -> int:
        return await self._state.read(state_file.end_of_credentials)

    async def _credentials_between(
        self, start: int, end: int, query: CredentialQuery, limit: int
    ) -> list[tuple[int, Credential]]:
        pending, found = await self._read_with_pending(state_file.credentials_between, start, end, query, limit)
        return [(position, _as_revoked(each, pending)) for position, each in found]

    async def credential(self, credential_id: str) -> Credential | None:
        pending, found = await self._read_with_pending(state_file.credential, credential_id)
        return found and _as_revoked(found, pending)

    async def has_credentials(self) -> bool:
        return await self._state.read(state_file.has_credentials)

    async def revoke_credential(self, credential_id: str) -> None:
        try:
            await self._state.write(state_file.revoke_credential, credential_id)
        except NoRoomError:
            if (found := await self.credential(credential_id)) and found.revoked is None:
                revocation = Revocation(kind="credential", subject=credential_id, at=time.time())
                await asyncio.to_thread(self._pending.add, revocation)

    async def rotate_secret(self, secret: Secret, others_expire: float) -> None:
        await self._state.write(state_file.rotate_secret, secret, others_expire)

    async def add_access_token(self, secret: Secret, keep: int) -> None:
        await self._state.write(state_file.add_access_token, secret, keep)

    async def remove_secret(self, digest: str) -> None:
        try:
            await self._state.write(state_file.remove_secret, digest)
        except NoRoomError:
            if found := await self.find_secret(digest):
                revocation = Revocation(kind="secret", subject=digest, at=0, forget=found[0].expires)
                await asyncio.to_thread(self._pending.add, revocation)

    async def find_secret(self, digest: str) -> tuple[Secret, Credential] | None:
        pending, found = await self._read_with_pending(state_file.find_secret, digest)
        ended = {(each.kind, each.subject) for each in pending}
        return found if found and ended.isdisjoint([("secret", digest), ("credential", found[1].id)]) else None

    async def _revoke(self, revocation: Revocation) -> None:
        try:
            await self._state.write(state_file.revoke_all, [revocation])
        except NoRoomError:
            await asyncio.to_thread(self._pending.add, revocation)

    async def _has_ended(self, subject: str) -> bool:
        pending, is_stored = await self._read_with_pending(revocations.has_secret, subject)
        return is_stored or any(each.subject == subject for each in pending)

    async def revocation_mark(self) -> str:
        pending, mark = await self._read_with_pending(state_file.revocation_mark)
        return f"{mark}-{len(pending)}"

    async def add_session(self, session: Session, idle_seconds: int, most: int) -> None:
        check_capabilities(session)
        now = time.time()
        self._drop_expired_sessions(now)
        while len(self._sessions.entries) >= most:
            await self._remove_session(self._sessions.next_to_evict())
        self._sessions.add(session, now + idle_seconds)
        await self._session_writer.save(session.id)

    async def session(self, session_id: str) -> Session | None:
        entry = self._sessions.live(session_id, time.time())
        return entry.session if entry else None

    async def touch_session(self, session_id: str, idle_seconds: int) -> None:
        now = time.time()
        if entry := self._sessions.live(session_id, now):
            self._sessions.touch(entry, now + idle_seconds)
            self._session_writer.note(session_id)

    async def bind_session(self, session_id: str, principal_id: str) -> bool:
        if not (entry := self._sessions.live(session_id, time.time())):
            return False
        if entry.session.principal_id is not None:
            return entry.session.principal_id == principal_id
        self._sessions.add(replace(entry.session, principal_id=principal_id, holder=principal_id), entry.expires)
        await self._session_writer.save(session_id)
        return True

    async def set_log_level(self, session_id: str, level: str) -> None:
        if entry := self._sessions.live(session_id, time.time()):
            self._sessions.entries[session_id] = SavedSession(replace(entry.session, log_level=level), entry.expires)
            await self._session_writer.save(session_id)

    async def set_subscription(self, session_id: str, uri: str, subscribed: bool) -> None:
        self._drop_expired_sessions(now := time.time())
        if entry := self._sessions.live(session_id, now):
            self._sessions.set_subscription(entry, uri, subscribed)
            await self._session_writer.save(session_id)

    async def end_session(self, session_id: str) -> None:
        await self._remove_session(session_id)
        await self._session_writer.save(session_id)

    async def _remove_session(self, session_id: str) -> None:
        self._sessions.remove(session_id)
        self._session_writer.note(session_id)
        await self.publish(SessionEnded(session_id))

    def _drop_expired_sessions(self, now: float) -> None:
        for session_id in self._sessions.drop_expired(now):
            self._session_writer.note(session_id)

    async def admit(self, windows: Sequence[Window]) -> float:
        return self._windows.admit(windows, time.monotonic())

    async def sealing_key(self) -> bytes:
        self._sealing_key = self._sealing_key or await self._state.read(state_file.sealing_key)
        if not self._sealing_key:
            self._sealing_key = await self._state.write(state_file.settle_sealing_key, new_sealing_key())
        return self._sealing_key

    async def publish(self, notice: Notice) -> int:
        for listener in self._listeners:
            asyncio.get_running_loop().call_soon(listener, notice)
        return 1

    async def listen(self, listener: Callable[[Notice], None]) -> None:
        self._listeners.append(listener)

    async def contents(self) -> Contents:
        await self._session_writer.flush()
        now = time.time()
        sessions = [entry for entry in await self._sessions_db.read(session_file.load) if entry.expires > now]
        pending, contents = await self._read_with_pending(state_file.contents)
        return replace(contents, sessions=sessions, revocations=[*contents.revocations, *pending])

    async def merge(self, contents: Contents) -> None:
        await self._state.write(state_file.merge, contents)
        await self._sessions_db.write(session_file.add_missing, contents.sessions)


def _as_revoked(credential: Credential, pending: list[Revocation]) -> Credential:
    times = [each.at for each in pending if each.kind == "credential" and each.subject == credential.id]
    return replace(credential, revoked=times[0]) if times and credential.revoked is None else credential
