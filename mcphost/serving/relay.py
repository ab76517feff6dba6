"""A call's trip to its plugin and back, with the rounds of questions that it may take."""

import asyncio
from functools import partial
from typing import Any, TypeVar

import msgspec

from mcphost.access.sealing import seal, unseal
from mcphost.config.model import ServerConfig
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.catalog.validation import SchemaMismatch
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.fleet import Fleet
from mcphost.protocol.channel import Call, CallMeta
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.messages import notification
from mcphost.protocol.params import LOG_LEVELS, Params, Resumable
from mcphost.protocol.questions import missing_capabilities, translate_input_request
from mcphost.protocol.results import Result
from mcphost.protocol.revisions import SERVER_META, STATELESS_REVISION, Dialect
from mcphost.protocol.translate import translate_progress
from mcphost.serving.asking import Asker
from mcphost.serving.exchange import Exchange
from mcphost.store import Store
from mcphost.store.records import WINDOW_SECONDS

MAX_ROUNDS = 100

R = TypeVar("R", bound=Result)


class Relay:
    def __init__(self, store: Store, fleet: Fleet, server: ServerConfig) -> None:
        self.server = server
        self.asker = Asker(store)
        self._store = store
        self._fleet = fleet

    def accept_arguments(self, item: Item, arguments: dict[str, Any]) -> dict[str, Any]:
        """For a tool or a prompt; a template has no schema."""
        assert item.arguments is not None
        if ignored := self.server.ignore_arguments:
            declared = item.arguments.schema.get("properties", {})
            arguments = {key: value for key, value in arguments.items() if key in declared or key not in ignored}
        try:
            return item.arguments.accept(arguments)
        except SchemaMismatch as mismatch:
            raise Refusal(Fault.INVALID_ARGUMENTS, f"Invalid arguments: {mismatch}") from None

    async def send(self, exchange: Exchange, item: Item, params: Params, body: dict[str, Any], shape: type[R]) -> R:
        """One request to the plugin. Raises Refusal or PluginFailure."""
        supervisor = self._fleet.supervisors.get(item.plugin)
        if supervisor is not None and not supervisor.has_process:
            await supervisor.wait_for_process()
        current = self._fleet.catalog.items[item.kind].get(item.key)
        if supervisor is None or current is None or current.plugin != item.plugin:
            raise Refusal(Fault.UNKNOWN_ITEM, f"No longer offered: {item.label}")
        if current is not item:  # a new version has come since the checks, while the call waited
            exchange.claim(item := current)
            if item.arguments and "arguments" in body:
                body["arguments"] = self.accept_arguments(item, body["arguments"])
        call = Call(item.own_key, exchange.caller, exchange.request_id, exchange.address)
        if self.server.pass_headers and (headers := exchange.headers):
            call.headers = {name: headers[name] for name in self.server.pass_headers if name in headers}
        meta = CallMeta(STATELESS_REVISION, exchange.capabilities, call)
        observer = None
        if exchange.outlet is not None and (exchange.log_level or params.meta.progress_token is not None):
            meta.log_level = exchange.log_level
            meta.progress_token = None if params.meta.progress_token is None else 0  # the link gives it its own
            observer = partial(_pass_on, exchange, item, params)
        reply = await supervisor.call(str(exchange.message.method), body, meta, item.timeout, observer)
        try:
            return msgspec.json.decode(reply, type=shape)
        except (ValueError, RecursionError) as error:
            raise PluginFailure(f"the result is not valid MCP: {error}") from None

    async def converse(
        self, exchange: Exchange, item: Item, params: Resumable, body: dict[str, Any], shape: type[R]
    ) -> R:
        """A complete result, or for a stateless client one that asks for input."""
        is_stateless = exchange.dialect is Dialect.STATELESS
        resumption: dict[str, Any] = {}
        if is_stateless and params.input_responses:
            resumption["inputResponses"] = params.input_responses
        recent_seal = None
        if (sealed := params.request_state) is not None:
            state, age = unseal(await self._store.sealing_key(), sealed, _binding(exchange, item, body))
            recent_seal = sealed if age < WINDOW_SECONDS else None
            if state is not None:
                resumption["requestState"] = state
        if item.calls_per_minute:
            await self._count(exchange, item, item.calls_per_minute, recent_seal)

        for _ in range(MAX_ROUNDS):
            result = await self.send(exchange, item, params, body | resumption, shape)
            if result.result_type != "input_required":
                return result
            _require_capabilities(exchange, result)
            if is_stateless:
                return await self._hand_back(result, _binding(exchange, item, body))
            resumption = {"requestState": result.request_state}
            if result.input_requests:
                answers = await self.asker.ask(exchange, result.input_requests, self.server.input_seconds)
                resumption["inputResponses"] = answers
            else:
                await asyncio.sleep(0.1)  # it only wants to be called again
        raise PluginFailure(f"it asked for input more than {MAX_ROUNDS} times")

    async def _hand_back(self, result: R, binding: list[Any]) -> R:
        """The questions and the sealed state, for a stateless client to come back with."""
        key = await self._store.sealing_key()
        asked = (result.input_requests or {}).items()
        return type(result)(
            result_type="input_required",
            input_requests={name: translate_input_request(each, STATELESS_REVISION) for name, each in asked} or None,
            request_state=seal(key, result.request_state, binding, self.server.input_seconds),
            meta=SERVER_META,
        )

    async def _count(self, exchange: Exchange, tool: Item, limit: int, recent_seal: str | None) -> None:
        """An answer continues a call that is still in the window. Sent a second time, it is a new call."""
        window = f"tool {tool.key} {exchange.caller.id}"
        if recent_seal and not await self._store.admit([(f"{window} {recent_seal[:32]}", 1)]):
            return
        if wait := await self._store.admit([(window, limit)]):
            raise Refusal(Fault.TOOL_LIMITED, f"{tool.key} allows {limit} calls a minute", retry_after=wait)


def _binding(exchange: Exchange, item: Item, body: dict[str, Any]) -> list[Any]:
    return [exchange.caller.id, item.plugin, exchange.message.method, body]


def _require_capabilities(exchange: Exchange, result: Result) -> None:
    can_be_asked = exchange.dialect is Dialect.STATELESS or exchange.outlet is not None
    if missing := missing_capabilities(result.input_requests or {}, exchange.capabilities if can_be_asked else {}):
        needs = " and ".join(f"{name} ({', '.join(parts)})" if parts else name for name, parts in missing.items())
        message = f"This needs a client that supports {needs}" + ("" if can_be_asked else ", and a response stream")
        raise Refusal(Fault.MISSING_CAPABILITY, message, {"requiredCapabilities": missing})


class _Progress(msgspec.Struct, omit_defaults=True):
    progress: int | float
    total: int | float | None = None
    message: str | None = None


def _pass_on(exchange: Exchange, item: Item, params: Params, method: str, given: dict[str, Any]) -> None:
    """A call's progress or log message, rebuilt from the members that MCP defines."""
    assert exchange.outlet is not None
    if method == "notifications/progress" and params.meta.progress_token is not None:
        try:
            report = msgspec.to_builtins(msgspec.convert(given, _Progress))
        except msgspec.ValidationError:
            return
        passed = translate_progress({"progressToken": params.meta.progress_token, **report}, exchange.revision)
    elif method == "notifications/message" and exchange.log_level:
        if given.get("level") not in LOG_LEVELS[LOG_LEVELS.index(exchange.log_level) :]:
            return
        passed = {"level": given["level"], "logger": item.plugin, "data": given.get("data")}
    else:
        return
    exchange.outlet.send(notification(method, passed), droppable=True)
