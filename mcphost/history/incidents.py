"""Incidents as the log wrote them, kept so that any host can find one by its id."""

import asyncio
import re
import time
from collections import Counter
from contextlib import suppress
from operator import attrgetter

import msgspec

from mcphost.history.clipping import clip
from mcphost.history.incident_quota import IncidentEntry, IncidentQuota
from mcphost.store import Store, StoreError
from mcphost.store.expiring import Record

KEPT_DAYS = 30
MOST_KEPT = 1000
MOST_UNSAVED = 200
_PAUSE_SECONDS = 1  # between two saves, so that a flood of failures is no flood of writes
_ID = re.compile(r"(incident\W{0,5})?(?<![0-9a-z])([0-9a-f]{16})(?![0-9a-z])")


class Incident(Record, frozen=True):
    """Its key is its id. A text that the log's line lacks is empty."""

    kind = "incident"

    time: float
    cause: str
    traceback: str
    hint: str
    plugin: str
    item: str
    caller: str
    request_id: str
    stage: str  # load or reload

    @property
    def entry(self) -> IncidentEntry:
        return IncidentEntry(self.time, self.key, self.plugin, clip(self.caller, 100))


class IncidentIndex(Record, frozen=True):
    """The one list of what is kept, by which all hosts keep to one bound."""

    kind = "incident_index"

    entries: list[IncidentEntry]  # the oldest first


class RecentIncidents(msgspec.Struct):
    incidents: list[Incident]  # the newest first
    next_before: float | None  # If there are older ones, the `before` that gives them.
    by_plugin: dict[str, int]  # of all that are kept; the host's own are under ""


def incident_id_in(text: str) -> str | None:
    """The id in a pasted message. One that is called an incident comes before any other, such as a request's."""
    found = _ID.findall(text.lower())
    return max(found, key=lambda each: bool(each[0]))[1] if found else None


class Incidents:
    def __init__(self, store: Store) -> None:
        self._records = store.records(Incident)
        self._index = store.records(IncidentIndex)
        self._unsaved: dict[str, Incident] = {}
        self._unsaved_quota = IncidentQuota(MOST_UNSAVED)
        self._pushed_out: set[str] = set()  # of the index, and not yet deleted
        self._has_unsaved = asyncio.Event()
        self._saving = asyncio.Lock()

    def keep(self, log_line: bytes) -> None:
        fields, now = msgspec.json.decode(log_line), time.time()

        def text(name: str, most_bytes: int = 300) -> str:
            return clip(str(fields.get(name) or ""), most_bytes)

        self._wait_in_line(
            Incident(
                key=fields["incident"],
                expires=now + KEPT_DAYS * 86400,
                time=now,
                cause=text("exception", 2000),
                traceback=text("traceback", 12_000),
                hint=text("hint", 1000),
                **{name: text(name) for name in ("plugin", "item", "caller", "request_id", "stage")},
            )
        )

    def _wait_in_line(self, incident: Incident) -> None:
        self._unsaved[incident.key] = incident
        self._unsaved_quota.add(incident.entry)
        for entry in self._unsaved_quota.remove_excess():
            del self._unsaved[entry.id]
        self._has_unsaved.set()

    async def keep_saved(self) -> None:
        while await self._has_unsaved.wait():
            await asyncio.shield(self.save())
            await asyncio.sleep(_PAUSE_SECONDS)

    async def save(self) -> None:
        """What the store does not take now waits for the next time."""
        async with self._saving:
            if batch := dict(self._unsaved):
                with suppress(StoreError):
                    await self._add_to_index([incident.entry for incident in batch.values()])
                    staying = {key: each for key, each in batch.items() if key not in self._pushed_out}
                    await self._records.write(dict.fromkeys(self._pushed_out))  # first, since this makes room
                    self._pushed_out.clear()
                    await self._records.write(staying)
                    self._unsaved = {key: each for key, each in self._unsaved.items() if key not in batch}
                    self._unsaved_quota = IncidentQuota(MOST_UNSAVED, (each.entry for each in self._unsaved.values()))
            if not self._unsaved:
                self._has_unsaved.clear()

    async def _add_to_index(self, added: list[IncidentEntry]) -> None:
        while True:
            old = await self._index.get("all")
            entries = sorted({*_unexpired(old), *added}, key=attrgetter("time"))
            excess = await asyncio.to_thread(_excess_of, entries)
            kept = [entry for entry in entries if entry.id not in excess]
            new = IncidentIndex(key="all", expires=time.time() + KEPT_DAYS * 86400, entries=kept)
            if await self._index.swap("all", old, new):
                self._pushed_out |= excess
                return

    async def find(self, incident_id: str) -> Incident | None:
        """One that the store has not taken yet is found only on its own host."""
        return self._unsaved.get(incident_id) or await self._records.get(incident_id)

    async def entries(self) -> list[IncidentEntry]:
        """The newest first."""
        unsaved = [each.entry for each in self._unsaved.values()]
        return sorted({*unsaved, *_unexpired(await self._index.get("all"))}, key=attrgetter("time"), reverse=True)

    async def recent(self, most: int, plugin: str | None = None, before: float | None = None) -> RecentIncidents:
        entries = await self.entries()
        wanted = [each for each in entries if plugin in (None, each.plugin) and (before is None or each.time < before)]
        found = await asyncio.gather(*(self.find(each.id) for each in wanted[:most]))
        by_plugin = dict(Counter(each.plugin for each in entries).most_common())
        next_before = wanted[most - 1].time if len(wanted) > most else None
        return RecentIncidents([each for each in found if each], next_before, by_plugin)


def _unexpired(index: IncidentIndex | None) -> list[IncidentEntry]:
    oldest = time.time() - KEPT_DAYS * 86400
    return [entry for entry in index.entries if entry.time > oldest] if index else []


def _excess_of(entries: list[IncidentEntry]) -> set[str]:
    return {entry.id for entry in IncidentQuota(MOST_KEPT, entries).remove_excess()}
