"""A call's trip to its plugin and back, with the rounds of questions that it may take."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec

from mcphost.access.oauth.accounts.vault import AccountVault
from mcphost.access.sealing import seal, unseal
from mcphost.config.model import ServerConfig
from mcphost.hosting.errors import AccountRejected, NeverStarted, NoAnswer, PluginFailure
from mcphost.hosting.fleet import Fleet
from mcphost.hosting.links.parked_calls import is_parked
from mcphost.hosting.links.server_profile import ServerError
from mcphost.hosting.supervision.supervisor import Supervisor
from mcphost.protocol.channel import CallMeta
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.questions import missing_capabilities, translate_input_request
from mcphost.protocol.results import Result, ToolResult
from mcphost.protocol.revisions import SERVER_META, STATELESS_REVISION
from mcphost.serving.approvals.holds import Holds
from mcphost.serving.checks import CallChecks
from mcphost.serving.item_call import ItemCall
from mcphost.serving.personal_calls import PersonalCalls, hide_account
from mcphost.store import Store
from mcphost.store.records import WINDOW_SECONDS

MAX_ROUNDS = 100
MAX_RESENDS = 3  # of a call that has not started, from a failed process to another

Resumption = dict[str, Any]  # what a later round adds to a call's body: the answers, and the plugin's own state
_Step = Callable[[ItemCall, Resumption], Awaitable[None]]
_Sender = Callable[[ItemCall, Resumption], Awaitable[Any]]


class Relay:
    def __init__(
        self, store: Store, fleet: Fleet, checks: CallChecks, vault: AccountVault, server: ServerConfig, holds: Holds
    ) -> None:
        self._holds = holds
        self._personal = PersonalCalls(vault, server.input_seconds)
        self._store = store
        self._fleet = fleet
        self._checks = checks
        self._server = server

    def run(self, call: ItemCall, then: _Sender | None = None) -> Awaitable[Any]:
        """The complete result, or for a stateless client one that asks for input. Raises Refusal or PluginFailure.

        Each step that admits a call is named here alone, beside its condition. Most calls need none, and skip the
        coroutine that takes them. `then` takes the place of sending.
        """
        steps: tuple[_Step, ...] = ()
        if checking := self._checks.check_call(call, call.item):
            steps += (partial(_finish, checking),)
        if call.answers or call.sealed_state is not None:
            steps += (self._resume,)
        if call.item.calls_per_minute:
            steps += (self._count,)
        return _take_steps(steps, call, then or self._send) if steps or then else self._send(call, {})

    def needs_approval(self, call: ItemCall) -> bool:
        return self._holds.concerns(call)

    def admit(self, call: ItemCall) -> Awaitable[Resumption]:
        """The first half of `run`, for a call that may become a task. `carry` is the second."""
        return self.run(call, _resumption_itself)

    async def carry(self, call: ItemCall, resumption: Resumption) -> Result | msgspec.Raw:
        assert call.task
        try:
            await self._holds.wait_for_approval(call)  # First, so that a held task takes no other's turn.
            await call.task.wait_for_turn()
            return await self._send(call, resumption)
        except asyncio.CancelledError:
            await self._holds.withdraw_for_task(call)
            raise

    async def _send_as_caller(self, call: ItemCall, resumption: Resumption) -> Result | msgspec.Raw:
        asking = await self._personal.prepare(call, resumption)
        if not (asking or call.approval) and self._holds.concerns(call):
            await self._holds.wait_for_approval(call)
            asking = await self._personal.prepare(call, resumption)  # The account may have gone or expired meanwhile.
        if asking:
            return await self._hand_back(call, asking)
        try:
            result = await self._send(call, resumption)
        except Refusal as refusal:
            hide_account(call, refusal)
            raise
        hide_account(call, result)
        return result

    async def _send(
        self, call: ItemCall, resumption: Resumption, is_first_round: bool = True, resends: int = 0
    ) -> Result | msgspec.Raw:
        """The one way to a plugin, for every round and resend. The first round sees to all later ones."""
        item, caller = call.item, call.origin.principal.id
        if item.personal and call.origin.account is None:
            return await self._send_as_caller(call, resumption)
        supervisor = self._fleet.supervisors.get(item.plugin)
        if not (supervisor and supervisor.release.processes and self._fleet.catalog is call.catalog) or (
            (self._holds.rules or call.approval) and self._holds.concerns(call)
        ):
            supervisor, item = await self._get_ready(call), call.item
        progress_token = 0 if call.wants_progress else None  # the link replaces it with one of its own
        meta = CallMeta(STATELESS_REVISION, call.capabilities, call.origin, call.log_level, progress_token)
        coming, link = supervisor.call(caller, call.method, call.body | resumption, meta, item.timeout, call.observer)
        try:
            reply = await coming
        except asyncio.CancelledError:
            link.abandon(coming)
            raise
        except ServerError as error:
            raise (Refusal(Fault.DECLINED, error.message) if item.passes_errors else error) from None
        except NeverStarted:
            if resends == MAX_RESENDS:
                raise
            return await self._send(call, resumption, is_first_round, resends + 1)
        except AccountRejected as rejection:
            if asking := await self._personal.recover(call, rejection, is_fresh=is_first_round and not resumption):
                return await self._hand_back(call, asking)
            return await self._send(call, resumption, is_first_round, resends)
        read = self._checks.read_result(call, reply)
        result = read if isinstance(read, Result) else await read
        if is_first_round and isinstance(result, Result) and result.result_type == "input_required":
            with supervisor.questions.asking():
                return await self._carry_questions(call, result)
        return result

    async def _get_ready(self, call: ItemCall) -> Supervisor:
        """A reload may come during any wait, so this returns only after a pass that has found nothing to wait for."""
        while True:
            supervisor = await self._catch_up(call)
            if (step := self._holds.next_step(call)) is None:
                return supervisor
            await step

    async def _catch_up(self, call: ItemCall) -> Supervisor:
        """Wait until the plugin has a process, and check the call against any new version of its item."""
        while True:
            item, supervisor = call.item, self._fleet.supervisors.get(call.item.plugin)
            if supervisor is not None and not supervisor.release.processes:
                await supervisor.wait_for_process(call.origin.principal.id)
            call.catalog = self._fleet.catalog
            current = call.catalog.items[item.kind].get(item.key)
            if supervisor is None or current is None or current.plugin != item.plugin:
                raise Refusal(Fault.UNKNOWN_ITEM, f"No longer offered: {item.label}")
            if current.personal != item.personal:  # Its account, or its lack of one, was for the earlier settings.
                raise Refusal(Fault.OVERLOADED, "The plugin's settings have just changed", retry_after=1)
            if current is item or not (checking := self._checks.check_call(call, current)):
                return supervisor
            await checking

    async def _carry_questions(self, call: ItemCall, asking: Result) -> Result | msgspec.Raw:
        """A parked call whose caller cannot be asked goes on, since its server may do without. If not, that is why."""
        lack: Refusal | None = None
        try:
            for _ in range(MAX_ROUNDS - 1):
                resumption: Resumption = {"requestState": asking.request_state}
                if lack := _lacking_capabilities(call, asking):
                    if not is_parked(asking.request_state):
                        raise lack
                elif call.is_stateless:
                    if supervisor := self._fleet.supervisors.get(call.item.plugin):
                        supervisor.questions.asked(self._server.input_seconds)
                    return await self._hand_back(call, asking)
                elif asking.input_requests and call.ask:
                    resumption["inputResponses"] = await call.ask(asking.input_requests, self._server.input_seconds)
                else:
                    await asyncio.sleep(0.1)  # it only wants to be called again
                result = await self._send(call, resumption, is_first_round=False)
                if lack and isinstance(result, ToolResult) and result.is_error:
                    raise lack
                if isinstance(result, msgspec.Raw) or result.result_type != "input_required":
                    return result
                asking = result
            raise PluginFailure(f"it asked for input more than {MAX_ROUNDS} times")
        except BaseException as error:
            if supervisor := self._fleet.supervisors.get(call.item.plugin):
                supervisor.abandon_round(asking.request_state)
            if lack and isinstance(error, PluginFailure | Refusal) and not isinstance(error, NoAnswer):
                raise lack from None
            raise

    async def _resume(self, call: ItemCall, resumption: Resumption) -> None:
        if call.answers:
            resumption["inputResponses"] = call.answers
        if call.sealed_state is not None:
            state, age = unseal(await self._store.sealing_key(), call.sealed_state, await self._binding(call))
            call.continues_recent_call = age < WINDOW_SECONDS
            if supervisor := self._fleet.supervisors.get(call.item.plugin):
                supervisor.questions.answered()
            if state is not None:
                resumption["requestState"] = state

    async def _count(self, call: ItemCall, resumption: Resumption) -> None:
        """Answers to a recent call's questions are free once. Sent a second time, they count as a new call."""
        window, limit = f"tool {call.item.key} {call.origin.principal.id}", call.item.calls_per_minute
        assert limit
        once = f"{window} {str(call.sealed_state)[:32]}"
        if call.continues_recent_call and not await self._store.admit([(once, 1)]):
            return
        if wait := await self._store.admit([(window, limit)]):
            raise Refusal(Fault.TOOL_LIMITED, f"{call.item.key} allows {limit} calls a minute", retry_after=wait)

    async def _hand_back(self, call: ItemCall, result: Result) -> Result:
        """The questions and the sealed state, for a stateless client to come back with."""
        key = await self._store.sealing_key()
        asked = (result.input_requests or {}).items()
        sealed = seal(key, result.request_state, await self._binding(call), self._server.input_seconds)
        if call.approval and call.approval.is_used:
            await self._holds.allow_round(call.approval, sealed)
        call.exchange.has_asked = True
        return Result(
            result_type="input_required",
            input_requests={name: translate_input_request(each, STATELESS_REVISION) for name, each in asked} or None,
            request_state=sealed,
            meta=SERVER_META,
        )

    async def _binding(self, call: ItemCall) -> list[Any]:
        return [call.origin.principal.id, call.item.plugin, call.method, await self._checks.sorted_body(call)]


async def _take_steps(steps: tuple[_Step, ...], call: ItemCall, then: _Sender) -> Any:
    resumption: Resumption = {}
    for step in steps:
        await step(call, resumption)
    return await then(call, resumption)


async def _finish(checking: Awaitable[None], call: ItemCall, resumption: Resumption) -> None:
    await checking


async def _resumption_itself(call: ItemCall, resumption: Resumption) -> Resumption:
    return resumption


def _lacking_capabilities(call: ItemCall, result: Result) -> Refusal | None:
    can_be_asked = call.is_stateless or call.ask is not None
    if missing := missing_capabilities(result.input_requests or {}, call.capabilities if can_be_asked else {}):
        needs = " and ".join(f"{name} ({', '.join(parts)})" if parts else name for name, parts in missing.items())
        message = f"This needs a client that supports {needs}" + ("" if can_be_asked else ", and a response stream")
        return Refusal(Fault.MISSING_CAPABILITY, message, {"requiredCapabilities": missing})
    return None
