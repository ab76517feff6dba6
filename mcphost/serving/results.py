"""A plugin's reply: checked against MCP and the tool's output schema, then translated for the client.

These functions need nothing of the host, so reading can also run in a worker process.
"""

from typing import TYPE_CHECKING

import msgspec
from msgspec import UNSET, Struct

from mcphost.hosting.catalog.check_cost import MAX_LOOP_BYTES
from mcphost.hosting.catalog.validation import Checker
from mcphost.hosting.errors import PluginFailure, ToolRefused
from mcphost.protocol import uris
from mcphost.protocol.broken_text import with_valid_utf8
from mcphost.protocol.json_size import count_marks, count_values, has_few_brackets, may_hold_long_numbers
from mcphost.protocol.messages import SHORT_BYTES
from mcphost.protocol.results import (
    COPIED_BY_HOST,
    CompletionResult,
    Content,
    LinkBlock,
    PromptResult,
    ResourceBlock,
    ResourceResult,
    Result,
    TextBlock,
    ToolResult,
)
from mcphost.protocol.translate import translate_result
from mcphost.workers.jobs import NeedsWorker

if TYPE_CHECKING:  # A worker would get asyncio and OpenSSL with it.
    from mcphost.loop_turns import LoopTurns

_LOOP_VALUES = 50_000
_MOST_LINKS, _MOST_LINKED_CHARACTERS = 1000, 256_000
_FLAT_LOOP_BYTES = 1536 * 2**10  # numbers and strings decode far faster than lists and objects
_WRITING_SECONDS_PER_BYTE = 1e-9  # about what the transport goes on to spend on a result

_DECODERS: dict[str, msgspec.json.Decoder[Result]] = {
    "tools/call": msgspec.json.Decoder(ToolResult),
    "resources/read": msgspec.json.Decoder(ResourceResult),
    "prompts/get": msgspec.json.Decoder(PromptResult),
    "completion/complete": msgspec.json.Decoder(CompletionResult),
}


class _UnreadToolResult(ToolResult):
    """Its data is passed on as text, which takes a tenth of the memory and need not be encoded again."""

    structured_content: msgspec.Raw = msgspec.Raw(b"null")

    def __post_init__(self) -> None:
        text = str(self.structured_content, "utf-8")  # This also raises for text in another encoding.
        if text == "null":
            self.structured_content = UNSET  # type: ignore[assignment]
        elif "\r" in text:  # It is white space to JSON, but would end a line of an event stream.
            self.structured_content = msgspec.Raw(text.replace("\r", ""))
        super().__post_init__()


_UNREAD_DATA: msgspec.json.Decoder[Result] = msgspec.json.Decoder(_UnreadToolResult)


class NeedsTurns(Exception):
    """A reply is too long to read in one go."""


class ResultRules(Struct):
    method: str
    revision: str
    output: Checker | None
    masks_errors: bool
    plain_uri: str | None  # a plain client's spelling of the resource, which its result repeats
    links: list[str] | None = None  # if it is a list, reading adds the URIs that the result links to
    max_bytes_with_copy: int | None = None  # if it is set, data that comes alone gets its text copy, up to this in all


def read_on_loop(reply: msgspec.Raw, rules: ResultRules) -> Result:
    """A result that asks for input is returned as it came. Raises PluginFailure, NeedsTurns or NeedsWorker."""
    size = len(reply)
    if rules.output is not None:
        rules.output.require_quick(size)
    if size > MAX_LOOP_BYTES:
        if size > _FLAT_LOOP_BYTES:
            raise NeedsTurns
        if not _is_mostly_strings(reply):
            raise NeedsWorker
    return _read(reply, rules, size, _DECODERS[rules.method])


async def read_in_turns(reply: msgspec.Raw, rules: ResultRules, caller: str, turns: "LoopTurns") -> Result:
    """The same after NeedsTurns, with room for other callers between the steps."""
    if not await turns.run(caller, _is_mostly_strings, reply):
        raise NeedsWorker
    result = await turns.run(caller, _read, reply, rules, len(reply), _DECODERS[rules.method])
    await turns.run(caller, turns.charge, len(reply) * _WRITING_SECONDS_PER_BYTE)
    return result


def _is_mostly_strings(reply: msgspec.Raw) -> bool:
    """A piece at a time, since copying many megabytes at once costs more than looking at them."""
    text, marks = memoryview(reply), 0
    for start in range(0, len(text), _FLAT_LOOP_BYTES):
        piece = bytes(text[start : start + _FLAT_LOOP_BYTES])
        marks += 0 if len(text) <= _FLAT_LOOP_BYTES and has_few_brackets(piece) else count_marks(piece)
        if marks > _LOOP_VALUES or may_hold_long_numbers(piece):
            return False
    return True


def read_in_worker(reply: msgspec.Raw, rules: ResultRules) -> tuple[Result | msgspec.Raw, list[str] | None]:
    """The same, with the links. A result that the host only passes on comes back as JSON, which costs it nothing."""
    needs_no_data = rules.method == "tools/call" and rules.output is None and _is_dense(reply)
    result = _read(reply, rules, None, _UNREAD_DATA if needs_no_data else _DECODERS[rules.method])
    if result.result_type != "input_required" and not (isinstance(result, ToolResult) and result.is_error):
        return msgspec.Raw(msgspec.json.encode(result)), rules.links
    if _is_dense(reply):
        raise PluginFailure(f"its error result or its questions hold more than {_LOOP_VALUES} values")
    return result, rules.links


def _is_dense(reply: msgspec.Raw) -> bool:
    return count_values(reply, _LOOP_VALUES) > _LOOP_VALUES


def _read(
    reply: msgspec.Raw, rules: ResultRules, size_on_loop: int | None, decoder: msgspec.json.Decoder[Result]
) -> Result:
    checked = _read_plain_data(reply, rules.output) if rules.output and len(reply) > SHORT_BYTES else None
    try:
        result = checked or decoder.decode(reply)
    except (ValueError, RecursionError):
        result = _decode_mended(reply, decoder, size_on_loop)
    if isinstance(result, CompletionResult):
        result = CompletionResult(result.completion)
    elif result.result_type == "input_required":
        return result
    elif isinstance(result, ToolResult):
        if not checked:
            _check_tool_result(result, rules, size_on_loop)
        if result.content is None and rules.max_bytes_with_copy and result.structured_content is not UNSET:
            _add_text_copy(result, len(reply), rules.max_bytes_with_copy)
    elif isinstance(result, ResourceResult):
        asked = rules.plain_uri and uris.canonical(rules.plain_uri)
        for contents in result.contents or ():
            uri = uris.canonical(contents.uri)
            contents.uri = rules.plain_uri if rules.plain_uri and uri == asked else uri
    if rules.links is not None:
        _add_links(result, rules.links)
    return translate_result(result, rules.revision, rules.output.describes_object if rules.output else None)


def _read_plain_data(reply: msgspec.Raw, output: Checker) -> ToolResult | None:
    """A tool's complete result, if its data can be checked without making dicts of it."""
    try:
        result = _UNREAD_DATA.decode(reply) if output.typed_decoder else None
    except (ValueError, RecursionError):
        return None
    if not isinstance(result, _UnreadToolResult) or result.is_error or result.result_type == "input_required":
        return None
    is_valid = result.structured_content and output.read_if_plain(result.structured_content) is not UNSET
    return result if is_valid else None


def _add_text_copy(result: ToolResult, reply_bytes: int, max_bytes: int) -> None:
    if reply_bytes > COPIED_BY_HOST.stop + SHORT_BYTES:  # The host's budgets count only what a plugin has sent.
        raise PluginFailure("the result is not valid MCP: content is missing")
    if not isinstance(data := result.structured_content, msgspec.Raw):
        data = msgspec.Raw(msgspec.json.encode(data))
    copy, room = TextBlock(str(data, "utf-8")), max_bytes - reply_bytes
    # Escapes at most double the copy, so it is measured only near the limit.
    if 2 * len(data) > room and len(msgspec.json.encode(copy.text)) > room:
        raise PluginFailure(f"its result, with the text copy, is more than max_result_bytes ({max_bytes})")
    result.content = [copy]
    if not result.is_error:  # An error's data stays decoded, to be searched for secrets.
        result.structured_content = data


def _decode_mended(reply: msgspec.Raw, decoder: msgspec.json.Decoder[Result], size_on_loop: int | None) -> Result:
    """A second try, in case all that is wrong is text in another encoding."""
    if (size_on_loop or 0) > MAX_LOOP_BYTES:
        raise NeedsWorker
    try:
        return decoder.decode(with_valid_utf8(bytes(reply)))
    except (ValueError, RecursionError) as error:
        raise PluginFailure(f"the result is not valid MCP: {error}") from None


def _add_links(result: Result, links: list[str]) -> None:
    """As many as the event loop can afford to remember."""
    blocks: list[Content] = []
    if isinstance(result, ToolResult):
        blocks = result.content or []
    elif isinstance(result, PromptResult):
        blocks = [message.content for message in result.messages or ()]
    room = _MOST_LINKED_CHARACTERS
    for block in blocks:
        if type(block) is LinkBlock or type(block) is ResourceBlock:
            uri = block.uri if isinstance(block, LinkBlock) else block.resource.uri
            if len(uri) <= min(room, uris.MAX_URI_LENGTH) and len(links) < _MOST_LINKS:
                links.append(uri)
                room -= len(uri)


def _check_tool_result(result: ToolResult, rules: ResultRules, size_on_loop: int | None) -> None:
    if result.structured_content is None and not (rules.output and rules.output.is_valid(None)):
        result.structured_content = UNSET  # Many servers write null for a member that they leave out.
    if result.is_error:
        if rules.masks_errors:
            raise ToolRefused(" ".join(each.text for each in result.content or () if isinstance(each, TextBlock)))
        data = result.structured_content
        if data is not UNSET and rules.output and not rules.output.is_valid(data):
            result.structured_content = UNSET  # Clients check it even in an error, and would lose the text.
    elif rules.output is not None:
        if result.structured_content is UNSET:
            raise PluginFailure("the result has no structured content, though the tool has an output schema")
        if not rules.output.is_valid(result.structured_content):
            failed = rules.output.keywords_failed(result.structured_content, size_on_loop)
            raise PluginFailure(f"the result fails its output schema at {failed}")
