"""`search_tools` and `call_tool`: the two tools that a tool set with `search = true` lists in place of its own."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw

from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.fleet import Fleet
from mcphost.protocol import params as shapes
from mcphost.protocol.errors import Fault, Refusal, shorten
from mcphost.protocol.results import TextBlock, ToolResult
from mcphost.protocol.translate import translate_fields, translate_item, translate_result
from mcphost.serving.calls import Calls
from mcphost.serving.exchange import Exchange
from mcphost.serving.listings import unknown_cursor
from mcphost.serving.tool_index import ToolIndex

T = TypeVar("T")

MAX_QUERY_LENGTH = 4000
DEFAULT_LIMIT, MAX_LIMIT = 5, 50
_MOST_NAMED_PLUGINS = 50

_SEARCH_TOOLS: dict[str, Any] = {
    "name": "search_tools",
    "description": "Find tools by keywords, and get their descriptions and input schemas, best first. "
    "Run one with call_tool. If none fits, search again with other words.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "query": {
                "type": "string",
                "maxLength": MAX_QUERY_LENGTH,
                "description": "What the tool should do, such as 'list open invoices', or its name.",
            },
            "limit": {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT},
        },
        "required": ["query"],
        "additionalProperties": False,
    },
    "outputSchema": {
        "type": "object",
        "properties": {"tools": {"type": "array", "items": {"type": "object"}}},
        "required": ["tools"],
    },
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}
_CALL_TOOL: dict[str, Any] = {
    "name": "call_tool",
    "description": "Run a tool that search_tools has found.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The tool's name."},
            "arguments": {"type": "object", "additionalProperties": True, "description": "As its inputSchema says."},
        },
        "required": ["name"],
        "additionalProperties": False,
    },
}


class IndexThread:
    """Indexing and searching happen here, off the event loop. The first use after a change of catalog indexes it."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._thread = ThreadPoolExecutor(1, "tool-index")
        self._indexed: tuple[Catalog, ToolIndex] | None = None

    async def run(self, work: Callable[[ToolIndex], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, lambda: work(self._index()))

    def _index(self) -> ToolIndex:
        catalog = self._fleet.catalog
        if self._indexed is None or self._indexed[0] is not catalog:
            self._indexed = catalog, ToolIndex(list(catalog.tools.values()))
        return self._indexed[1]


class ToolSearch:
    def __init__(self, index: IndexThread, calls: Calls, ignored: Collection[str]) -> None:
        """`ignored` names the arguments that some clients add to every call."""
        self._index = index
        self._calls = calls
        self._search_reader = _reader(
            ignored,
            ("query", Annotated[str, Meta(max_length=MAX_QUERY_LENGTH)]),
            ("limit", Annotated[int, Meta(ge=1, le=MAX_LIMIT)] | None, None),
        )
        self._call_reader = _reader(ignored, ("name", shapes.Name), ("arguments", Raw, Raw(b"null")))

    async def list_tools(self, exchange: Exchange, params: shapes.Page) -> dict[str, Any]:
        """A model must know what there is to search for, so the plugins are named."""
        if params.cursor:
            raise unknown_cursor()
        counts = await self._index.run(lambda index: Counter(tool.plugin for tool in index.usable(exchange.rights)))
        named = ", ".join(f"{plugin} ({count})" for plugin, count in counts.most_common(_MOST_NAMED_PLUGINS))
        description = _SEARCH_TOOLS["description"] + (f" There are tools for: {named}." if named else "")
        tools = [_SEARCH_TOOLS | {"description": description}, _CALL_TOOL]
        listed = [translate_item(tool, exchange.revision) for tool in tools]
        return translate_fields({"tools": listed}, exchange.revision, cacheable=True)

    async def call_tool(self, exchange: Exchange, params: shapes.CallTool) -> Any:
        """`call_tool` is unwrapped, and from then on is a direct call of the tool that it names."""
        if params.name == "search_tools":
            return await self._search(exchange, _read(self._search_reader, exchange, params))
        if params.name == "call_tool":
            inner = _read(self._call_reader, exchange, params)
            params.name, params.arguments, exchange.message.arguments = inner.name, None, _object_in(inner.arguments)
            exchange.is_indirect = True
            del inner  # The checked copy of the arguments will be the only one.
        return await self._calls.call_tool(exchange, params)

    async def _search(self, exchange: Exchange, asked: Any) -> Any:
        revision, limit = exchange.revision, asked.limit or DEFAULT_LIMIT
        tools = await self._index.run(lambda index: index.search(asked.query, exchange.rights, limit))
        found = msgspec.json.encode(
            {"tools": [Raw(each.entries[revision]) for each in tools if revision in each.entries]}
        )
        result = ToolResult(content=[TextBlock(found.decode())], structured_content=Raw(found))
        return translate_result(result, revision, declares_object=True)


def _reader(ignored: Collection[str], *fields: Any) -> msgspec.json.Decoder[Any]:
    """It decodes only `fields`, since a long call may hold millions of values, and refuses any member but `ignored`."""
    others = sorted({*ignored} - {field[0] for field in fields})
    skipped = [(f"ignored{n}", Raw, msgspec.field(default=Raw(), name=name)) for n, name in enumerate(others)]
    shape = msgspec.defstruct("Arguments", [*fields, *skipped], forbid_unknown_fields=True)
    return msgspec.json.Decoder(shape, strict=False)


def _read(reader: msgspec.json.Decoder[Any], exchange: Exchange, params: shapes.CallTool) -> Any:
    try:
        return reader.decode(exchange.message.arguments or msgspec.json.encode(params.arguments or {}))
    except (ValueError, RecursionError) as error:
        raise Refusal(Fault.INVALID_ARGUMENTS, f"Invalid arguments: {shorten(str(error))}") from None


def _object_in(arguments: Raw) -> Raw | None:
    """Models often send an object as a string of JSON."""
    try:
        if memoryview(arguments)[0] == ord('"'):
            arguments = msgspec.json.decode(msgspec.json.decode(arguments, type=str), type=Raw)
        if memoryview(arguments)[0] == ord("{"):
            return arguments
        msgspec.json.decode(arguments, type=None)  # Only null is left to accept.
    except (ValueError, RecursionError):
        raise Refusal(Fault.INVALID_ARGUMENTS, "Invalid arguments: `arguments` must be an object") from None
    return None
