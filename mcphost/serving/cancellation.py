"""Cancelling a session's calls. A session client says so in a request of its own, perhaps to another host."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from mcphost.protocol.errors import cancelled
from mcphost.serving.exchange import Exchange
from mcphost.store import Store
from mcphost.store.notices import RequestCancelled, SessionEnded


class Cancellations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._running: dict[str, dict[Exchange, asyncio.Task[Any]]] = {}

    async def watch(self, session_id: str, exchange: Exchange, call: Awaitable[Any]) -> Any:
        task = asyncio.current_task()
        assert task is not None
        calls = self._running.setdefault(session_id, {})
        calls[exchange] = task
        try:
            return await call
        except asyncio.CancelledError:
            if exchange in calls or task.uncancel():
                raise
            raise cancelled() from None
        finally:
            calls.pop(exchange, None)
            if not calls and self._running.get(session_id) is calls:
                del self._running[session_id]

    async def pass_on(self, exchange: Exchange) -> None:
        request = exchange.message.params.get("requestId")
        if exchange.session and (type(request) is str or type(request) is int):
            await self._store.publish(RequestCancelled(exchange.session.id, request))

    def hear(self, notice: RequestCancelled | SessionEnded) -> None:
        """One request is cancelled, or the session has ended and all are."""
        calls = self._running.get(notice.session, {})
        for exchange in list(calls):
            if isinstance(notice, SessionEnded) or exchange.message.id == notice.request:
                calls.pop(exchange).cancel()
