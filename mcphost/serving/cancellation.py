"""Cancelling a request by its id. The client says so in a message of its own, which may reach another host."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Coroutine
from typing import Any

from mcphost.protocol.errors import cancelled
from mcphost.serving.exchange import Exchange
from mcphost.store import Store
from mcphost.store.notices import RequestCancelled, SessionEnded

# A cancellation can overtake its request, which comes on another connection. So one that matches nothing is kept.
EARLY_SECONDS, EARLY_PER_SESSION, EARLY_SESSIONS = 30, 16, 1000
_LONGEST_EARLY_ID = 128


def _scope_of(exchange: Exchange) -> str:
    """The connection or session within which the client's request ids are unique."""
    return exchange.connection or (exchange.session.id if exchange.session else "")


class Cancellations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._running: dict[str, dict[Exchange, asyncio.Task[Any]]] = {}
        self._early: OrderedDict[str, deque[tuple[str | int, float]]] = OrderedDict()  # ids, and when each lapses

    async def watch(self, exchange: Exchange, work: Awaitable[Any]) -> Any:
        task: Any = asyncio.current_task()
        if (scope := _scope_of(exchange)) in self._early and self._was_overtaken(exchange, scope):
            if isinstance(work, Coroutine):
                work.close()
            exchange.is_withdrawn = True
            raise cancelled()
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

    def _was_overtaken(self, exchange: Exchange, scope: str) -> bool:
        if exchange.connection:  # One connection keeps its messages in order.
            return False
        for early in self._early[scope]:
            if early[0] == exchange.message.id and early[1] > time.monotonic():
                self._early[scope].remove(early)
                return True
        return False

    def _keep_early(self, notice: RequestCancelled) -> None:
        if len(str(notice.request)) <= _LONGEST_EARLY_ID:
            early = self._early.setdefault(notice.session, deque(maxlen=EARLY_PER_SESSION))
            early.append((notice.request, time.monotonic() + EARLY_SECONDS))
            self._early.move_to_end(notice.session)
            if len(self._early) > EARLY_SESSIONS:
                self._early.popitem(last=False)

    async def pass_on(self, exchange: Exchange) -> None:
        request = exchange.message.params.get("requestId")
        if (scope := _scope_of(exchange)) and (type(request) is str or type(request) is int):
            await self._store.publish(RequestCancelled(scope, request))

    def hear(self, notice: RequestCancelled | SessionEnded) -> None:
        running = self._running.get(notice.session, {})
        if isinstance(notice, RequestCancelled) and all(each.message.id != notice.request for each in running):
            self._keep_early(notice)
        for exchange, task in running.items():
            is_meant = isinstance(notice, SessionEnded) or exchange.message.id == notice.request
            if is_meant and not exchange.is_withdrawn:
                exchange.is_withdrawn = True
                task.cancel()
