"""Putting a plugin's questions to a session-era client, as requests on the response stream."""

import asyncio
import secrets
from typing import Any

from mcphost.protocol.errors import Fault, Refusal, cancelled, shorten
from mcphost.protocol.messages import notification
from mcphost.protocol.questions import translate_input_request
from mcphost.protocol.results import InputRequest
from mcphost.serving.exchange import Exchange
from mcphost.store import Store
from mcphost.store.notices import ClientAnswered


class SessionQuestions:
    """The answer comes as a new HTTP request, perhaps to another host, so it is passed on as a notice."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._awaited: dict[tuple[str, str], asyncio.Future[dict[str, Any]]] = {}

    async def ask(self, exchange: Exchange, requests: dict[str, InputRequest], seconds: float) -> dict[str, Any]:
        exchange.is_asking = True
        try:
            async with asyncio.timeout(seconds):
                return {key: await self._ask_one(exchange, request) for key, request in requests.items()}
        except TimeoutError:
            raise Refusal(Fault.DECLINED, f"The client did not answer within {seconds:g} s") from None
        finally:
            exchange.is_asking = False

    async def _ask_one(self, exchange: Exchange, request: InputRequest) -> dict[str, Any]:
        outlet, session = exchange.outlet, exchange.session
        if not (outlet and session):  # the request has ended
            raise cancelled()
        identifier = secrets.token_hex(16)
        request = translate_input_request(request, exchange.revision, identifier)
        outlet.open()
        answer = self._awaited[session.id, identifier] = asyncio.get_running_loop().create_future()
        try:
            outlet.send({"jsonrpc": "2.0", "id": identifier, "method": request.method, "params": request.params})
            response = await answer
        except asyncio.CancelledError:
            outlet.send(notification("notifications/cancelled", {"requestId": identifier}), droppable=True)
            raise
        finally:
            del self._awaited[session.id, identifier]
        if not isinstance(result := response.get("result"), dict):
            error = response.get("error")
            cause = shorten(str(error.get("message"))) if isinstance(error, dict) else "no result"
            raise Refusal(Fault.DECLINED, f"The client refused {request.method}: {cause}")
        return result

    async def pass_on_answer(self, exchange: Exchange) -> None:
        if exchange.session and isinstance(exchange.message.id, str):
            await self._store.publish(ClientAnswered(exchange.session.id, exchange.message.response or {}))

    def hear(self, notice: ClientAnswered) -> None:
        answer = self._awaited.get((notice.session, notice.response["id"]))
        if answer and not answer.done():
            answer.set_result(notice.response)
