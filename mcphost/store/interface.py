"""The one interface to stored and shared state."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self

from msgspec import json

from mcphost.store.errors import NoRoomError, RefusedError
from mcphost.store.expiring import Holder, R, Record, Records, RecordTable
from mcphost.store.notices import Notice
from mcphost.store.records import (
    Contents,
    Credential,
    CredentialKind,
    CredentialPage,
    CredentialQuery,
    Revocation,
    Secret,
    Session,
    Window,
)

SEARCH_STEP = 5000  # credentials; Redis keeps their labels in blocks of this many, so it is part of its format
_MARK_SECONDS = 600  # well over any difference between the hosts' clocks and the store's


def check_capabilities(session: Session) -> None:
    """Refuse capabilities so large that a client could fill memory, or so deep that they could not be read back."""
    try:
        text = json.encode(session.capabilities)
    except (UnicodeError, RecursionError):
        raise RefusedError.because("capabilities") from None
    if len(text) > 2**14 or text.count(b"{") + text.count(b"[") > 256:
        raise RefusedError.because("capabilities")


def _subject(record: Record) -> str:
    return f"{record.kind}:{record.key}"


class Store(ABC):
    """Any method may raise StoreError. None blocks the event loop."""

    warnings: Sequence[str] = ()  # what the operator should hear at start
    _record_table: RecordTable

    @abstractmethod
    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    # Credentials. A write that has returned is durable. Those that add may raise RefusedError.

    @abstractmethod
    async def add_credential(self, credential: Credential, secret: Secret) -> None: ...

    @abstractmethod
    async def credentials(self, kind: CredentialKind | None = None) -> list[Credential]:
        """Oldest first, revoked ones included."""

    async def find_credentials(self, query: CredentialQuery, limit: int, before: int | None = None) -> CredentialPage:
        """One page, revoked ones included. The search goes in short steps, so that no lookup of a token waits long."""
        found: list[tuple[int, Credential]] = []
        if not query.text.isprintable():  # No name is like that.
            return CredentialPage([], None)
        end = await self._end_of_credentials()
        end = end if before is None else min(before, end)
        while end > 0 and len(found) <= limit:
            start = (end - 1) // SEARCH_STEP * SEARCH_STEP
            found += await self._credentials_between(start, end, query, limit + 1 - len(found))
            end = start
        return CredentialPage([each for _, each in found[:limit]], found[limit - 1][0] if len(found) > limit else None)

    @abstractmethod
    async def _end_of_credentials(self) -> int:
        """Each credential has a position, in the order of storing. This is one past the last."""

    @abstractmethod
    async def _credentials_between(
        self, start: int, end: int, query: CredentialQuery, limit: int
    ) -> list[tuple[int, Credential]]:
        """The last matches in one step of a search, which excludes `end`, each after its position."""

    @abstractmethod
    async def credential(self, credential_id: str) -> Credential | None: ...

    @abstractmethod
    async def has_credentials(self) -> bool:
        """Whether any credential is neither revoked nor expired."""

    @abstractmethod
    async def revoke_credential(self, credential_id: str) -> None:
        """Mark it revoked for good, which ends all its secrets."""

    @abstractmethod
    async def rotate_secret(self, secret: Secret, others_expire: float) -> None:
        """Add `secret`; its credential's other secrets of that kind expire at `others_expire` at the latest."""

    @abstractmethod
    async def add_access_token(self, secret: Secret, keep: int) -> None:
        """Add `secret`, and remove its client's oldest access tokens beyond `keep`."""

    @abstractmethod
    async def remove_secret(self, digest: str) -> None: ...

    @abstractmethod
    async def find_secret(self, digest: str) -> tuple[Secret, Credential] | None:
        """None if it is unknown, or if it or its credential has expired or is revoked."""

    @abstractmethod
    async def revocation_mark(self) -> str:
        """Changes whenever any process removes or shortens a secret, so that cached ones can be dropped.

        A serving host asks several times a second; an answer also shows that the store is up.
        """

    async def check_writable(self) -> None:  # noqa: B027 (most stores have nothing to check)
        """Raises StoreError if the store answers, but refuses the writes that every request needs."""

    # Sessions, for a serving host.

    @abstractmethod
    async def add_session(self, session: Session, idle_seconds: int, most: int) -> None:
        """If there are already `most`, first end the longest-idle session of the holder who has the most.

        Raises RefusedError for outsize capabilities.
        """

    @abstractmethod
    async def session(self, session_id: str) -> Session | None:
        """None if it is unknown or has expired. Looking does not count as use. Callers never change the result."""

    @abstractmethod
    async def touch_session(self, session_id: str, idle_seconds: int) -> None:
        """It now expires `idle_seconds` from now."""

    @abstractmethod
    async def bind_session(self, session_id: str, principal_id: str) -> bool:
        """Give an unbound session its principal and holder. Whether the session now belongs to `principal_id`."""

    @abstractmethod
    async def set_log_level(self, session_id: str, level: str) -> None: ...

    @abstractmethod
    async def set_subscription(self, session_id: str, uri: str, subscribed: bool) -> None:
        """Raises RefusedError if there is no room for one more: see subscription_room.py."""

    @abstractmethod
    async def end_session(self, session_id: str) -> None:
        """Remove it, and publish SessionEnded."""

    # Expiring records.

    def records(self, kind: type[R]) -> Records[R]:
        return Records(self._record_table, kind)

    async def revoke_record(self, record: Record) -> None:
        """End a record that gives access, and change the revocation mark.

        Its readers must ask `is_revoked`: the record stays on a full disk, and comes back if Redis loses writes.
        It is deleted last, so after a failure it has either ended everywhere or is still there to be revoked again.
        """
        await self._revoke(Revocation(kind="secret", subject=_subject(record), at=0, forget=record.expires))
        with suppress(NoRoomError):
            await self.records(type(record)).delete(record.key)

    async def change_revocation_mark(self) -> None:
        """Make every host look its callers up again. It revokes a secret that nobody has."""
        subject = "nobody:" + secrets.token_hex(16)
        await self._revoke(Revocation(kind="secret", subject=subject, at=0, forget=time.time() + _MARK_SECONDS))

    async def is_revoked(self, record: Record) -> bool:
        return await self._has_ended(_subject(record))

    @abstractmethod
    async def _revoke(self, revocation: Revocation) -> None: ...

    @abstractmethod
    async def _has_ended(self, subject: str) -> bool:
        """Whether there is a revocation of a secret with this subject."""

    async def holders(self) -> dict[str, str]:
        """Which plugin holds each item's name."""
        return {each.key: each.owner for each in await self.records(Holder).list()}

    async def record_holders(self, holders: Mapping[str, str | None]) -> None:
        """Set these entries; None removes one."""
        await self.records(Holder).write(
            {item: None if plugin is None else Holder(key=item, owner=plugin) for item, plugin in holders.items()}
        )

    # What hosts agree on.

    @abstractmethod
    async def admit(self, windows: Sequence[Window]) -> float:
        """Count one request in all `windows` and return 0, or count it in none and return the seconds to wait."""

    @abstractmethod
    async def sealing_key(self) -> bytes:
        """32 random bytes, made on first use."""

    @abstractmethod
    async def publish(self, notice: Notice) -> int:
        """Deliver `notice` once to the listeners of every serving host, this one included. Returns how many hosts."""

    @abstractmethod
    async def listen(self, listener: Callable[[Notice], None]) -> None:
        """From now until `close`, call `listener` on the event loop with each notice."""

    # Backup, and moving between stores.

    @abstractmethod
    async def contents(self) -> Contents:
        """Every credential, and whatever else is exported and has not expired."""

    @abstractmethod
    async def merge(self, contents: Contents) -> None:
        """Add what the store lacks. What it has stays, except that a revocation on either side wins."""
