"""The methods that reach a plugin. Each finds its item, and turns the request into an ItemCall for the relay."""

from functools import partial
from typing import Any

from mcphost.access.policy import may_use
from mcphost.config.model import ServerConfig
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.fleet import Fleet
from mcphost.protocol import params as shapes
from mcphost.protocol import uris
from mcphost.protocol.channel import CallOrigin
from mcphost.protocol.errors import Fault, Refusal, unknown_item, unknown_resource
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.results import ToolResult
from mcphost.protocol.revisions import Dialect
from mcphost.protocol.tasks import require_tasks, supports_tasks
from mcphost.redaction import redactor_for_callers
from mcphost.serving.call_audit import CallAudit
from mcphost.serving.error_results import without_secrets
from mcphost.serving.exchange import Exchange
from mcphost.serving.item_call import ItemCall, site_url_of
from mcphost.serving.linked_resources import LinkedResources
from mcphost.serving.progress import CallReports
from mcphost.serving.questions import SessionQuestions
from mcphost.serving.relay import Relay, Resumption
from mcphost.serving.tasks.methods import TaskMethods


class Calls:
    def __init__(
        self,
        fleet: Fleet,
        relay: Relay,
        tasks: TaskMethods,
        questions: SessionQuestions,
        links: LinkedResources,
        audit: CallAudit,
        server: ServerConfig,
    ) -> None:
        self._tasks = tasks
        self._links = links
        self._audit = audit
        self._fleet = fleet
        self._relay = relay
        self._questions = questions
        self._passed_headers = server.pass_headers
        self._endpoint = server.endpoint

    async def call_tool(self, exchange: Exchange, params: shapes.CallTool) -> Any:
        tool = self._fleet.catalog.tools.get(params.name)
        if tool is None:
            exchange.unknown_tool = params.name
            raise unknown_item("tool", params.name)
        body: dict[str, Any] = {"name": tool.own_key, "arguments": exchange.message.arguments or params.arguments or {}}
        exchange.message.arguments = None  # the checked copy will be the only one
        if self._audit.trail.config.arguments:
            self._audit.note_arguments(exchange, tool, body["arguments"])
        call = self._call_of(tool, body, exchange, params)
        if (tool.task or "extensions" in exchange.capabilities) and self._becomes_task(call, exchange):
            resumption = await self._relay.admit(call)
            message = "Waiting for approval" if self._relay.needs_approval(call) else None
            return await self._tasks.create(exchange, call, partial(self._carry_task, call, resumption), message)
        result = await self._relay.run(call)
        if call.links or (type(result) is ToolResult and result.is_error):
            return self._tidied(result, call, exchange)
        return result

    def _becomes_task(self, call: ItemCall, exchange: Exchange) -> bool:
        tool = call.item
        if not supports_tasks(call.capabilities):
            # A command or a test waits for the result itself. A caller without access must learn nothing of the tool.
            is_client = exchange.headers is not None or exchange.connection is not None
            if tool.task == "required" and is_client and may_use(call.rights, tool.facts):
                require_tasks(call.capabilities)
            return False
        if self._relay.needs_approval(call):
            return True
        # The questions that come before the handler also come before the task, as the extension advises.
        return tool.task is not None and bool(call.answers or not tool.asks_first)

    async def _carry_task(self, call: ItemCall, resumption: Resumption, exchange: Exchange) -> Any:
        return self._tidied(await self._relay.carry(call, resumption), call, exchange)

    def _tidied(self, result: Any, call: ItemCall, exchange: Exchange) -> Any:
        """A tool's result, with its links remembered, and with no secrets in it if it is an error."""
        if call.links:
            self._links.remember(call.origin.principal.id, call.item, call.links)
        if type(result) is ToolResult and result.is_error:
            exchange.is_tool_error = True
            if self._fleet.secrets.has_any(plugin := call.item.plugin):
                return without_secrets(result, partial(self._fleet.secrets.hide_from_caller, plugin))
        return result

    async def read_resource(self, exchange: Exchange, params: shapes.ReadResource) -> Any:
        catalog = self._fleet.catalog
        linked_by = self._links.source_of(exchange.caller.id, params.uri, catalog)
        if (found := catalog.find_resource(params.uri, linked_by)) is None:
            raise unknown_resource(params.uri)
        item, variables = found
        body: dict[str, Any] = {
            "uri": item.own_key if item.kind is ItemKind.RESOURCE else params.uri,
            "arguments": variables,
        }
        if item.kind.group != "resources":
            body = {"uri": params.uri}  # The tool or prompt only lends its scopes, and checks no arguments.
        call = self._call_of(item, body, exchange, params)
        call.plain_uri = params.uri if exchange.dialect is Dialect.PLAIN else None
        try:
            return await self._relay.run(call)
        except Refusal as refusal:
            raise unknown_resource(params.uri) if refusal.fault is Fault.UNKNOWN_RESOURCE else refusal from None

    async def get_prompt(self, exchange: Exchange, params: shapes.GetPrompt) -> Any:
        prompt = self._fleet.catalog.items[ItemKind.PROMPT].get(params.name)
        if prompt is None:
            raise unknown_item("prompt", params.name)
        body = {"name": prompt.own_key, "arguments": params.arguments or {}}
        result = await self._relay.run(call := self._call_of(prompt, body, exchange, params))
        if call.links:
            self._links.remember(call.origin.principal.id, call.item, call.links)
        return result

    async def complete(self, exchange: Exchange, params: shapes.Complete) -> Any:
        items, ref = self._fleet.catalog.items, params.ref
        if isinstance(ref, shapes.PromptReference):
            if (item := items[ItemKind.PROMPT].get(ref.name)) is None:
                raise unknown_item("prompt", ref.name)
            ref.name = item.own_key
        else:
            key = uris.canonical_template(ref.uri)
            if (item := items[ItemKind.TEMPLATE].get(key) or items[ItemKind.RESOURCE].get(key)) is None:
                raise unknown_item("template", key)
            ref.uri = item.own_key
        body = {"ref": ref, "argument": params.argument, "context": params.context}
        return await self._relay.run(self._call_of(item, body, exchange, params))

    def _call_of(self, item: Item, body: dict[str, Any], exchange: Exchange, params: shapes.Params) -> ItemCall:
        exchange.item, headers = item, exchange.headers
        origin = CallOrigin(item.own_key, exchange.caller, exchange.request_id, exchange.address)
        if self._passed_headers and headers:
            origin.headers = {name: headers[name] for name in self._passed_headers if name in headers}
        call = ItemCall(
            exchange.method or "",
            item,
            self._fleet.catalog,
            body,
            origin,
            exchange.revision,
            exchange.capabilities,
            exchange.message.size,
            exchange.rights,
            exchange,
        )
        if item.personal:
            call.site_url = site_url_of(exchange, self._endpoint)
            call.redactor = redactor_for_callers()
        if item.is_foreign:
            call.links, origin.server_meta = [], params.meta.for_server()
        if exchange.dialect is Dialect.STATELESS:
            call.is_stateless, call.routing_headers = True, None if exchange.is_indirect else headers
        elif exchange.outlet is not None:
            call.ask = partial(self._questions.ask, exchange)
        if isinstance(params, shapes.Resumable) and (params.request_state is not None or params.input_responses):
            call.sealed_state = params.request_state
            call.answers = params.input_responses if call.is_stateless else None
        progress_token = params.meta.progress_token
        if exchange.outlet is not None and (exchange.log_level or progress_token is not None):
            call.log_level, call.wants_progress = exchange.log_level, progress_token is not None
            reports = CallReports(self._fleet.secrets, call.redactor, exchange, item.plugin, progress_token)
            call.observer = reports.pass_on
        if exchange.trace:
            exchange.trace.pass_to(exchange, call)
        return call
