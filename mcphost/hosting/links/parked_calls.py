"""Calls whose session-era server has asked a question midway, and waits for the answer.

The relay knows one way to ask: an `input_required` result, and then the same call again with the answers. So the
server's request becomes such a result, and its call stays in flight. The second call is never sent to the server: it
answers the request, and waits for the first.
"""

import asyncio
import secrets
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from mcphost.budget import Budget
from mcphost.headroom import has_headroom
from mcphost.hosting.links.line_rescue import UNKNOWN_METHOD
from mcphost.hosting.links.link import Observer, PluginLink
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.revisions import PRIVATE_PREFIX
from mcphost.protocol.translate import without_private_meta

QUESTION_METHODS = ("elicitation/create", "sampling/createMessage", "roots/list")
MAX_PARKED = 100  # for one plugin; as many again are kept for callers that have few
MAX_QUESTIONS = 32  # that one call has open at once
MAX_QUESTION_BYTES = 8 * 2**20  # of all the open questions of one plugin
_STATE_PREFIX = f"{PRIVATE_PREFIX}parked/"
_ANSWER_NAME = "answer"


class ServerQuestion(msgspec.Struct):
    id: int | str
    method: str
    params: msgspec.Raw


@dataclass(eq=False)
class _ParkedCall:
    link: PluginLink
    call_id: int
    caller: str
    questions: list[ServerQuestion]  # the first is the one that its caller has been asked
    reply: asyncio.Future[msgspec.Raw] = field(init=False)
    expiry: asyncio.TimerHandle = field(init=False)


def is_parked(state: str | None) -> bool:
    """Whether a round's `requestState` stands for a call that is still in flight."""
    return state is not None and state.startswith(_STATE_PREFIX)


class ParkedCalls:
    """Those of all of a plugin's processes, since an answer must reach the process that asked, even after a reload."""

    def __init__(self) -> None:
        self.seconds = 0.0  # that a caller has to answer
        self._by_state: dict[str, _ParkedCall] = {}
        self._by_call: dict[tuple[PluginLink, int], _ParkedCall] = {}
        self._held: Counter[str] = Counter()  # by caller
        self._memory = Budget(lambda: MAX_QUESTION_BYTES)

    def ask(self, link: PluginLink, call_id: int, question: ServerQuestion) -> None:
        """The server has sent `question` during the request `call_id`."""
        waiting = self._by_call.get((link, call_id))
        if (caller := waiting.caller if waiting else link.caller_awaiting(call_id)) is None:
            _refuse(link, question, "The call has ended")
        elif waiting and len(waiting.questions) >= MAX_QUESTIONS:
            _refuse(link, question, "This call has too many questions open")
        elif not waiting and not has_headroom(MAX_PARKED, len(self._by_state), self._held[caller]):
            _refuse(link, question, "Too many calls are waiting for answers")
        elif not self._memory.try_take(caller, len(question.params)):
            _refuse(link, question, "The questions that wait for this caller hold too much memory")
        elif waiting:
            waiting.questions.append(question)
        else:
            self._park(_ParkedCall(link, call_id, caller, [question]))

    def _park(self, call: _ParkedCall) -> None:
        state, question = _STATE_PREFIX + secrets.token_urlsafe(16), call.questions[0]
        asked = {_ANSWER_NAME: {"method": question.method, "params": question.params}}
        result = {"resultType": "input_required", "inputRequests": asked, "requestState": state}
        call.reply = call.link.answer_early(call.call_id, msgspec.Raw(msgspec.json.encode(result)))
        # The extra second lets the relay's own wait end first, since it can tell the caller why.
        call.expiry = asyncio.get_running_loop().call_later(self.seconds + 1, self.abandon, state)
        self._by_state[state] = self._by_call[call.link, call.call_id] = call
        self._held[call.caller] += 1

    def resume(
        self, state: str, caller: str, answers: dict[str, Any] | None, observer: Observer | None
    ) -> asyncio.Future[msgspec.Raw]:
        """With no answer, the server gets the error that a client without the capability would give it."""
        if state not in self._by_state or self._by_state[state].caller != caller:
            raise Refusal(Fault.INVALID_PARAMS, "The call that asked this is no longer waiting; make it again")
        call = self._take(state)
        link, reply, question = call.link, call.reply, call.questions.pop(0)
        ended = [question, *call.questions] if reply.done() else [question]
        self._memory.give_back(caller, sum(len(each.params) for each in ended))
        if reply.done():
            return reply
        if answers and _ANSWER_NAME in answers:
            link.send({"jsonrpc": "2.0", "id": question.id, "result": without_private_meta(answers[_ANSWER_NAME])})
        else:
            _refuse(link, question, f"The client does not support {question.method}")
        link.await_again(call.call_id, observer)
        # Whoever awaits it may have come through another process's link, and would cancel it there.
        reply.add_done_callback(lambda _: link.abandon(reply) if reply.cancelled() else None)
        if call.questions:
            self._park(call)
        return reply

    def abandon(self, state: str | None) -> None:
        """Cancel the call, if `state` stands for one that still waits."""
        if state in self._by_state:
            call = self._take(state)
            self._memory.give_back(call.caller, sum(len(question.params) for question in call.questions))
            if not call.reply.cancel():
                call.reply.exception()  # so that asyncio does not log it as never retrieved
                return
            call.link.abandon(call.reply)
            for question in call.questions:
                _refuse(call.link, question, "The call was cancelled")

    def abandon_all(self) -> None:
        for state in list(self._by_state):
            self.abandon(state)

    def _take(self, state: str) -> _ParkedCall:
        call = self._by_state.pop(state)
        del self._by_call[call.link, call.call_id]
        self._held -= Counter([call.caller])
        call.expiry.cancel()
        return call


def _refuse(link: PluginLink, question: ServerQuestion, message: str) -> None:
    link.send({"jsonrpc": "2.0", "id": question.id, "error": {"code": UNKNOWN_METHOD, "message": message}})
