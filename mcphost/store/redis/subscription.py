"""Hearing what hosts publish, on a connection that comes back by itself. What is published meanwhile is lost."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec

from mcphost.store.errors import StoreError
from mcphost.store.notices import Notice
from mcphost.store.redis.connector import RedisConnector

QUIET_SECONDS = 2.0  # then a ping, since a connection to a machine that vanished never closes
RETRY_SECONDS = 0.1


class Subscription:
    def __init__(self, connector: RedisConnector) -> None:
        self._connector = connector
        self._connection = connector.connection()
        self._listeners: list[Callable[[Notice], None]] = []
        self._subscribed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def add(self, listener: Callable[[Notice], None]) -> None:
        if not self._task:
            await self._subscribe()
            self._task = asyncio.create_task(self._stay_subscribed())
        self._listeners.append(listener)

    async def require_working(self) -> None:
        if self._task and not self._subscribed.is_set():
            async with self._connector.answering():
                await self._subscribed.wait()

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._connection.disconnect(nowait=True)

    async def _subscribe(self) -> None:
        await self._connection.disconnect(nowait=True)
        async with self._connector.answering():
            await self._connection.send_command("SUBSCRIBE", self._connector.channel)
            await self._connection.read_response()
        self._subscribed.set()

    async def _stay_subscribed(self) -> None:
        while True:
            with suppress(StoreError):
                if not self._subscribed.is_set():
                    await self._subscribe()
                while True:
                    await self._receive()
            self._subscribed.clear()
            await asyncio.sleep(RETRY_SECONDS)

    async def _receive(self) -> None:
        loop = asyncio.get_running_loop()
        async with self._connector.answering(loop.time() + QUIET_SECONDS):
            message = await self._connection.read_response(timeout=QUIET_SECONDS)
            if message is None:
                await self._connection.send_command("PING")
                message = await self._connection.read_response()
        if message[0] == b"message":
            with suppress(ValueError, RecursionError):  # not from a host
                notice = msgspec.json.decode(message[2], type=Notice)
                for listener in self._listeners:
                    loop.call_soon(listener, notice)
