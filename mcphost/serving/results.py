"""A plugin's reply: checked against MCP and the tool's output schema, then translated for the client."""

import msgspec
from msgspec import UNSET

from mcphost.hosting.catalog.items import Item
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol import uris
from mcphost.protocol.results import CompletionResult, PromptResult, ResourceResult, Result, TextBlock, ToolResult
from mcphost.protocol.translate import translate_result
from mcphost.serving.item_call import ItemCall

_DECODERS: dict[str, msgspec.json.Decoder[Result]] = {
    "tools/call": msgspec.json.Decoder(ToolResult),
    "resources/read": msgspec.json.Decoder(ResourceResult),
    "prompts/get": msgspec.json.Decoder(PromptResult),
    "completion/complete": msgspec.json.Decoder(CompletionResult),
}


def read_result(call: ItemCall, reply: msgspec.Raw) -> Result:
    """A result that asks for input is returned as it came. Raises PluginFailure."""
    try:
        result = _DECODERS[call.method].decode(reply)
    except (ValueError, RecursionError) as error:
        raise PluginFailure(f"the result is not valid MCP: {error}") from None
    if isinstance(result, CompletionResult):
        result = CompletionResult(result.completion)
    elif result.result_type == "input_required":
        return result
    elif isinstance(result, ToolResult):
        _check_tool_result(result, call.item)
    elif isinstance(result, ResourceResult):
        for contents in result.contents or ():
            contents.uri = uris.canonical(contents.uri)
            if call.plain_uri is not None and contents.uri == uris.canonical(call.plain_uri):
                contents.uri = call.plain_uri
    return translate_result(result, call.revision, call.item.output.schema if call.item.output else None)


def _check_tool_result(result: ToolResult, tool: Item) -> None:
    if result.is_error:
        if tool.masks_errors:
            raise PluginFailure(" ".join(each.text for each in result.content or () if isinstance(each, TextBlock)))
    elif tool.output is not None:
        if result.structured_content is UNSET:
            raise PluginFailure("the result has no structured content, though the tool has an output schema")
        if not tool.output.is_valid(result.structured_content):
            failed = tool.output.keywords_failed(result.structured_content)
            raise PluginFailure(f"the result fails its output schema at {failed}")
