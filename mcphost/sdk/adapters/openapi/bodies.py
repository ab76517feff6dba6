"""Request bodies: which media type is sent, what a caller gives for it, and how that is written."""

import base64
import mimetypes
import re
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import aiohttp
import msgspec

from mcphost.protocol.errors import shorten
from mcphost.protocol.subschemas import Schema
from mcphost.sdk.adapters.openapi.merging import types_of
from mcphost.sdk.adapters.openapi.shapes import EncodingObject
from mcphost.sdk.adapters.openapi.styles import Style, joined, text_of
from mcphost.sdk.errors import ArgumentError

BYTES, JSON = "application/octet-stream", "application/json"
MEDIA_TYPE = r"^[A-Za-z0-9!#$&^_.+-]+/[A-Za-z0-9!#$&^_.+-]+( *;[ -~]*)?$"
_FORM_STYLE = Style("form", explode=True)
_TEXTUAL = re.compile(r"text/.*|.*[/+-](xml|yaml|json|jsonl|ndjson|json-seq|javascript|graphql|sql|jwt|urlencoded)")


class BodyFormat(IntEnum):
    """Where an operation takes several, the first of these is used."""

    JSON = 0
    FORM = 1
    MULTIPART = 2
    TEXT = 3
    FILE = 4


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def is_textual(media_type: str) -> bool:
    return bool(_TEXTUAL.fullmatch(essence(media_type)))


def format_of(media_type: str, schema: Schema) -> BodyFormat | None:
    """None for a structure that would have to be written as XML, say."""
    name = essence(media_type)
    if name == "application/x-www-form-urlencoded":
        return BodyFormat.FORM
    if name.startswith("multipart/") and "string" not in types_of(schema):
        return BodyFormat.MULTIPART
    if is_json(name) or (name in ("*/*", "application/*") and not _is_file(schema)):
        return BodyFormat.JSON
    if "properties" in schema or "items" in schema:
        return None
    return BodyFormat.TEXT if is_textual(name) or "contentEncoding" in schema else BodyFormat.FILE


def _is_file(schema: Schema) -> bool:
    return schema.get("format") == "binary" or ("contentMediaType" in schema and "contentEncoding" not in schema)


def _file_schema(described: Schema) -> Schema:
    how = "A file: its bytes in base64, or an object with `text` or `base64`."
    return {
        "type": ["string", "object"],
        "description": f"{described.get('description', '')} {how}".lstrip(),
        "contentEncoding": "base64",
        "properties": {
            **{name: {"type": "string"} for name in ("text", "base64", "filename")},
            "content_type": {"type": "string", "pattern": MEDIA_TYPE},
        },
        "additionalProperties": False,
    }


@dataclass
class BodyWriter:
    format: BodyFormat
    media_type: str  # which may be a range, such as image/*
    encodings: dict[str, EncodingObject]
    _styles: dict[str, Style] = field(init=False)
    _files: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._styles = {
            name: Style.declared(given, "query")
            for name, given in self.encodings.items()
            if given.style or given.explode is not None or given.allow_reserved
        }

    def schema_for_callers(self, schema: Schema) -> Schema:
        """It also notes which fields are files."""
        if self.format is BodyFormat.FILE:
            return _file_schema(schema)
        if self.format is BodyFormat.TEXT:
            return schema if {"string", "integer", "number", "boolean"} & {*types_of(schema)} else {"type": "string"}
        if self.format is BodyFormat.JSON:
            return schema
        return (self._with_files(schema, None) if self.format is BodyFormat.MULTIPART else schema) | {"type": "object"}

    def _with_files(self, schema: Schema, name: str | None) -> Schema:
        """`name` is that of the field which the schema describes, or None for the whole form."""
        if name is not None and (_is_file(schema) or schema.keys() <= {"description"}):
            self._files.add(name)
            return _file_schema(schema)
        copy = dict(schema)
        if name is None and "properties" in schema:
            copy["properties"] = {key: self._with_files(each, key) for key, each in schema["properties"].items()}
        if name is not None and isinstance(schema.get("items"), dict):
            copy["items"] = self._with_files(schema["items"], name)
        for union in schema.keys() & {"anyOf", "allOf"}:
            copy[union] = [self._with_files(each, name) for each in schema[union]]
        return copy

    async def write(self, value: Any, chosen_type: str | None) -> tuple[bytes, str]:
        """The body and its Content-Type. Raises ArgumentError."""
        media_type = chosen_type or (None if "*" in self.media_type else self.media_type)
        match self.format:
            case BodyFormat.JSON:
                return msgspec.json.encode(value), media_type or JSON
            case BodyFormat.FORM:
                pairs = [pair for name, each in value.items() for pair in self._form_pairs(name, each)]
                return joined(pairs).encode(), self.media_type
            case BodyFormat.MULTIPART:
                parts = aiohttp.MultipartWriter(essence(media_type or "multipart/form-data").partition("/")[2])
                for name, each in value.items():
                    self._add_parts(parts, name, each)
                return await parts.as_bytes(), parts.content_type
            case BodyFormat.TEXT:
                text, name = text_of(value), essence(media_type or "text/plain")
                is_plain = text.isascii() and not re.search("(?i)charset", media_type or "")
                return text.encode(), (media_type or name) if is_plain else f"{name}; charset=utf-8"
        data, _, own_type = _read_file("body", value)
        return data, media_type or own_type or BYTES

    def _form_pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        if name in self._styles:
            return self._styles[name].pairs(name, value)
        members = value if isinstance(value, list) and not self._is_one_json(name) else [value]
        return _FORM_STYLE.pairs(name, [self._field_text(name, each) for each in members if each is not None])

    def _add_parts(self, parts: aiohttp.MultipartWriter, name: str, value: Any) -> None:
        if name in self._styles and name not in self._files:
            for key, text in replace(self._styles[name], escape=str).pairs(name, value):
                _add_part(parts, key, text.encode(), None, None)
            return
        declared = self._declared_type(name)
        for member in value if isinstance(value, list) and not self._is_one_json(name) else [value]:
            if member is not None and name in self._files:
                data, filename, own_type = _read_file(name, member)
                own_type = own_type or declared or mimetypes.guess_type(filename or "")[0]
                _add_part(parts, name, data, own_type or BYTES, filename or name)
            elif member is not None:
                own_type = declared or (JSON if isinstance(member, dict | list) else None)
                _add_part(parts, name, self._field_text(name, member).encode(), own_type, None)

    def _declared_type(self, name: str) -> str | None:
        listed = (self.encodings[name].content_type or "") if name in self.encodings else ""
        return listed if listed and "*" not in listed and "," not in listed else None

    def _is_one_json(self, name: str) -> bool:
        return name not in self._files and is_json(self._declared_type(name) or "")

    def _field_text(self, name: str, value: Any) -> str:
        return msgspec.json.encode(value).decode() if self._is_one_json(name) else text_of(value)


def _add_part(
    parts: aiohttp.MultipartWriter, name: str, data: bytes, media_type: str | None, filename: str | None
) -> None:
    if re.search(r"[\x00-\x1f\x7f]", f"{name}{filename}{media_type}"):
        raise ArgumentError(f"{shorten(name)!r}: the name or type of a part cannot hold control characters")
    part = parts.append(data, {"Content-Type": media_type or "text/plain; charset=utf-8"})
    named = {"name": name, "filename": filename} if filename else {"name": name}
    part.set_content_disposition("form-data", False, "utf-8", **named)


def _read_file(name: str, value: Any) -> tuple[bytes, str | None, str | None]:
    """Its bytes, name and media type."""
    file = value if isinstance(value, dict) else {"base64": value}
    if ("text" in file) == ("base64" in file):
        raise ArgumentError(f"{name}: give a file's `text` or its `base64`, and not both")
    try:
        data = (
            file["text"].encode()
            if "text" in file
            else base64.b64decode("".join(file["base64"].split()), validate=True)
        )
    except (ValueError, AttributeError):
        raise ArgumentError(f'{name}: this is not base64; to send text, give {{"text": "..."}}') from None
    return data, file.get("filename"), file.get("content_type")
