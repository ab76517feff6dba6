"""The checks on a call, and where each runs: on the event loop if it is sure to be quick, else in a worker."""

import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import msgspec

from mcphost.access.policy import ALL_RIGHTS, is_offered, may_use, refusal_of
from mcphost.budget import Budget
from mcphost.config.model import ServerConfig
from mcphost.hosting.catalog.check_cost import MAX_LOOP_BYTES
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.errors import PluginFailure
from mcphost.loop_turns import loop_turns
from mcphost.protocol.errors import Fault, Refusal, unknown_item, unknown_resource
from mcphost.protocol.results import Result
from mcphost.serving.arguments import ArgumentRules, check_arguments, with_sorted_keys
from mcphost.serving.item_call import ItemCall
from mcphost.serving.results import NeedsTurns, ResultRules, read_in_turns, read_in_worker, read_on_loop
from mcphost.workers.jobs import NeedsWorker
from mcphost.workers.pool import TooCostly, Workers, WorkersBusy

T = TypeVar("T")

_WAITING_RESULTS = 8  # times server.max_result_bytes, for all callers together


class CallChecks:
    def __init__(self, workers: Workers, server: ServerConfig) -> None:
        self.server = server
        self._workers = workers
        self._waiting_results = Budget(lambda: _WAITING_RESULTS * self.server.max_result_bytes)

    def check_call(self, call: ItemCall, item: Item) -> Awaitable[None] | None:
        """Make `item` the subject of `call`, if the caller may use it and the arguments fit. Raises Refusal.

        Most checks end at once. One that needs a worker returns what is left to await.
        """
        if call.rights is not ALL_RIGHTS and not may_use(call.rights, item.facts):
            raise _denial(call, item)
        call.item, call.origin.item = item, item.own_key
        if item.arguments is None or (given := call.body.get("arguments")) is None:
            return None
        rules = ArgumentRules(item.arguments, self.server.ignore_arguments, item.param_headers, call.routing_headers)
        try:
            call.body["arguments"] = check_arguments(given, rules, call.size)
        except NeedsWorker:
            return self._check_in_worker(call, rules)
        return None

    async def _check_in_worker(self, call: ItemCall, rules: ArgumentRules) -> None:
        if not rules.param_headers:
            rules.headers = None  # They would make the worker import Tornado.
        try:
            call.body["arguments"] = await self._run(call, call.size, check_arguments, call.body["arguments"], rules)
        except TooCostly as error:
            raise Refusal(Fault.INVALID_ARGUMENTS, f"Invalid arguments: they cannot be checked: {error}") from None

    async def sorted_body(self, call: ItemCall) -> dict[str, Any]:
        """The call's body, such that encoding it with sorted keys gives the same text however it was written."""
        if not isinstance(arguments := call.body.get("arguments"), msgspec.Raw):
            return call.body
        if call.size <= MAX_LOOP_BYTES:
            return call.body | {"arguments": with_sorted_keys(arguments)}
        return call.body | {"arguments": await self._run(call, call.size, with_sorted_keys, arguments)}

    def read_result(self, call: ItemCall, reply: msgspec.Raw) -> Result | Coroutine[Any, Any, Result | msgspec.Raw]:
        """The result, or what to await for it. Either raises PluginFailure or Refusal."""
        item = call.item
        max_bytes = None if item.is_foreign else self.server.max_result_bytes
        rules = ResultRules(
            call.method, call.revision, item.output, item.masks_errors, call.plain_uri, call.links, max_bytes
        )
        try:
            return read_on_loop(reply, rules)
        except NeedsTurns:
            return self._read_in_turns(call, reply, rules)
        except NeedsWorker:
            return self._read_in_worker(call, reply, rules)

    async def _read_in_turns(self, call: ItemCall, reply: msgspec.Raw, rules: ResultRules) -> Result | msgspec.Raw:
        with contextlib.suppress(NeedsWorker):
            return await read_in_turns(reply, rules, call.origin.principal.id, loop_turns())
        return await self._read_in_worker(call, reply, rules)

    async def _read_in_worker(self, call: ItemCall, reply: msgspec.Raw, rules: ResultRules) -> Result | msgspec.Raw:
        if not self._waiting_results.try_take(call.origin.principal.id, len(reply)):
            text = "The call ran, but too many of this caller's large results are waiting to be checked"
            raise Refusal(Fault.OVERLOADED, text)
        try:
            result, call.links = await self._run(call, len(reply), read_in_worker, reply, rules)
            return result
        except TooCostly as error:
            raise PluginFailure(f"its result cannot be checked: {error}") from None
        finally:
            self._waiting_results.give_back(call.origin.principal.id, len(reply))

    async def _run(self, call: ItemCall, size: int, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return await self._workers.run(
                call.origin.principal.id, size, function, *arguments, memory_bytes=self.server.worker_bytes
            )
        except WorkersBusy as error:
            what = "The call ran, but its result" if function is read_in_worker else "The call"
            raise Refusal(Fault.OVERLOADED, f"{what} cannot be checked now: {error}") from None


def _denial(call: ItemCall, item: Item) -> Refusal:
    if is_offered(call.rights, item.facts):
        return refusal_of(call.rights, item.facts)
    return unknown_resource(item.key) if call.method == "resources/read" else unknown_item(item.kind.noun, item.key)
