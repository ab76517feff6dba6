"""Asking the other hosts on a store, over its notices. Only Redis has any."""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from mcphost.background import TaskSet
from mcphost.config import ConfigError
from mcphost.operations.control import Answerer, ControlError
from mcphost.store import Notice, StoreError
from mcphost.store.notices import OperationAnswered, OperationAsked

if TYPE_CHECKING:
    from mcphost.host import Host

UNKNOWN_HOST = "another host"
QUICK_SECONDS = 2.0


class Peers:
    def __init__(self, host: "Host") -> None:
        self._host = host
        self._inboxes: dict[str, asyncio.Queue[OperationAnswered]] = {}  # by the id of what this host has asked
        self._own_mark = secrets.token_hex(8)  # Each of those ids starts with it.
        self._work = TaskSet()

    @property
    def own_name(self) -> str:
        return self._host.audit.host

    def join(self, answer: Answerer) -> None:
        """From now until the host stops, hear the other hosts, and answer them with `answer`."""

        def hear(notice: Notice) -> None:
            if isinstance(notice, OperationAnswered) and notice.id in self._inboxes:
                self._inboxes[notice.id].put_nowait(notice)
            elif isinstance(notice, OperationAsked) and self._is_meant(notice):
                self._work.start(self._reply(notice, answer))

        async def leave() -> None:
            self._work.cancel()

        self._work.start(self._host.store.listen(hear))
        self._host.at_stop(leave)

    def _is_meant(self, asked: OperationAsked) -> bool:
        return not asked.id.startswith(self._own_mark) and (not asked.hosts or self.own_name in asked.hosts)

    async def _reply(self, asked: OperationAsked, answer: Answerer) -> None:
        try:
            if not self._host.config.console.enabled:
                raise ControlError("its console.enabled is false")
            found = msgspec.to_builtins(await answer(asked.request)) if asked.request else None
            reply = OperationAnswered(asked.id, self.own_name, found)
        except (ConfigError, StoreError, ControlError, msgspec.ValidationError) as error:
            reply = OperationAnswered(asked.id, self.own_name, error=str(error))
        with contextlib.suppress(StoreError):
            await self._host.store.publish(reply)

    async def ask(self, request: dict[str, Any], seconds: float, hosts: Sequence[str] = ()) -> list[OperationAnswered]:
        """One answer for each of `hosts`, or for every other host. An empty request only asks for their names."""
        key, answers = self._own_mark + secrets.token_hex(8), dict[str, OperationAnswered]()
        inbox = self._inboxes[key] = asyncio.Queue()
        try:
            listeners = await self._host.store.publish(OperationAsked(key, tuple(hosts), request))
            expected = len(hosts) or listeners - 1
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while len(answers) < expected:
                        answered = await inbox.get()
                        answers[answered.host] = answered
        finally:
            del self._inboxes[key]
        silent = [name for name in hosts if name not in answers] or [UNKNOWN_HOST] * (expected - len(answers))
        return [
            *(answers[name] for name in sorted(answers)),
            *(OperationAnswered(key, name, error="it did not answer") for name in silent),
        ]
