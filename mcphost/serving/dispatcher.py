"""The one way from a request to its reply, for every transport: the guards, the session, the method, the outcome."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from mcphost.access.gate import END_SESSION, Gate
from mcphost.access.oauth.accounts.vault import AccountVault
from mcphost.access.policy import ALL_RIGHTS, Rights, Rule, require_use
from mcphost.access.roles import tool_set_rules
from mcphost.config import Config
from mcphost.hosting.fleet import Fleet
from mcphost.lockstep import next_stage
from mcphost.protocol import params as shapes
from mcphost.protocol.errors import Fault, Refusal, cancelled, shorten, unauthorized, unknown_item
from mcphost.protocol.headers import check_version
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.revisions import CAPABILITIES_KEY, DEFAULT_REVISION, REVISIONS, STATELESS_REVISION, Dialect
from mcphost.protocol.tasks import require_tasks
from mcphost.protocol.translate import server_capabilities, translate_fields
from mcphost.serving.approvals.holds import Holds
from mcphost.serving.calls import Calls
from mcphost.serving.cancellation import Cancellations
from mcphost.serving.checks import CallChecks
from mcphost.serving.exchange import Exchange, Purpose
from mcphost.serving.instructions import instructions_for
from mcphost.serving.linked_resources import LinkedResources
from mcphost.serving.listeners import Listeners
from mcphost.serving.listings import Listings
from mcphost.serving.outcomes import Outcomes
from mcphost.serving.questions import SessionQuestions
from mcphost.serving.relay import Relay
from mcphost.serving.sessions import Sessions
from mcphost.serving.subscriptions import Subscriptions
from mcphost.serving.tasks.book import TaskBook
from mcphost.serving.tasks.methods import TaskMethods
from mcphost.serving.tasks.runner import TaskRunner
from mcphost.serving.tool_search import IndexThread, ToolSearch
from mcphost.serving.traffic import traffic_of
from mcphost.store import Notice, Store
from mcphost.store.notices import ClientAnswered, RequestCancelled, SessionEnded, TaskChanged

_Method = tuple[type[shapes.Params], Callable[[Exchange, Any], Awaitable[Any]]]
_Methods = dict[Dialect, dict[str, _Method]]

# The HTTP status, and the JSON-RPC reply if there is one.
StatusAndReply = tuple[int, dict[str, Any] | None]


class Dispatcher:
    def __init__(
        self, config: Config, gate: Gate, store: Store, fleet: Fleet, outcomes: Outcomes, vault: AccountVault
    ) -> None:
        self._vault = vault
        self._store = store
        self._fleet = fleet
        self._outcomes = outcomes
        self._sessions = Sessions(store, config)
        self._questions = SessionQuestions(store)
        self._cancellations = Cancellations(store)
        self._listings = Listings(fleet.catalog)
        self._links = LinkedResources()
        self._checks = CallChecks(fleet.workers, config.server)
        self._index = IndexThread(fleet)
        self._tool_sets = config.toolsets
        self.subscriptions = Subscriptions(store, fleet, self._sessions, Listeners(self.rights_now))
        self.tasks = TaskRunner(TaskBook(store, config.tasks, outcomes.audit), fleet, outcomes, self.readmit)
        self.holds = Holds(self.readmit)
        self.configure(config, gate)

    def configure(self, config: Config, gate: Gate) -> None:
        self._gate, self._sessions.config, self._checks.server = gate, config, config.server
        # A plain request has no session to join, unless it is to be refused for that.
        self._joining = {Dialect.SESSION, Dialect.PLAIN} if config.sessions.required else {Dialect.SESSION}
        self.holds.configure(config)
        relay = Relay(self._store, self._fleet, self._checks, self._vault, config.server, self.holds)
        self.tasks.book.config = config.tasks
        tasks = TaskMethods(self.tasks, self._fleet, config)
        calls = Calls(self._fleet, relay, tasks, self._questions, self._links, self._outcomes.call_audit, config.server)
        common: dict[str, _Method] = {
            "tools/call": (shapes.CallTool, calls.call_tool),
            "resources/read": (shapes.ReadResource, calls.read_resource),
            "prompts/get": (shapes.GetPrompt, calls.get_prompt),
            "completion/complete": (shapes.Complete, calls.complete),
            "tools/list": (shapes.Page, partial(self._list, ItemKind.TOOL)),
            "resources/list": (shapes.Page, partial(self._list, ItemKind.RESOURCE)),
            "resources/templates/list": (shapes.Page, partial(self._list, ItemKind.TEMPLATE)),
            "prompts/list": (shapes.Page, partial(self._list, ItemKind.PROMPT)),
        }
        stateless: dict[str, _Method] = {
            **common,
            "server/discover": (shapes.Params, partial(self._discover, config.server.streaming)),
            "tasks/get": (shapes.AboutTask, tasks.get),
            "tasks/update": (shapes.UpdateTask, tasks.update),
            "tasks/cancel": (shapes.AboutTask, tasks.cancel),
        }
        older: dict[str, _Method] = {
            **common,
            "initialize": (shapes.Initialize, self._initialize),
            "ping": (shapes.Params, _ping),
            "logging/setLevel": (shapes.SetLevel, self._sessions.set_log_level),
        }
        if config.server.streaming:
            stateless["subscriptions/listen"] = shapes.Listen, self._listen
            older["resources/subscribe"] = shapes.Subscribe, self.subscriptions.subscribe
            older["resources/unsubscribe"] = shapes.Subscribe, self.subscriptions.unsubscribe
        self._methods = {Dialect.PLAIN: older, Dialect.SESSION: older, Dialect.STATELESS: stateless}
        search = ToolSearch(self._index, calls, config.server.ignore_arguments)
        searching: dict[str, _Method] = {
            "tools/call": (shapes.CallTool, search.call_tool),
            "tools/list": (shapes.Page, search.list_tools),
        }
        self._searching_methods = {dialect: methods | searching for dialect, methods in self._methods.items()}
        before, self._tool_sets, self._tool_set_rules = self._tool_sets, config.toolsets, tool_set_rules(config)
        self.subscriptions.listeners.follow_reload(before, config.toolsets)

    async def serve(self, exchange: Exchange) -> StatusAndReply:
        """Every failure becomes the dialect's error. Only the cancellation of the task escapes."""
        message, headers = exchange.message, exchange.headers
        try:
            if exchange.is_in_lockstep:
                await next_stage()
            if headers is not None:
                method = END_SESSION if exchange.purpose is Purpose.END_SESSION else message.method
                exchange.identity = identity = await self._gate.admit(
                    headers, exchange.address, method, exchange.resource, traffic_of(exchange, headers), message.size
                )
                if identity is None:
                    exchange.rights = ALL_RIGHTS  # A public list shows every item, and nothing else is public.
                else:
                    exchange.principal, exchange.rights = identity.principal, identity.rights
            if message.defect:
                raise message.defect
            if headers is not None and exchange.dialect in self._joining and message.method != "initialize":
                await self._sessions.join(exchange, headers.get("mcp-session-id"))
            if exchange.is_in_lockstep:
                await next_stage()
            result = await self._route(exchange, self._methods if exchange.tool_set is None else self._narrow(exchange))
            if exchange.is_in_lockstep:
                await next_stage()
        except asyncio.CancelledError:
            self._outcomes.refuse(exchange, cancelled())
            raise
        except Exception as error:
            refusal = self._outcomes.refuse(exchange, error)
            return refusal.render(exchange.dialect, message.method, message.id)
        self._outcomes.succeed(exchange)
        return (202, None) if result is None else (200, {"jsonrpc": "2.0", "id": message.id, "result": result})

    def _narrow(self, exchange: Exchange) -> _Methods:
        """Keep the request within its tool set. Returns the methods that are served there."""
        if (name := str(exchange.tool_set)) not in self._tool_sets:  # A reload has removed it meanwhile.
            raise unknown_item("tool set", name)
        exchange.rights = replace(exchange.rights, tool_set=self._tool_set_rules[name])
        return self._searching_methods if self._tool_sets[name].search else self._methods

    def rights_now(self, exchange: Exchange) -> Rights:
        """For a request that lasts: its rights under the roles and tool sets of the latest reload."""
        identity, name = exchange.identity, exchange.tool_set
        rights = self._gate.authenticator.roles.apply(identity).rights if identity else exchange.rights
        return replace(rights, tool_set=self._tool_set_rules.get(name, Rule(name))) if name else rights

    async def readmit(self, exchange: Exchange) -> None:
        """For a call that waits or lasts: bring its identity and rights up to date. Raises Refusal or StoreError."""
        if identity := exchange.identity:
            if exchange.identify_again:
                identity = await exchange.identify_again()
            elif exchange.headers is not None:
                identity = await self._gate.identify_again(exchange.headers, exchange.resource, identity)
            if identity is None:
                raise unauthorized()
            exchange.identity, exchange.principal = identity, identity.principal
        exchange.rights = self.rights_now(exchange)
        if exchange.item:
            require_use(exchange.rights, exchange.item.facts)

    def _route(self, exchange: Exchange, methods: _Methods) -> Awaitable[Any]:
        """Settle the revision and start the method. It gives the result, or None where no reply is due."""
        message, session = exchange.message, exchange.session
        if message.method is None or message.id is None:
            return self._route_one_way(exchange)
        shape, handle = methods[exchange.dialect].get(message.method) or (shapes.Params, _unknown_method)
        if exchange.dialect is Dialect.STATELESS:
            check_version(message, exchange.headers)
            params = shapes.read_params(message.params, shape)
            if params.meta.capabilities is None:
                raise Refusal(Fault.INVALID_PARAMS, f"Invalid params: _meta lacks {CAPABILITIES_KEY}")
            exchange.revision = STATELESS_REVISION
            exchange.capabilities, exchange.log_level = params.meta.capabilities, params.meta.log_level
        else:
            params = shapes.read_params(message.params, shape)
            if session is None:
                exchange.revision = (exchange.headers or {}).get("mcp-protocol-version", DEFAULT_REVISION)
            else:
                exchange.revision, exchange.capabilities = session.revision, session.capabilities
                exchange.log_level = session.log_level or "info"
        message.params.clear()  # what the method does not read is not kept while it runs
        if session or exchange.connection:
            return self._cancellations.watch(exchange, handle(exchange, params))
        return handle(exchange, params)

    async def _route_one_way(self, exchange: Exchange) -> None:
        """What gets no JSON-RPC reply: a session's stream or end, an answer to a question, or a notification."""
        if exchange.purpose is Purpose.STREAM_SESSION:
            await self.subscriptions.stream_session(exchange)
        elif exchange.purpose is Purpose.END_SESSION and exchange.session:
            await self._store.end_session(exchange.session.id)
        elif exchange.method is None:
            await self._questions.pass_on_answer(exchange)
        elif exchange.method == "notifications/cancelled":
            await self._cancellations.pass_on(exchange)

    def hear(self, notice: Notice) -> None:
        """Act on a notice from this host or another."""
        if isinstance(notice, ClientAnswered):
            self._questions.hear(notice)
        elif isinstance(notice, RequestCancelled | SessionEnded):
            self._cancellations.hear(notice)
        elif isinstance(notice, TaskChanged):
            self.tasks.hear(notice)
        self.subscriptions.listeners.hear(notice)

    async def _list(self, kind: ItemKind, exchange: Exchange, params: shapes.Page) -> Any:
        if self._listings.catalog is not self._fleet.catalog:
            self._listings = Listings(self._fleet.catalog)
        return self._listings.page(kind, exchange, params)

    async def _listen(self, exchange: Exchange, params: shapes.Listen) -> dict[str, Any]:
        if params.notifications.task_ids:
            require_tasks(exchange.capabilities)
            params.notifications.task_ids = []  # The acknowledgement leaves them out, so the client polls.
        return await self.subscriptions.listen(exchange, params)

    async def _initialize(self, exchange: Exchange, params: shapes.Initialize) -> dict[str, Any]:
        greeting = await self._sessions.initialize(exchange, params)
        return greeting | instructions_for(exchange, self._fleet.catalog)

    async def _discover(self, streaming: bool, exchange: Exchange, params: shapes.Params) -> dict[str, Any]:
        fields = {"supportedVersions": REVISIONS, "capabilities": server_capabilities(STATELESS_REVISION, streaming)}
        instructions = instructions_for(exchange, self._fleet.catalog)
        return translate_fields({**fields, **instructions}, STATELESS_REVISION, cacheable=True)


async def _ping(exchange: Exchange, params: shapes.Params) -> dict[str, Any]:
    return {}


async def _unknown_method(exchange: Exchange, params: shapes.Params) -> None:
    raise Refusal(Fault.UNKNOWN_METHOD, f"Method not found: {shorten(str(exchange.method))}")
