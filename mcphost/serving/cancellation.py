"""Cancelling a request by its id. The client says so in a message of its own, which may reach another host."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from mcphost.protocol.errors import cancelled
from mcphost.serving.exchange import Exchange
from mcphost.store import Store
from mcphost.store.notices import RequestCancelled, SessionEnded


def _scope_of(exchange: Exchange) -> str:
    """The connection or session within which the client's request ids are unique."""
    return exchange.connection or (exchange.session.id if exchange.session else "")


class Cancellations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._running: dict[str, dict[Exchange, asyncio.Task[Any]]] = {}

    async def watch(self, exchange: Exchange, work: Awaitable[Any]) -> Any:
        task, scope = asyncio.current_task(), _scope_of(exchange)
        assert task is not None
        requests = self._running.setdefault(scope, {})
        requests[exchange] = task
        try:
            return await work
        except asyncio.CancelledError:
            if not exchange.is_withdrawn or task.uncancel():
                raise
            raise cancelled() from None
        finally:
            del requests[exchange]
            if not requests:
                del self._running[scope]

    async def pass_on(self, exchange: Exchange) -> None:
        request = exchange.message.params.get("requestId")
        if (scope := _scope_of(exchange)) and (type(request) is str or type(request) is int):
            await self._store.publish(RequestCancelled(scope, request))

    def hear(self, notice: RequestCancelled | SessionEnded) -> None:
        for exchange, task in self._running.get(notice.session, {}).items():
            is_meant = isinstance(notice, SessionEnded) or exchange.message.id == notice.request
            if is_meant and not exchange.is_withdrawn:
                exchange.is_withdrawn = True
                task.cancel()
