"""The store that several hosts share."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from mcphost.background import TaskSet
from mcphost.store import records
from mcphost.store import subscription_room as room
from mcphost.store.errors import RefusedError
from mcphost.store.interface import SEARCH_STEP, Store, check_capabilities
from mcphost.store.notices import Notice
from mcphost.store.records import (
    Contents,
    Credential,
    CredentialKind,
    CredentialQuery,
    SavedSession,
    Secret,
    Session,
    Window,
    deadline,
)
from mcphost.store.redis import encoding, revocations
from mcphost.store.redis.connector import PREFIX, RedisConnector
from mcphost.store.redis.hidden_files import hide_redis_files
from mcphost.store.redis.pipeline import Argument, RedisPipeline, encode
from mcphost.store.redis.record_table import RedisRecordTable
from mcphost.store.redis.server_settings import durability_warnings, read_settings
from mcphost.store.redis.subscription import Subscription
from mcphost.store.sqlite.database import Database

SERVING_TIMEOUT_SECONDS = 1.0
COMMAND_TIMEOUT_SECONDS = 5.0

_WINDOW_RULES = (records.WINDOW_SECONDS, records.EXACT_ENTRIES, records.TICK_SECONDS)


class RedisStore(Store):
    _record_table: RedisRecordTable

    def __init__(self, connector: RedisConnector, revocations_db: Database) -> None:
        self._channel = connector.channel
        self._redis = RedisPipeline(connector)
        self._subscription = Subscription(connector)
        self._revocations = revocations.RememberedRevocations(self._redis, revocations_db)
        self._record_table = RedisRecordTable(self._redis)
        self._sweeper = TaskSet()
        self._last_sealing_key = b""

    @classmethod
    async def open(cls, url: str, folder: Path, *, serving: bool) -> Self:
        connector = RedisConnector(url, SERVING_TIMEOUT_SECONDS if serving else COMMAND_TIMEOUT_SECONDS)
        store = cls(connector, await Database.open(folder, revocations.LAYOUT))
        try:
            await store._redis.call("PING")
            settings = await read_settings(store._redis)
            store.warnings = list(durability_warnings(settings, connector.name))
            await asyncio.to_thread(hide_redis_files, settings, folder)
            if serving:
                await store.revocation_mark()
                store._sweeper.start(store._record_table.keep_swept())
        except BaseException:
            await store.close()
            raise
        return store

    async def close(self) -> None:
        self._sweeper.cancel()
        await self._subscription.close()
        await self._redis.close()
        await self._revocations.close()

    async def add_credential(self, credential: Credential, secret: Secret) -> None:
        await self._change("add_credential", *encoding.from_credential(credential), *encoding.from_secret(secret))

    async def credentials(self, kind: CredentialKind | None = None) -> list[Credential]:
        ids = dict.fromkeys(await self._redis.call("LRANGE", PREFIX + "credentials", 0, -1))
        found = map(
            encoding.to_credential, await self._redis.run_each("credentials", (("credential", key) for key in ids))
        )
        return sorted((each for each in found if each and kind in (None, each.kind)), key=lambda each: each.created)

    async def _end_of_credentials(self) -> int:
        while True:
            labelled, stored = await self._redis.run("credentials", "label")
            if labelled >= stored:
                return int(stored)

    async def _credentials_between(
        self, start: int, end: int, query: CredentialQuery, limit: int
    ) -> list[tuple[int, Credential]]:
        labels = await self._redis.call("GET", f"{PREFIX}credential-labels:{start // SEARCH_STEP}")
        lines = encoding.matching_labels(labels or b"", end - start, query)
        positions = [start + line for line in itertools.islice(lines, limit)]
        rows = await self._redis.run_each("credentials", (("credential_at", each) for each in positions))
        return [(at, each) for at, row in zip(positions, rows, strict=True) if (each := encoding.to_credential(row))]

    async def credential(self, credential_id: str) -> Credential | None:
        return encoding.to_credential(await self._redis.run("credentials", "credential", credential_id))

    async def has_credentials(self) -> bool:
        return bool(await self._redis.call("ZCOUNT", PREFIX + "live-credentials", f"({time.time()}", "+inf"))

    async def revoke_credential(self, credential_id: str) -> None:
        await self._change("revoke_credential", credential_id, time.time())

    async def rotate_secret(self, secret: Secret, others_expire: float) -> None:
        await self._change("rotate_secret", others_expire, *encoding.from_secret(secret))

    async def add_access_token(self, secret: Secret, keep: int) -> None:
        await self._change("add_access_token", keep, *encoding.from_secret(secret))

    async def remove_secret(self, digest: str) -> None:
        await self._change("remove_secret", digest, 0)

    async def _revoke(self, revocation: records.Revocation) -> None:
        await self._change("apply", revocation.kind, revocation.subject, revocation.at, deadline(revocation.forget))

    async def _has_ended(self, subject: str) -> bool:
        return await self._revocations.has_ended(subject)

    async def _change(self, *arguments: Argument) -> None:
        outcome = await self._redis.run("credentials", *arguments)
        if isinstance(outcome, bytes):
            raise RefusedError.because(outcome.decode())
        await self._revocations.remember(outcome or [])

    async def find_secret(self, digest: str) -> tuple[Secret, Credential] | None:
        if not (found := await self._redis.run("credentials", "find_secret", digest)):
            return None
        secret, credential, now = encoding.to_secret(found[0]), encoding.to_credential(found[1]), time.time()
        if not credential or not credential.is_live(now) or deadline(secret.expires) <= now:
            return None
        return None if await self._revocations.is_revoked(secret, credential) else (secret, credential)

    async def revocation_mark(self) -> str:
        mark, *_ = await asyncio.gather(
            self._redis.run("credentials", "mark"),
            self._settle_sealing_key(self._last_sealing_key),
            self._revocations.catch_up(),
            self._subscription.require_working(),
        )
        # A Redis back from an older snapshot can have the same mark and fewer credentials.
        return f"{mark.decode()}-{self._redis.connections_made}"

    async def check_writable(self) -> None:
        # The key never exists, so this changes nothing. A full, read-only or unsaveable Redis still refuses it.
        await self._redis.call("SET", PREFIX + "probe", "", "XX")

    async def add_session(self, session: Session, idle_seconds: int, most: int) -> None:
        check_capabilities(session)
        await self._redis.run("sessions", "add", *encoding.from_session(session), idle_seconds, most, self._channel)

    async def session(self, session_id: str) -> Session | None:
        return encoding.to_session(session_id, await self._redis.call(b"HGETALL", f"{PREFIX}session:{session_id}"))

    async def touch_session(self, session_id: str, idle_seconds: int) -> None:
        self._redis.run_without_waiting("sessions", "touch", session_id, idle_seconds)

    async def bind_session(self, session_id: str, principal_id: str) -> bool:
        return bool(await self._redis.run("sessions", "bind", session_id, principal_id))

    async def set_log_level(self, session_id: str, level: str) -> None:
        await self._redis.run("sessions", "set", session_id, "log_level", level)

    async def set_subscription(self, session_id: str, uri: str, subscribed: bool) -> None:
        if not subscribed:
            await self._redis.run("sessions", "unsubscribe", session_id, uri)
            return
        limits = room.CALLER_BYTES, room.TOTAL_BYTES, room.KEPT_BACK_BYTES, room.SMALL_CALLER_BYTES
        while reason := await self._redis.run("sessions", "subscribe", session_id, uri, *limits):
            if not await self._redis.run("sessions", "reclaim"):
                raise RefusedError.because(reason.decode())

    async def end_session(self, session_id: str) -> None:
        await self._redis.run("sessions", "finish", session_id, self._channel)

    async def admit(self, windows: Sequence[Window]) -> float:
        keys_and_limits: list[Any] = [part for window in windows for part in window]
        microseconds: int = await self._redis.run("windows", *_WINDOW_RULES, *keys_and_limits)
        return microseconds / 1e6

    async def sealing_key(self) -> bytes:
        return await self._settle_sealing_key(self._last_sealing_key or records.new_sealing_key())

    async def _settle_sealing_key(self, offer: bytes) -> bytes:
        """The key in Redis always wins, so hosts agree. If Redis has none, it takes `offer`."""
        self._last_sealing_key = await self._redis.run("credentials", "sealing_key", offer) or b""
        return self._last_sealing_key

    async def publish(self, notice: Notice) -> int:
        return int(await self._redis.call("PUBLISH", self._channel, encode(notice)))

    async def listen(self, listener: Callable[[Notice], None]) -> None:
        await self._subscription.add(listener)

    async def contents(self) -> Contents:
        await self._revocations.catch_up()
        credentials = await self.credentials()
        secrets = await self._redis.run_each("credentials", (("secrets", each.id) for each in credentials))
        return Contents(
            credentials=credentials,
            secrets=[encoding.to_secret(row) for row in itertools.chain(*secrets)],
            revocations=self._revocations.in_force(),
            sessions=await self._saved_sessions(),
            records=await self._record_table.exported(),
            sealing_key=await self._settle_sealing_key(self._last_sealing_key) or None,
        )

    async def _saved_sessions(self) -> list[SavedSession]:
        listed: list[Any] = await self._redis.call("ZRANGE", PREFIX + "sessions", 0, -1, "WITHSCORES")
        found = await self._redis.run_each("sessions", (("read", key) for key in listed[::2]))
        return [
            SavedSession(session, float(expires))
            for key, expires, row in zip(listed[::2], listed[1::2], found, strict=True)
            if (session := encoding.to_session(key.decode(), row))
        ]

    async def merge(self, contents: Contents) -> None:
        # Revocations go first, so that a merge cut short has let in nothing that it would have revoked.
        await self._revocations.apply(contents.all_revocations())
        await self._revocations.catch_up()
        run_each = self._redis.run_each
        await run_each(
            "credentials", (("restore_credential", *encoding.from_credential(c)) for c in contents.credentials)
        )
        await run_each("credentials", (("add_secret", *encoding.from_secret(each)) for each in contents.secrets))
        await run_each(
            "sessions", (("restore", *encoding.from_session(s.session), s.expires) for s in contents.sessions)
        )
        await self._record_table.add_missing(contents.records)
        await self._settle_sealing_key(contents.sealing_key or b"")
