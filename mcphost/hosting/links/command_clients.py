"""What becomes of a session-era command's questions. On stdio a question does not say which call it belongs to."""

import asyncio
from typing import Any

import msgspec

from mcphost.config import PluginConfig
from mcphost.hosting.links.line_rescue import UNKNOWN_METHOD
from mcphost.hosting.links.link import MAX_UNSENT_BYTES, Observer, PluginLink
from mcphost.hosting.links.mcp_client import McpClient
from mcphost.hosting.links.parked_calls import QUESTION_METHODS, ServerQuestion, is_parked
from mcphost.hosting.links.server_memory import ServerMemory
from mcphost.hosting.links.time_limit import TimeLimit
from mcphost.protocol.channel import CallMeta
from mcphost.protocol.question_owner import QuestionOwner

_ADVICE = "A Python server that runs as a server object can ask any caller."


class CommandClient(McpClient):
    """It refuses every question, and says why."""

    def unprompted(self, method: str, params: dict[str, Any], request_id: int | str | None) -> None:
        if request_id is None or method not in QUESTION_METHODS:
            super().unprompted(method, params, request_id)
        elif self._link.unsent_bytes() < MAX_UNSENT_BYTES:
            self._pass_on(ServerQuestion(request_id, method, msgspec.Raw(msgspec.json.encode(params))))

    def _pass_on(self, question: ServerQuestion) -> None:
        self._refuse(question, 'its table does not have era = "session"')

    def _refuse(self, question: ServerQuestion, reason: str) -> None:
        message = f"The host did not pass on this command's question: {reason}. {_ADVICE}"
        self._link.send({"jsonrpc": "2.0", "id": question.id, "error": {"code": UNKNOWN_METHOD, "message": message}})


class AskingCommandClient(CommandClient):
    """It passes questions on for as long as the process has had one caller."""

    def __init__(self, link: PluginLink, config: PluginConfig, memory: ServerMemory) -> None:
        super().__init__(link, config, memory)
        self._question_owner = QuestionOwner()

    def call(
        self,
        caller: str,
        method: str,
        params: dict[str, Any],
        meta: CallMeta,
        limit: TimeLimit,
        observer: Observer | None,
    ) -> asyncio.Future[msgspec.Raw]:
        if is_parked(params.get("requestState")):
            return self._memory.parked.resume(params["requestState"], caller, params.get("inputResponses"), observer)
        self._question_owner.note_caller(caller)
        return super().call(caller, method, params, meta, limit, observer)

    def _pass_on(self, question: ServerQuestion) -> None:
        if (call_id := self._question_owner.call_among(calls := self._link.calls_in_flight())) is not None:
            self._memory.parked.ask(self._link, call_id, question)
        elif self._question_owner.is_shared:
            self._refuse(question, "its process has had several callers, and stdio does not say whose question it is")
        else:
            self._refuse(question, f"{len(calls)} calls are in flight, and stdio does not say which one asks")
