"""Sessions in memory, ordered so that the next to expire and the next to evict are at hand."""

import heapq
from collections import Counter, OrderedDict, defaultdict

from msgspec.structs import replace

from mcphost.store.errors import RefusedError
from mcphost.store.records import SavedSession, Session
from mcphost.store.subscription_room import lack_of_room, weight


class SessionTable:
    def __init__(self) -> None:
        self.entries: dict[str, SavedSession] = {}
        # Both put the longest idle first.
        self._ids_by_holder: defaultdict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
        self._holders_by_count: defaultdict[int, OrderedDict[str, None]] = defaultdict(OrderedDict)
        self._highest_count = 0
        self._due: list[tuple[float, str]] = []  # a heap of when to look at a session: never after it expires
        self._subscribed_bytes = 0
        self._subscribed_bytes_by_holder: Counter[str] = Counter()

    def live(self, session_id: str, now: float) -> SavedSession | None:
        entry = self.entries.get(session_id)
        return entry if entry and entry.expires > now else None

    def add(self, session: Session, expires: float) -> None:
        self.remove(session.id)
        self.entries[session.id] = SavedSession(session, expires)
        self._ids_by_holder[session.holder][session.id] = None
        self._recount(session.holder, +1)
        self._charge(session.holder, weight(session.subscriptions))
        self._schedule(session.id, expires)

    def touch(self, entry: SavedSession, expires: float) -> None:
        session = entry.session
        self.entries[session.id] = SavedSession(session, expires)
        ids = self._ids_by_holder[session.holder]
        ids.move_to_end(session.id)
        self._holders_by_count[len(ids)].move_to_end(session.holder)
        if expires < entry.expires:
            self._schedule(session.id, expires)

    def remove(self, session_id: str) -> None:
        if entry := self.entries.pop(session_id, None):
            del self._ids_by_holder[entry.session.holder][session_id]
            self._recount(entry.session.holder, -1)
            self._charge(entry.session.holder, -weight(entry.session.subscriptions))

    def set_subscription(self, entry: SavedSession, uri: str, subscribed: bool) -> None:
        """Raises RefusedError if there is no room for it."""
        session, size = entry.session, weight([uri])
        if subscribed == (uri in session.subscriptions):
            return
        held = self._subscribed_bytes_by_holder[session.holder]
        if subscribed and (reason := lack_of_room(held + size, self._subscribed_bytes + size)):
            raise RefusedError.because(reason)
        self._charge(session.holder, size if subscribed else -size)
        changed = replace(session, subscriptions=session.subscriptions ^ {uri})
        self.entries[session.id] = SavedSession(changed, entry.expires)

    def _charge(self, holder: str, size: int) -> None:
        self._subscribed_bytes += size
        self._subscribed_bytes_by_holder[holder] += size
        if not self._subscribed_bytes_by_holder[holder]:
            del self._subscribed_bytes_by_holder[holder]

    def next_to_evict(self) -> str:
        holder = next(iter(self._holders_by_count[self._highest_count]))
        return next(iter(self._ids_by_holder[holder]))

    def drop_expired(self, now: float) -> list[str]:
        dropped = []
        while self._due and self._due[0][0] <= now:
            _, session_id = heapq.heappop(self._due)
            if entry := self.live(session_id, now):
                heapq.heappush(self._due, (entry.expires, session_id))
            elif session_id in self.entries:
                self.remove(session_id)
                dropped.append(session_id)
        return dropped

    def _schedule(self, session_id: str, expires: float) -> None:
        heapq.heappush(self._due, (expires, session_id))
        if len(self._due) > 2 * len(self.entries) + 64:  # mostly ended sessions by now
            self._due = [(entry.expires, key) for key, entry in self.entries.items()]
            heapq.heapify(self._due)

    def _recount(self, holder: str, change: int) -> None:
        count = len(self._ids_by_holder[holder])
        if before := count - change:
            del self._holders_by_count[before][holder]
            if not self._holders_by_count[before]:
                del self._holders_by_count[before]
        if count:
            self._holders_by_count[count][holder] = None
        else:
            del self._ids_by_holder[holder]
        if count > self._highest_count or self._highest_count not in self._holders_by_count:
            self._highest_count = count
