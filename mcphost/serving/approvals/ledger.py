"""Every change to a request for approval. Each is one compare-and-swap, and only its winner records it in the trail."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import replace

from mcphost.audit import HOST, Actor, AuditTrail
from mcphost.protocol.errors import Fault, Refusal
from mcphost.serving.approvals.callers import has_access
from mcphost.serving.approvals.records import ApprovalRequest, CallerStandings, Standing, State, Verdict
from mcphost.store import Store, StoreError

MAX_OPEN = 50  # requests of one caller; as many ended ones are remembered
MAX_ARGUMENT_BYTES = 256 * 2**10  # of one request
MAX_OPEN_BYTES = 2**20  # of one caller's requests
_ENDED_SECONDS = 60  # for the other calls that wait on a request to learn how it ended
_OVERDUE_SECONDS = 7 * 86400  # for a host to come and record an expiry
_VERDICT_SECONDS = 86400  # for an approver who follows a webhook's link late


class Ledger:
    """Its methods may raise StoreError."""

    def __init__(self, store: Store, trail: AuditTrail) -> None:
        self.store = store
        self._trail = trail
        self._requests = store.records(ApprovalRequest)
        self._standings = store.records(CallerStandings)
        self._verdicts = store.records(Verdict)

    async def standings_of(self, caller: str) -> dict[str, Standing]:
        """By id. Those whose time is up are expired first."""
        return (await self._load(caller))[1]

    async def waiting(self) -> list[Standing]:
        """Those of all callers who still have access, oldest first."""
        now, found = time.time(), []
        for record in await self._standings.list():
            theirs = [each for each in record.standings if each.state == "waiting" and each.expires > now]
            if theirs and await has_access(self.store, record.key):
                found += theirs
        return sorted(found, key=_age)

    async def verdicts_on(self, request_id: str) -> list[Verdict]:
        """Oldest first. Hosts' clocks may differ, but the approval that sufficed, and then a denial, come last."""
        verdicts = await self._verdicts.list(request_id)
        return sorted(verdicts, key=lambda each: (each.verb == "denied", not each.is_partial, each.made))

    async def expire_overdue(self) -> None:
        now = time.time()
        for record in await self._standings.list():
            if any(each.is_open and each.expires <= now for each in record.standings):
                await self._load(record.key)

    async def request(self, request_id: str) -> ApprovalRequest | None:
        return await self._requests.get(request_id)

    async def ask(self, request: ApprovalRequest, who: Actor) -> Standing:
        """Add `request`, unless the same call has asked before. Raises Refusal if its caller has no room."""
        new, is_stored = Standing.of(request), False
        while True:
            record, standings = await self._load(request.owner)
            earlier = next((each for each in standings.values() if each.binding == request.binding), None)
            if earlier or not _has_room(standings.values(), new.size):
                break
            if not is_stored:  # It goes first, so that whatever is listed can be shown.
                await self._requests.put(request)
                is_stored = True
            if await self._save(request.owner, record, [*standings.values(), new]):
                self._record("requested", who, new, {"rules": [rule.name for rule in new.rules]})
                return new
        if is_stored:
            await self._requests.delete(request.key)
        if earlier is None:
            limits = f"{MAX_OPEN} calls, or {MAX_OPEN_BYTES // 2**20} MiB of arguments"
            text = f"This call needs approval, and has not run. Too many of yours are waiting: the limit is {limits}"
            raise Refusal(Fault.TOOL_LIMITED, text, retry_after=60)
        return earlier

    async def approve(self, request: ApprovalRequest, rules: list[str], who: Actor, reason: str) -> Standing | None:
        """Satisfy these of its rules. None if it no longer waits."""

        def approved(standing: Standing) -> Standing:
            satisfied = tuple(sorted({*standing.satisfied, *rules}))
            if any(rule.name not in satisfied for rule in standing.rules):
                return replace(standing, satisfied=satisfied)
            expires = time.time() + request.expiry_seconds
            return replace(standing, satisfied=satisfied, state="approved", expires=expires)

        if standing := await self._move(request.owner, request.key, ("waiting",), approved):
            self._record("approved", who, standing, {"caller": request.owner, "rules": rules, "reason": reason})
            await self._keep_verdict("approved", who, standing)
        return standing

    async def deny(self, request: ApprovalRequest, who: Actor, reason: str) -> Standing | None:
        """This also takes back an approval that has not been used. None if the request has ended."""

        def denied(standing: Standing) -> Standing:
            return replace(standing, state="denied", reason=reason, expires=time.time() + request.expiry_seconds)

        if standing := await self._move(request.owner, request.key, ("waiting", "approved"), denied):
            self._record("denied", who, standing, {"caller": request.owner, "reason": reason})
            await self._keep_verdict("denied", who, standing)
            await self._requests.delete(request.key)
        return standing

    async def take_denial(self, caller: str, request_id: str) -> None:
        await self._move(caller, request_id, ("denied",), lambda each: _ended(each, "denied"))

    async def withdraw(self, caller: str, request_id: str, who: Actor, reason: str) -> None:
        if ended := await self._move(caller, request_id, ("waiting", "approved"), lambda it: _ended(it, "withdrawn")):
            self._record("withdrawn", who, ended, {"reason": reason})
            await self._requests.delete(request_id)

    async def use(self, caller: str, request_id: str, who: Actor) -> ApprovalRequest | None:
        """Of all who try, only one gets the request.

        It is revoked as well, since revocations outlive a Redis that loses its latest writes.
        """
        request = await self.request(request_id)
        is_good = request is not None and not await self.store.is_revoked(request)
        used = await self._move(caller, request_id, ("approved",), lambda each: _ended(each, "used"))
        if not (used and request and is_good):
            return None
        self._record("used", who, used)
        await self.store.revoke_record(request)
        return request

    async def _move(
        self, caller: str, request_id: str, origins: tuple[State, ...], change: Callable[[Standing], Standing]
    ) -> Standing | None:
        """What the request's standing has become, or None if it is in none of the states `origins`."""
        while True:
            record, standings = await self._load(caller)
            if request_id not in standings or standings[request_id].state not in origins:
                return None
            standings[request_id] = change(standings[request_id])
            if await self._save(caller, record, list(standings.values())):
                return standings[request_id]

    async def _load(self, caller: str) -> tuple[CallerStandings | None, dict[str, Standing]]:
        while record := await self._standings.get(caller):
            now = time.time()
            present = {each.id: each for each in record.standings if each.expires > now}
            if not (overdue := [each for each in record.standings if each.is_open and each.id not in present]):
                return record, present
            if await self._save(caller, record, [*present.values(), *(_ended(each, "expired") for each in overdue)]):
                for each in overdue:
                    self._record("expired", HOST, each, {"caller": caller, "was": each.state})
                await self._requests.write({each.id: None for each in overdue})
        return None, {}

    async def _save(self, caller: str, old: CallerStandings | None, standings: list[Standing]) -> bool:
        ended = sorted((each for each in standings if not each.is_open), key=lambda each: each.expires)
        forgotten = {each.id for each in ended[:-MAX_OPEN]}
        kept = tuple(each for each in standings if each.id not in forgotten)
        expires = max(each.expires + (_OVERDUE_SECONDS if each.is_open else 0) for each in kept)
        return await self._standings.swap(caller, old, CallerStandings(key=caller, expires=expires, standings=kept))

    async def _keep_verdict(self, verb: Literal["approved", "denied"], who: Actor, standing: Standing) -> None:
        now = time.time()
        verdict = Verdict(
            key=secrets.token_hex(8),
            owner=standing.id,
            expires=max(standing.expires, now + _VERDICT_SECONDS),
            verb=verb,
            approver=who.name,
            made=now,
            rules=standing.rules,
            is_partial=standing.state == "waiting",
        )
        with suppress(StoreError):  # The decision stands, so its approver must not be told that it has failed.
            await self._verdicts.put(verdict)

    def _record(self, verb: str, who: Actor, standing: Standing, details: Mapping[str, Any] | None = None) -> None:
        told = {name: value for name, value in (details or {}).items() if value}
        outcome = verb if verb in ("denied", "expired") else "ok"
        self._trail.record(
            f"approval.{verb}", who, standing.tool, outcome, told, plugin=standing.plugin, approval_id=standing.id
        )


def _age(standing: Standing) -> float:
    return standing.created


def _has_room(standings: Iterable[Standing], size: int) -> bool:
    sizes = [each.size for each in standings if each.is_open]
    return len(sizes) < MAX_OPEN and sum(sizes) + size <= MAX_OPEN_BYTES


def _ended(standing: Standing, state: State) -> Standing:
    return replace(standing, state=state, binding="", expires=time.time() + _ENDED_SECONDS)
