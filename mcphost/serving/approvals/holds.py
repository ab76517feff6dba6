"""A held call's way from its request, through the wait, to the one use of its approval."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import msgspec

from mcphost.access.policy import require_use
from mcphost.audit import AuditTrail
from mcphost.background import TaskSet
from mcphost.config import Config
from mcphost.logs import Log
from mcphost.protocol.errors import Fault, Refusal, unauthorized, unavailable
from mcphost.serving.approvals import rounds
from mcphost.serving.approvals.ledger import Ledger
from mcphost.serving.approvals.records import ApprovalRequest, Standing
from mcphost.serving.approvals.rules import ApprovalRule, approval_rules, binding_of, matching, request_for, terms_of
from mcphost.serving.approvals.webhooks import Webhooks
from mcphost.serving.call_audit import actor_in
from mcphost.serving.exchange import Exchange
from mcphost.serving.item_call import CallApproval, ItemCall, site_url_of
from mcphost.store import Store, StoreError, open_store
from mcphost.store.records import deadline

_PAGE_PATH = "/console/approvals"
_POLL_SECONDS = 0.25  # A command decides in a process of its own, from which SQLite brings no notice.
_POLLS_PER_SECOND = 200  # for all callers together
_SWEEP_SECONDS = 30
_CHANGED = "The tool or its approval rules have changed"


class Holds:
    """It outlasts reloads, so a call that is under way meets the latest rules."""

    def __init__(self, readmit: Callable[[Exchange], Awaitable[None]]) -> None:
        self._readmit = readmit
        self.rules: list[ApprovalRule] = []
        self._opening = asyncio.Lock()
        self._resources = AsyncExitStack()
        self._readings: dict[str, asyncio.Task[dict[str, Standing] | None]] = {}  # by caller
        self._tasks = TaskSet()
        self._is_draining = False

    def configure(self, config: Config) -> None:
        self.rules, self._config = approval_rules(config), config

    @asynccontextmanager
    async def kept(self, store: Store | None, trail: AuditTrail, log: Log) -> AsyncIterator[None]:
        """A private host gives no `store`: no approver sees its temporary one, so the real one is opened at need."""
        self._trail, self._webhooks = trail, Webhooks(log)
        self._ledger = Ledger(store, trail) if store else None
        self._tasks.start(self._sweep())
        async with self._resources:
            try:
                yield
            finally:
                self._tasks.cancel()
                await self._tasks.wait()
                await self._webhooks.posts.wait()

    def end_waits(self) -> None:
        """Their requests stay, for a repeated call to take up."""
        self._is_draining = True

    def concerns(self, call: ItemCall) -> bool:
        return call.approval is not None or bool(matching(self.rules, call))

    def next_step(self, call: ItemCall) -> Awaitable[None] | None:
        """None if the call may go to its plugin now. Else await this and ask again. Raises Refusal or StoreError."""
        if call.approval and not call.approval.is_used:
            return self._use(call, call.approval)
        if not (rules := matching(self.rules, call)):
            return None
        if call.approval is None:
            return self.wait_for_approval(call)
        if call.approval.binding != binding_of(call, rules):
            raise _stopped(_CHANGED)
        return None

    async def wait_for_approval(self, call: ItemCall) -> None:
        """If a rule concerns the call, give it its `approval`, as yet unused. Raises Refusal or StoreError."""
        rules, config = matching(self.rules, call), self._config
        if not rules:
            return
        request, ledger = request_for(call, rules), await self._open_ledger()
        if call.sealed_state and (earlier := await rounds.approval_of_round(ledger.store, call.sealed_state)):
            call.approval, call.exchange.approval_id = earlier, earlier.id
            return
        standing = await ledger.ask(request, actor_in(call.exchange))
        call.exchange.approval_id = standing.id
        if standing.id == request.key:
            self._webhooks.announce(request, rules, self._page_for(call, request), config)
        patience = min(rule.config.wait_seconds for rule in rules)
        outcome = await self._wait_for_decision(call, standing, call.exchange.started + patience)
        if outcome is None or outcome.state != "approved":
            raise await self._refusal_after(call, standing.id, outcome)
        call.approval = CallApproval(standing.id, request.binding)

    async def _wait_for_decision(self, call: ItemCall, standing: Standing, until: float) -> Standing | None:
        """None if the store has forgotten the request."""
        caller, request_id = call.origin.principal.id, standing.id
        if standing.state == "waiting":
            _report(call, f"Waiting for approval {request_id}")
        while standing.state == "waiting":
            if terms_of(matching(self.rules, call)) != standing.rules:
                await self._withdraw(call, request_id, _CHANGED)
                raise _stopped(f"This call has not run. {_CHANGED}")
            if call.task is None and (self._is_draining or time.perf_counter() >= until):
                text = f"This call needs approval, and has not run. Request {request_id} is waiting for an approver"
                advice = "Repeat the call later with exactly the same arguments, and it will take up the decision"
                raise Refusal(Fault.AWAITING_APPROVAL, f"{text}. {advice}", {"approval": request_id})
            if caller not in self._readings:
                self._readings[caller] = self._tasks.start(self._read_soon(caller))
            reading = self._readings[caller]
            await asyncio.wait([reading], timeout=None if call.task else until - time.perf_counter())
            if not reading.done():
                continue
            if (standings := reading.result()) is None:
                if call.task is None or standing.expires <= time.time():
                    raise unavailable()
            elif request_id in standings:
                standing = standings[request_id]
            else:
                return None
        return standing

    async def _read_soon(self, caller: str) -> dict[str, Standing] | None:
        """One reading serves all of a caller's waiting calls. None if the store does not answer."""
        try:
            await asyncio.sleep(max(_POLL_SECONDS, len(self._readings) / _POLLS_PER_SECOND))
        finally:
            del self._readings[caller]  # A call that comes from now on may be too new for this reading.
        with suppress(StoreError):
            return await (await self._open_ledger()).standings_of(caller)
        return None

    async def _refusal_after(self, call: ItemCall, request_id: str, standing: Standing | None) -> Refusal:
        if standing is None or standing.state == "expired":
            text = "Its request for approval has expired. Repeat the call to ask again"
        elif standing.state == "denied":
            await (await self._open_ledger()).take_denial(call.origin.principal.id, request_id)
            text = "An approver denied it" + (f": {standing.reason}" if standing.reason else "")
        elif standing.state == "used":
            text = "Its approval was used by an identical call, which may have run"
        else:
            text = "Its request for approval was withdrawn. Repeat the call to ask again"
        return Refusal(Fault.NOT_APPROVED, f"This call has not run. {text}", {"approval": request_id})

    async def _use(self, call: ItemCall, approval: CallApproval) -> None:
        ledger, caller = await self._open_ledger(), call.origin.principal.id
        await self._check_caller(call, ledger.store)
        if approval.binding != binding_of(call, matching(self.rules, call)):
            await self._withdraw(call, approval.id, _CHANGED)
            raise _stopped(_CHANGED if approval.round_key else f"This call has not run. {_CHANGED}")
        if approval.round_key:
            approval.arguments = await rounds.take_round(ledger.store, approval.round_key)
        elif request := await ledger.use(caller, approval.id, actor_in(call.exchange)):
            approval.arguments = request.arguments
        else:
            raise await self._refusal_after(call, approval.id, (await ledger.standings_of(caller)).get(approval.id))
        # A repeated call may have its keys in another order, which can matter to a plugin.
        call.body["arguments"], approval.is_used = msgspec.Raw(approval.arguments), True

    async def _check_caller(self, call: ItemCall, store: Store) -> None:
        """It may have waited for an hour. Its access token may have expired, but not the credential behind that."""
        await self._readmit(exchange := call.exchange)
        call.rights, call.origin.principal = exchange.rights, exchange.caller
        require_use(call.rights, call.item.facts)
        if exchange.identity and (credential_id := exchange.identity.credential_id):
            credential = await store.credential(credential_id)
            if credential and deadline(credential.expires) <= time.time():
                raise unauthorized()

    async def withdraw_for_task(self, call: ItemCall) -> None:
        """Only a task does this as it is stopped. Any other client may only have timed out, and will be back."""
        if (request_id := call.exchange.approval_id) and not (call.approval and call.approval.is_used):
            with suppress(StoreError):
                await self._withdraw(call, request_id, "Its task has ended")

    async def _withdraw(self, call: ItemCall, request_id: str, reason: str) -> None:
        ledger = await self._open_ledger()
        await ledger.withdraw(call.origin.principal.id, request_id, actor_in(call.exchange), reason)

    async def allow_round(self, approval: CallApproval, sealed_state: str) -> None:
        """An approved call has questions for a stateless client, which will come back with `sealed_state`."""
        store = (await self._open_ledger()).store
        await rounds.allow_round(store, approval, sealed_state, self._config.server.input_seconds)

    async def _sweep(self) -> None:
        """So that the trail shows the end of a request to which nobody comes back."""
        while True:
            if self.rules and self._ledger:
                with suppress(StoreError):
                    await self._ledger.expire_overdue()
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _open_ledger(self) -> Ledger:
        async with self._opening:
            if self._ledger is None:
                store = await open_store(self._config, serving=False)
                self._ledger = Ledger(await self._resources.enter_async_context(store), self._trail)
            return self._ledger

    def _page_for(self, call: ItemCall, request: ApprovalRequest) -> str | None:
        site = site_url_of(call.exchange, self._config.server.endpoint) or self._config.server.public_url
        return f"{site}{_PAGE_PATH}/{request.key}" if site and self._config.console.enabled else None


def _report(call: ItemCall, message: str) -> None:
    if call.task:
        call.task.report(message)
    elif call.observer:  # Progress must increase, and the plugin's own may start at 0.
        call.observer("notifications/progress", {"progress": -1, "message": message})


def _stopped(cause: str) -> Refusal:
    return Refusal(Fault.NOT_APPROVED, f"{cause}. Make a new call to ask again")
