"""A tool's result as a page shows it: texts, tables and images, each cut to what a browser can lay out quickly."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct

from mcphost.protocol.errors import shorten
from mcphost.protocol.json_size import is_too_deep
from mcphost.protocol.results import InputRequest

MAX_PARTS = 30
MAX_TEXT = 100_000  # characters in all the texts, and again in all the tables
MAX_ROWS, MAX_COLUMNS = 200, 30
MAX_IMAGES_TEXT = 8 * 2**20
_MAX_CELL = 500
_MAX_DECODED_BYTES = 2**20
_IMAGE_TYPES = frozenset(f"image/{each}" for each in ("png", "jpeg", "gif", "webp", "avif", "bmp", "svg+xml"))


class Text(Struct):
    text: str
    label: str = ""
    left_out: int = 0  # characters


class Table(Struct):
    label: str
    columns: list[str]
    rows: list[list[str]]
    row_count: int
    column_count: int


class Image(Struct):
    url: str
    label: str


class Mention(Struct):
    """Of something that is not shown."""

    text: str


Part = Text | Table | Image | Mention


class _Block(Struct, rename="camel"):
    """Any content block, or a resource's contents. The host has checked it."""

    type: str = "resource"
    text: str | None = None
    data: str | None = None
    blob: str | None = None
    mime_type: str | None = None
    uri: str = ""
    name: str = ""
    resource: "_Block | None" = None


class _Result(Struct, rename="camel"):
    content: list[Raw] = []
    structured_content: Raw = Raw(b"null")
    is_error: bool | None = None
    result_type: str | None = None
    input_requests: dict[str, InputRequest] = {}
    request_state: str | None = None


class ShownResult(Struct):
    is_error: bool
    parts: list[Part]
    json: Text
    questions: dict[str, InputRequest] | None  # None if the result is complete
    state: str | None


def show_result(result: Any) -> ShownResult:
    """A long result takes a while, so this belongs in a thread."""
    encoded = msgspec.json.encode(result)
    read = msgspec.json.decode(encoded, type=_Result)
    whole = msgspec.json.format(encoded, indent=2) if len(encoded) <= MAX_TEXT else encoded
    json = Text(whole[:MAX_TEXT].decode(errors="ignore"), left_out=max(0, len(whole) - MAX_TEXT))
    parts = list(_PartMaker().parts_of(read))
    if len(parts) > MAX_PARTS or len(read.content) > MAX_PARTS:
        parts[MAX_PARTS:] = [Mention(f"Only the first {MAX_PARTS} parts are shown.")]
    questions = read.input_requests if read.result_type == "input_required" else None
    return ShownResult(bool(read.is_error), parts, json, questions, read.request_state)


class _PartMaker:
    def __init__(self) -> None:
        self._text_room, self._table_room, self._image_room = MAX_TEXT, MAX_TEXT, MAX_IMAGES_TEXT

    def parts_of(self, result: _Result) -> Iterator[Part]:
        """Most tools give their data twice, as text too. It is shown once."""
        data, shown = _decoded(result.structured_content), []
        for block in (msgspec.json.decode(each, type=_Block) for each in result.content[:MAX_PARTS]):
            value = _decoded(block.text or "") if block.type == "text" else UNSET
            shown += [block.text, value]
            yield from self._data(value) if value and isinstance(value, dict | list) else [self._block(block)]
        if data is UNSET and not result.content:
            yield self._text(bytes(result.structured_content).decode())
        elif data not in (UNSET, None, *shown) and not any(data == {"result": each} for each in shown):
            yield from self._data(data)

    def _block(self, block: _Block) -> Part:
        if block.type == "resource_link":
            return Mention(f"A link to the resource {shorten(block.name)}: {shorten(block.uri, 2000)}")
        block = block.resource or block
        if block.text is not None:
            return self._text(block.text, shorten(block.uri))
        data, kind = block.data or block.blob or "", (block.mime_type or "").lower()
        label = f"{shorten(block.uri)} {shorten(kind) or 'data'}, {len(data.rstrip('=')) * 3 // 4:,} bytes".lstrip()
        if kind not in _IMAGE_TYPES or len(data) > self._image_room:
            return Mention(f"Not shown here: {label}")
        self._image_room -= len(data)
        return Image(f"data:{kind};base64,{data}", label)

    def _text(self, text: str, label: str = "") -> Text:
        shown = text[: self._text_room]
        self._text_room -= len(shown)
        return Text(shown, label, len(text) - len(shown))

    def _data(self, value: Any) -> Iterator[Part]:
        if table := self._records("", value):
            yield table
        elif not (isinstance(value, dict) and value):
            yield self._text(msgspec.json.format(msgspec.json.encode(value), indent=2).decode())
        else:
            rest, columns, rows = dict(value), value.get("columns"), value.get("rows", [])
            if isinstance(columns, list) and columns and _are_all(rows, list) and {*map(len, rows)} == {len(columns)}:
                names = [each.get("name", each) if isinstance(each, dict) else each for each in rest.pop("columns")]
                yield self._table("", names, rest.pop("rows"))
            for name in list(rest)[:MAX_ROWS]:
                if table := self._records(name, rest[name]):
                    yield table
                    del rest[name]
            if rest:
                yield self._table("", ["Field", "Value"], [*map(list, rest.items())])

    def _records(self, label: str, value: Any) -> Table | None:
        if not _are_all(value, dict):
            return None
        if not (columns := list(dict.fromkeys(name for each in value[:MAX_ROWS] for name in each))):
            return None
        rows = [[each.get(name, "") for name in columns[:MAX_COLUMNS]] for each in value[:MAX_ROWS]]
        return msgspec.structs.replace(self._table(label, columns, rows), row_count=len(value))

    def _table(self, label: str, columns: list[Any], rows: list[list[Any]]) -> Table:
        table = Table(shorten(label), list(map(_cell, columns[:MAX_COLUMNS])), [], len(rows), len(columns))
        for row in rows[:MAX_ROWS]:
            if self._table_room > 0:
                table.rows.append(cells := list(map(_cell, row[:MAX_COLUMNS])))
                self._table_room -= sum(len(each) + 5 for each in cells)
        return table


def _are_all(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, kind) for each in value)


def _cell(value: Any) -> str:
    return shorten(value if isinstance(value, str) else msgspec.json.encode(value).decode(), _MAX_CELL)


def _decoded(text: str | Raw) -> Any:
    """UNSET if it is not JSON, or too much of it."""
    with suppress(ValueError, RecursionError):
        if len(text) <= _MAX_DECODED_BYTES and not is_too_deep(value := msgspec.json.decode(text)):
            return value
    return UNSET
