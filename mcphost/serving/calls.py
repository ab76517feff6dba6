"""The methods that reach a plugin. Each finds the item, checks the caller and the arguments, and checks the result."""

from typing import Any

from msgspec import UNSET

from mcphost.hosting.catalog.items import Item, Kind
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.fleet import Fleet
from mcphost.protocol import params as shapes
from mcphost.protocol import uris
from mcphost.protocol.errors import Fault, Refusal, shorten
from mcphost.protocol.headers import check_param_headers
from mcphost.protocol.results import CompletionResult, PromptResult, ResourceResult, Result, TextBlock, ToolResult
from mcphost.protocol.revisions import Dialect
from mcphost.protocol.translate import translate_fields, translate_result
from mcphost.serving.exchange import Exchange
from mcphost.serving.relay import Relay


def unknown_resource(uri: str) -> Refusal:
    return Refusal(Fault.UNKNOWN_RESOURCE, f"Resource not found: {shorten(uri)}", {"uri": uri})


class Calls:
    def __init__(self, fleet: Fleet, relay: Relay) -> None:
        self._fleet = fleet
        self._relay = relay

    async def call_tool(self, exchange: Exchange, params: shapes.CallTool) -> Result:
        tool = _claim(exchange, self._fleet.catalog.tools.get(params.name), "tool", params.name)
        arguments = params.arguments or {}
        if tool.param_headers and exchange.dialect is Dialect.STATELESS and exchange.headers is not None:
            check_param_headers(exchange.headers, tool.param_headers, arguments)
            arguments = self._relay.accept_arguments(tool, arguments)  # which may unpack an object sent as a string
            check_param_headers(exchange.headers, tool.param_headers, arguments)
        else:
            arguments = self._relay.accept_arguments(tool, arguments)
        body = {"name": tool.own_key, "arguments": arguments}
        result = await self._relay.converse(exchange, tool, params, body, ToolResult)
        if result.result_type == "input_required":
            return result
        tool = exchange.item or tool  # the version that answered
        if result.is_error:
            if tool.masks_errors:
                raise PluginFailure(" ".join(b.text for b in result.content or () if isinstance(b, TextBlock)))
            exchange.is_tool_error = True
        elif tool.output is not None:
            if result.structured_content is UNSET:
                raise PluginFailure("the result has no structured content, though the tool has an output schema")
            if not tool.output.is_valid(result.structured_content):
                failed = tool.output.keywords_failed(result.structured_content)
                raise PluginFailure(f"the result fails its output schema at {failed}")
        return translate_result(result, exchange.revision, tool.output.schema if tool.output else None)

    async def read_resource(self, exchange: Exchange, params: shapes.ReadResource) -> Result:
        if (found := self._fleet.catalog.find_resource(params.uri)) is None:
            raise unknown_resource(params.uri)
        item, variables = found
        exchange.claim(item)
        body = {"uri": item.own_key if item.kind is Kind.RESOURCE else params.uri, "arguments": variables}
        try:
            result = await self._relay.converse(exchange, item, params, body, ResourceResult)
        except Refusal as refusal:
            raise unknown_resource(params.uri) if refusal.fault is Fault.UNKNOWN_RESOURCE else refusal from None
        if result.result_type == "input_required":
            return result
        asked = uris.canonical(params.uri)
        for contents in result.contents or ():
            contents.uri = uris.canonical(contents.uri)
            if contents.uri == asked and exchange.dialect is Dialect.PLAIN:
                contents.uri = params.uri
        return translate_result(result, exchange.revision)

    async def get_prompt(self, exchange: Exchange, params: shapes.GetPrompt) -> Result:
        prompt = _claim(exchange, self._fleet.catalog.items[Kind.PROMPT].get(params.name), "prompt", params.name)
        body = {"name": prompt.own_key, "arguments": self._relay.accept_arguments(prompt, params.arguments or {})}
        result = await self._relay.converse(exchange, prompt, params, body, PromptResult)
        return result if result.result_type == "input_required" else translate_result(result, exchange.revision)

    async def complete(self, exchange: Exchange, params: shapes.Complete) -> dict[str, Any]:
        items = self._fleet.catalog.items
        if isinstance(params.ref, shapes.PromptReference):
            item = _claim(exchange, items[Kind.PROMPT].get(params.ref.name), "prompt", params.ref.name)
            params.ref.name = item.own_key
        else:
            key = uris.canonical_template(params.ref.uri)
            item = _claim(exchange, items[Kind.TEMPLATE].get(key) or items[Kind.RESOURCE].get(key), "template", key)
            params.ref.uri = item.own_key
        body = {"ref": params.ref, "argument": params.argument, "context": params.context}
        result = await self._relay.send(exchange, item, params, body, CompletionResult)
        return translate_fields({"completion": result.completion}, exchange.revision)


def _claim(exchange: Exchange, item: Item | None, noun: str, name: str) -> Item:
    if item is None:
        raise Refusal(Fault.UNKNOWN_ITEM, f"Unknown {noun}: {shorten(name)}")
    exchange.claim(item)
    return item
