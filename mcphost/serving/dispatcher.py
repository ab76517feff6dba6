"""From a message to its reply: settle the revision, pick the method, and turn any failure into the dialect's error."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from mcphost.config import Config
from mcphost.hosting.catalog.items import Kind
from mcphost.hosting.fleet import Fleet
from mcphost.logs import Log
from mcphost.protocol import params as shapes
from mcphost.protocol.errors import Fault, Refusal, cancelled, shorten
from mcphost.protocol.headers import check_request_headers
from mcphost.protocol.revisions import (
    CAPABILITIES_KEY,
    DEFAULT_REVISION,
    REVISIONS,
    SERVER_INFO,
    SESSION_REVISIONS,
    STATELESS_REVISION,
    VERSION_KEY,
    Dialect,
)
from mcphost.protocol.translate import server_capabilities, translate_fields
from mcphost.serving.calls import Calls
from mcphost.serving.cancellation import Cancellations
from mcphost.serving.exchange import Exchange
from mcphost.serving.listings import Listings
from mcphost.serving.outcomes import Outcomes
from mcphost.serving.relay import Relay
from mcphost.serving.sessions import Sessions
from mcphost.serving.subscriptions import Subscriptions
from mcphost.store import Notice, Store
from mcphost.store.notices import ClientAnswered, RequestCancelled, SessionEnded

_Method = tuple[type[shapes.Params], Callable[[Exchange, Any], Awaitable[Any]]]

# The HTTP status, and the JSON-RPC reply if there is one.
Reply = tuple[int, dict[str, Any] | None]


class Dispatcher:
    def __init__(self, config: Config, store: Store, fleet: Fleet, log: Log) -> None:
        self.sessions = Sessions(store, config.sessions)
        self.subscriptions = Subscriptions(store, fleet, self.sessions)
        self.outcomes = Outcomes(fleet, log)
        self._store = store
        self._fleet = fleet
        self._relay = Relay(store, fleet, config.server)
        self._cancellations = Cancellations(store)
        self._listings = Listings(fleet.catalog)
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.sessions.config, self._relay.server = config.sessions, config.server
        self._streaming = config.server.streaming
        calls = Calls(self._fleet, self._relay)
        common: dict[str, _Method] = {
            "tools/call": (shapes.CallTool, calls.call_tool),
            "resources/read": (shapes.ReadResource, calls.read_resource),
            "prompts/get": (shapes.GetPrompt, calls.get_prompt),
            "completion/complete": (shapes.Complete, calls.complete),
            "tools/list": (shapes.Page, partial(self._list, Kind.TOOL)),
            "resources/list": (shapes.Page, partial(self._list, Kind.RESOURCE)),
            "resources/templates/list": (shapes.Page, partial(self._list, Kind.TEMPLATE)),
            "prompts/list": (shapes.Page, partial(self._list, Kind.PROMPT)),
        }
        stateless: dict[str, _Method] = {**common, "server/discover": (shapes.Params, self._discover)}
        older: dict[str, _Method] = {
            **common,
            "initialize": (shapes.Initialize, self._initialize),
            "ping": (shapes.Params, self._ping),
            "logging/setLevel": (shapes.SetLevel, self._set_level),
        }
        if self._streaming:
            stateless["subscriptions/listen"] = shapes.Listen, self.subscriptions.listen
            older["resources/subscribe"] = shapes.Subscribe, self.subscriptions.subscribe
            older["resources/unsubscribe"] = shapes.Subscribe, self.subscriptions.unsubscribe
        self._methods = {Dialect.PLAIN: older, Dialect.SESSION: older, Dialect.STATELESS: stateless}

    async def reply(self, exchange: Exchange, work: Awaitable[Any]) -> Reply:
        """Await `work`, which is `answer` behind the transport's guards. Only cancellation escapes."""
        try:
            result = await work
        except asyncio.CancelledError:
            exchange.refusal = cancelled()
            self.outcomes.record(exchange)
            raise
        except Exception as error:
            return self.refuse(exchange, error)
        self.outcomes.record(exchange)
        return (202, None) if result is None else (200, {"jsonrpc": "2.0", "id": exchange.message.id, "result": result})

    def refuse(self, exchange: Exchange, error: Exception) -> Reply:
        exchange.refusal = refusal = self.outcomes.refusal_for(exchange, error)
        self.outcomes.record(exchange)
        status, member = refusal.render(exchange.dialect, exchange.message.method)
        identifier = None if refusal.fault is Fault.UNAUTHORIZED else exchange.message.id
        return status, {"jsonrpc": "2.0", "id": identifier, **member}

    async def answer(self, exchange: Exchange) -> Any:
        """The result, or None for a message that gets no reply."""
        message, session = exchange.message, exchange.session
        if message.defect:
            raise message.defect
        if message.method is None:
            return await self._relay.asker.pass_on(exchange)
        if message.id is None:
            return await self._cancellations.pass_on(exchange) if message.method == "notifications/cancelled" else None

        shape, handle = self._methods[exchange.dialect].get(message.method) or (shapes.Params, _unknown_method)
        if exchange.dialect is Dialect.STATELESS:
            _check_version(exchange, message.method)
            params = shapes.read_params(message.params, shape)
            if params.meta.capabilities is None:
                raise Refusal(Fault.INVALID_PARAMS, f"Invalid params: _meta lacks {CAPABILITIES_KEY}")
            exchange.revision = STATELESS_REVISION
            exchange.capabilities, exchange.log_level = params.meta.capabilities, params.meta.log_level
            return await handle(exchange, params)

        params = shapes.read_params(message.params, shape)
        if session is None:
            exchange.revision = (exchange.headers or {}).get("mcp-protocol-version", DEFAULT_REVISION)
            return await handle(exchange, params)
        exchange.revision, exchange.capabilities = session.revision, session.capabilities
        exchange.log_level = session.log_level or "info"
        return await self._cancellations.watch(session.id, exchange, handle(exchange, params))

    def hear(self, notice: Notice) -> None:
        """A notice from this host or another."""
        if isinstance(notice, ClientAnswered):
            self._relay.asker.hear(notice)
            return
        if isinstance(notice, RequestCancelled | SessionEnded):
            self._cancellations.hear(notice)
        self.subscriptions.listeners.hear(notice)

    async def _list(self, kind: Kind, exchange: Exchange, params: shapes.Page) -> Any:
        if self._listings.catalog is not self._fleet.catalog:
            self._listings = Listings(self._fleet.catalog)
        return self._listings.page(kind, exchange, params)

    async def _discover(self, exchange: Exchange, params: shapes.Params) -> dict[str, Any]:
        capabilities = server_capabilities(STATELESS_REVISION, self._streaming)
        fields = {"supportedVersions": REVISIONS, "capabilities": capabilities}
        return translate_fields(fields, STATELESS_REVISION, cacheable=True)

    async def _initialize(self, exchange: Exchange, params: shapes.Initialize) -> dict[str, Any]:
        revision = params.protocol_version if params.protocol_version in SESSION_REVISIONS else DEFAULT_REVISION
        await self.sessions.open(exchange, revision, params.capabilities)
        capabilities = server_capabilities(revision, self._streaming)
        return {"protocolVersion": revision, "capabilities": capabilities, "serverInfo": SERVER_INFO}

    async def _ping(self, exchange: Exchange, params: shapes.Params) -> dict[str, Any]:
        return {}

    async def _set_level(self, exchange: Exchange, params: shapes.SetLevel) -> dict[str, Any]:
        if exchange.session:
            await self._store.set_log_level(exchange.session.id, params.level)
        return {}


async def _unknown_method(exchange: Exchange, params: shapes.Params) -> None:
    raise Refusal(Fault.UNKNOWN_METHOD, f"Method not found: {shorten(str(exchange.message.method))}")


def _check_version(exchange: Exchange, method: str) -> None:
    message, headers = exchange.message, exchange.headers
    if message.has_version_meta:
        version = message.params["_meta"][VERSION_KEY]
        if not isinstance(version, str):
            raise Refusal(Fault.INVALID_PARAMS, f"Invalid params: {VERSION_KEY} must be a string")
    else:
        version = (headers or {}).get("mcp-protocol-version", STATELESS_REVISION)
        if version == STATELESS_REVISION:
            raise Refusal(Fault.INVALID_PARAMS, f"Invalid params: _meta lacks {VERSION_KEY}")
    # Another revision may have other headers, so only its version header is held against it.
    if version != STATELESS_REVISION and (headers is None or headers.get("mcp-protocol-version") == version):
        versions = {"supported": REVISIONS, "requested": shorten(version)}
        raise Refusal(Fault.UNSUPPORTED_VERSION, "Unsupported protocol version", versions)
    if headers is not None:
        check_request_headers(headers, method, message.params, version)
