"""Giving a call its caller's own account, or giving the caller the link at which to connect one."""

import asyncio
import time
from typing import Any

from mcphost.access.oauth.accounts.services import AccountService, ServiceFailure
from mcphost.access.oauth.accounts.vault import AccountVault
from mcphost.hosting.errors import AccountRejected, PluginFailure
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.questions import missing_capabilities
from mcphost.protocol.results import InputRequest, Result, ToolResult
from mcphost.protocol.revisions import PRIVATE_PREFIX
from mcphost.serving.error_results import without_secrets
from mcphost.serving.item_call import ItemCall

ACCOUNTS_PATH = "/accounts"
PERSON_PREFIX = "person:"
WAIT_SECONDS = 50  # for somebody who has agreed to open the link; many clients give up on a request at 60
_POLL_SECONDS = 0.25
_STATE_PREFIX = f"{PRIVATE_PREFIX}account/"  # It is followed by the id of the account that was refused, if any.
_QUESTION = "account"


class PersonalCalls:
    """Its methods return None once the call has its account, or else the question for a stateless client.

    They may raise Refusal, PluginFailure or StoreError.
    """

    def __init__(self, vault: AccountVault, input_seconds: float) -> None:
        self._vault = vault
        self._input_seconds = input_seconds

    async def prepare(self, call: ItemCall, resumption: dict[str, Any]) -> Result | None:
        if not call.origin.principal.id.startswith(PERSON_PREFIX):
            text = f"{call.item.plugin} acts as each person's own account, so it serves only people who have signed in"
            raise Refusal(Fault.DECLINED, f"{text}. This caller is not such a person")
        if (state := resumption.get("requestState", "")).startswith(_STATE_PREFIX):
            answers = resumption.get("inputResponses", {})
            resumption.clear()  # The plugin has asked nothing.
            await self._await_connection(call, answers, state.removeprefix(_STATE_PREFIX))
            return None
        return None if await self._attach(call) else await self._ask(call, "", is_fresh=not resumption)

    async def recover(self, call: ItemCall, rejection: AccountRejected, *, is_fresh: bool) -> Result | None:
        """The service has refused the account. This returns only if the call is sure not to have started."""
        if (refused := call.origin.account) is None:
            raise rejection
        is_first, call.was_rejected = not call.was_rejected, True
        if not (is_first and await self._attach(call, refused.token)):
            await self._vault.note_refusal(call.origin.principal.id, call.item.plugin, refused.id)
            return await self._ask(call, refused.id, is_fresh=is_fresh and is_first and rejection.is_unstarted)
        if not rejection.is_unstarted:
            text = f"Your access to {call.item.plugin} expired during the call, and has been renewed"
            raise Refusal(Fault.DECLINED, f"{text}. Some of the call may have run; check before you make it again")
        return None

    def _service(self, call: ItemCall) -> AccountService:
        assert call.item.personal
        try:
            return self._vault.service(call.item.plugin, call.item.personal)
        except ServiceFailure as failure:
            raise PluginFailure(str(failure)) from None

    async def _attach(self, call: ItemCall, refused: str | None = None) -> bool:
        try:
            account = await self._vault.account_for(call.origin.principal.id, self._service(call), refused)
        except ServiceFailure as failure:
            raise PluginFailure(f"the caller's account could not be refreshed: {failure}") from None
        call.origin.account = account
        if account and call.redactor:
            call.redactor.add(account.token)
        return account is not None

    async def _ask(self, call: ItemCall, refused_id: str, *, is_fresh: bool) -> Result | None:
        """A client makes a call again by itself after a question, so only one that has done nothing yet may ask."""
        need = {"mode": "url", "url": _link(call), "message": f"{_need(call, refused_id)}."}
        questions = {_QUESTION: InputRequest("elicitation/create", need)}
        if is_fresh and call.method != "completion/complete" and not missing_capabilities(questions, call.capabilities):
            if call.is_stateless:
                state = _STATE_PREFIX + refused_id
                return Result(result_type="input_required", input_requests=questions, request_state=state)
            if call.ask:
                await self._await_connection(call, await call.ask(questions, self._input_seconds), refused_id)
                return None
        raise _not_connected(call, refused_id)

    async def _await_connection(self, call: ItemCall, answers: dict[str, Any], refused_id: str) -> None:
        """A client accepts when it opens the link. The person may then connect through any host."""
        is_accepted = answers.get(_QUESTION, {}).get("action") == "accept"
        deadline = time.monotonic() + min(WAIT_SECONDS, self._input_seconds)
        while is_accepted and time.monotonic() < deadline:
            if await self._attach(call) and call.origin.account and call.origin.account.id != refused_id:
                return
            await asyncio.sleep(_POLL_SECONDS)
        raise _not_connected(call, refused_id)


def hide_account(call: ItemCall, outcome: object) -> None:
    """Take the call's tokens out of an error, in place, so that no model reads them."""
    is_error = isinstance(outcome, Refusal) or (isinstance(outcome, ToolResult) and outcome.is_error)
    if not (is_error and (redactor := call.redactor)):
        return
    if isinstance(outcome, Refusal):
        outcome.message, outcome.data = redactor.hide(outcome.message), redactor.hide(outcome.data)
    else:
        without_secrets(outcome, redactor.hide)


def _link(call: ItemCall) -> str:
    """It holds no secret: the page asks the provider who has opened it."""
    person = call.origin.principal.id.removeprefix(PERSON_PREFIX)
    return f"{call.site_url}{ACCOUNTS_PATH}/{call.item.plugin}?for={person}"


def _need(call: ItemCall, refused_id: str) -> str:
    plugin = call.item.plugin
    return f"{plugin} has refused your account. Connect it again" if refused_id else f"Connect your {plugin} account"


def _not_connected(call: ItemCall, refused_id: str) -> Refusal:
    advice = "Give the user this link to open in a browser, and try again once they have connected"
    return Refusal(Fault.DECLINED, f"{_need(call, refused_id)}. {advice}: {(link := _link(call))}", {"url": link})
