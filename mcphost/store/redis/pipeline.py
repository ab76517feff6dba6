"""One connection that all of a host's calls share. Calls made during one round trip travel together in the next."""

import asyncio
import hashlib
import itertools
from collections import deque
from collections.abc import Iterable
from importlib.resources import files
from typing import Any, Literal, get_args

import msgspec
from redis.exceptions import NoScriptError, ReadOnlyError, RedisError, ResponseError

from mcphost.store.errors import StoreError, check_format
from mcphost.store.redis.connector import RedisConnector

Script = Literal["audit", "credentials", "migrations", "records", "sessions", "windows"]
Argument = str | bytes | int | float
_Call = tuple[list[bytes], asyncio.Future[Any] | None]

BULK_CALLS = 200  # at a time, so that a large job neither holds up other hosts nor runs out of time


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except (UnicodeError, RecursionError) as error:
        raise StoreError(f"cannot be stored: {error}") from None


class RedisPipeline:
    def __init__(self, connector: RedisConnector) -> None:
        self.connections_made = 0  # when this changes, Redis may have restarted
        self._connector = connector
        self._connection = connector.connection()
        self._ready = False
        self._closed = False
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Call] = deque()
        self._queued_since = 0.0
        self._sender: asyncio.Task[None] | None = None
        folder = files(__package__) / "lua"
        shared = (folder / "shared.lua").read_bytes()
        self._sources = {name: shared + (folder / f"{name}.lua").read_bytes() for name in get_args(Script)}
        self._hashes = {
            name: hashlib.sha1(source, usedforsecurity=False).hexdigest() for name, source in self._sources.items()
        }

    def call(self, *command: Argument) -> asyncio.Future[Any]:
        reply = self._loop.create_future()
        self._enqueue(command, reply)
        return reply

    def run(self, script: Script, *arguments: Argument) -> asyncio.Future[Any]:
        return self.call(b"EVALSHA", self._hashes[script], 0, *arguments)

    def run_without_waiting(self, script: Script, *arguments: Argument) -> None:
        """The script runs before any later call. Its result, or its error, is dropped."""
        self._enqueue((b"EVALSHA", self._hashes[script], 0, *arguments), None)

    async def run_each(self, script: Script, calls: Iterable[Iterable[Argument]]) -> list[Any]:
        replies, remaining = [], iter(calls)
        while chunk := list(itertools.islice(remaining, BULK_CALLS)):
            replies += await asyncio.gather(*(self.run(script, *arguments) for arguments in chunk))
        return replies

    async def close(self) -> None:
        self._closed = True
        if self._sender:
            await self._sender
        await self._connection.disconnect(nowait=True)

    def _enqueue(self, command: tuple[Argument, ...], reply: asyncio.Future[Any] | None) -> None:
        if self._closed:
            raise StoreError("the store is closed")
        try:
            packed = self._connection.pack_command(*command)
        except (UnicodeError, RedisError):
            raise StoreError("cannot be stored: not valid Unicode text") from None
        if not self._queue:
            self._queued_since = self._loop.time()
        self._queue.append((packed, reply))
        if not self._sender:
            self._sender = self._loop.create_task(self._send_while_asked())

    async def _send_while_asked(self) -> None:
        try:
            while self._queue:
                batch, self._queue = self._queue, deque()
                try:
                    async with self._connector.answering(self._queued_since):
                        while batch:
                            await self._exchange(batch)
                except StoreError as error:
                    self._ready = False
                    for _, reply in batch:
                        if reply and not reply.done():
                            reply.set_exception(StoreError(*error.args))
                    await self._connection.disconnect(nowait=True)
        finally:
            self._sender = None

    async def _exchange(self, batch: deque[_Call]) -> None:
        """Send `batch`. Only calls whose script Redis had lost stay in it, so that no call can run twice."""
        if not await self._is_ready():
            await self._connect()
        await self._connection.send_packed_command(b"".join(part for packed, _ in batch for part in packed), False)
        for _ in range(len(batch)):
            reply = batch[0][1]
            try:
                result = await self._connection.read_response()
            except NoScriptError:
                self._ready = False
                batch.append(batch[0])
            except ResponseError as error:
                if isinstance(error, ReadOnlyError):  # after a failover, the name leads to another server
                    self._ready = False
                if reply and not reply.done():
                    reply.set_exception(self._connector.explain(error))
            else:
                if reply and not reply.done():
                    reply.set_result(result)
            batch.popleft()

    async def _is_ready(self) -> bool:
        try:
            return self._ready and not await self._connection.can_read()
        except RedisError:  # closed while idle
            return False

    async def _connect(self) -> None:
        await self._connection.disconnect(nowait=True)
        await self._connector.require_password()
        loads = [("SCRIPT", "LOAD", source) for source in self._sources.values()]
        await self._connection.send_packed_command(self._connection.pack_commands(loads))
        for _ in loads:
            await self._connection.read_response()
        await self._migrate()
        self.connections_made += 1
        self._ready = True

    async def _migrate(self) -> None:
        await self._connection.send_command("EVALSHA", self._hashes["migrations"], 0)
        try:
            found, newest = await self._connection.read_response()
        except ResponseError as error:
            raise self._connector.explain(error, "cannot upgrade its format: ") from None
        check_format(self._connector.name, found, newest)
