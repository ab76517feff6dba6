"""Reading one operation: the tool that is listed for it, and the plan of its requests."""

import contextlib
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from mcphost.protocol.headers import HEADER_NAME
from mcphost.protocol.subschemas import Schema
from mcphost.sdk.adapters.openapi.bodies import MEDIA_TYPE, BodyFormat, BodyWriter, essence, format_of, is_json
from mcphost.sdk.adapters.openapi.destinations import ApiServers, CredentialPlaces
from mcphost.sdk.adapters.openapi.documents import Located
from mcphost.sdk.adapters.openapi.merging import ANNOTATIONS, types_of
from mcphost.sdk.adapters.openapi.requests import BodyPlan, ParameterPlan, RequestPlan
from mcphost.sdk.adapters.openapi.schemas import MOST_DESCRIPTION, SchemaWriter
from mcphost.sdk.adapters.openapi.shapes import (
    BodyObject,
    MediaObject,
    OperationObject,
    ParameterObject,
    PathObject,
    ResponseObject,
)
from mcphost.sdk.adapters.openapi.styles import Style
from mcphost.sdk.adapters.openapi.wording import argument_names, brief

_MOST_TOOL_DESCRIPTION = 1024  # characters, which is all that some models' APIs take
_VARIABLE = re.compile(r"\{([^{}]+)\}")
_URL_CHARACTERS = "%/:@!$&'()*+,;="
# A body with any other keyword, such as a union, would lose it if its properties became arguments.
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", *ANNOTATIONS}
_HINTS: dict[str, dict[str, bool]] = {
    "GET": {"readOnlyHint": True},
    **{method: {"destructiveHint": False, "idempotentHint": True} for method in ("HEAD", "OPTIONS")},
    **{method: {"destructiveHint": True, "idempotentHint": True} for method in ("PUT", "DELETE")},
}


@dataclass
class _Input:
    location: str
    name: str
    schema: Schema
    is_required: bool
    argument: str = ""


@dataclass
class _Body:
    writer: BodyWriter
    is_required: bool
    schema: Schema
    whole: _Input | None = None
    properties: list[_Input] = field(default_factory=list)
    media_type: _Input | None = None

    def inputs(self) -> list[_Input]:
        return [each for each in (self.whole, *self.properties, self.media_type) if each]

    def plan(self) -> BodyPlan:
        whole, media_type = (each.argument if each else None for each in (self.whole, self.media_type))
        properties = {each.argument: each.name for each in self.properties}
        return BodyPlan(self.writer, self.is_required, whole, properties, media_type)


class OperationReader:
    def __init__(self, schemas: SchemaWriter, servers: ApiServers, places: CredentialPlaces) -> None:
        self._schemas, self._servers, self._places = schemas, servers, places

    def read(self, method: str, path: str, item: Located) -> tuple[dict[str, Any], RequestPlan]:
        """The tool has no name yet. Raises ValueError with the reason why the operation cannot be served."""
        if method == "TRACE":
            raise ValueError("TRACE would show the credential to the caller")
        if not path.startswith("/"):
            raise ValueError("its path does not begin with /")
        shared = item.read_as(PathObject, "its path")
        own = item.at(item.value[method.lower()]).followed()
        operation = own.read_as(OperationObject, "the operation")
        base = self._servers.base_for(operation.servers or shared.servers)
        # Some descriptions tell operations on one path apart by a query or a fragment.
        path, _, query = path.partition("#")[0].partition("?")
        if _VARIABLE.search(query):
            raise ValueError("its path has a variable after the ?, which should be a query parameter")
        definitions: Schema = {}
        nodes = [*map(item.at, shared.parameters), *map(own.at, operation.parameters)]
        parameters = self._parameters(nodes, _VARIABLE.findall(path), definitions)
        body = self._body(method, own.at(operation.request_body), definitions) if operation.request_body else None
        inputs = [each for each, _ in parameters] + (body.inputs() if body else [])
        for each, name in zip(inputs, argument_names([(each.location, each.name) for each in inputs]), strict=True):
            each.argument = name
        plan = RequestPlan(
            method,
            base.with_user(None),  # The credential carries the user.
            [_pieces(segment) for segment in path.split("/")],
            "&".join(filter(None, [base.raw_query_string, quote(query, _URL_CHARACTERS)])),
            _accept(own, operation),
            [_parameter_plan(each.argument, declared) for each, declared in parameters],
            body.plan() if body else None,
            self._places,
        )
        tool = {
            "title": brief(operation.summary, 200) or None,
            "description": _description(operation) or f"{method} {path}",
            "inputSchema": _input_schema(inputs, body) | ({"$defs": definitions} if definitions else {}),
            "annotations": {"readOnlyHint": False} | _HINTS.get(method, {}),
        }
        return tool, plan

    def _parameters(
        self, nodes: list[Located], in_path: list[str], definitions: Schema
    ) -> list[tuple[_Input, ParameterObject]]:
        """A later one replaces an earlier of the same name and location. The path's need not be declared."""
        found: dict[tuple[str, str], tuple[ParameterObject, Located | None]] = {
            ("path", name): (ParameterObject(name=name, location="path"), None) for name in in_path
        }
        for node in map(Located.followed, nodes):
            each = node.read_as(ParameterObject, "a parameter")
            if not each.name or (each.location == "header" and not HEADER_NAME.fullmatch(each.name)):
                if each.name and each.required:
                    raise ValueError(f"{each.name!r} cannot be the name of a header")
                continue  # No client could send it, so the API does without.
            if each.name in in_path if each.location == "path" else not self._places.reserves(each.location, each.name):
                found[each.location, each.name.lower() if each.location == "header" else each.name] = each, node
        parameters = []
        for each, place in found.values():
            declared = next((media.schema for media in each.content.values() if media), each.schema)
            schema = self._schema(place.at(declared), each.description, definitions) if place else {"type": "string"}
            parameters.append(
                (_Input(each.location, each.name, schema, each.required or each.location == "path"), each)
            )
        return parameters

    def _schema(self, node: Located, description: Any, definitions: Schema) -> Schema:
        schema, needed = self._schemas.write(node)
        definitions.update(needed)
        return schema | {"description": brief(description, MOST_DESCRIPTION)} if description else schema

    def _body(self, method: str, node: Located, definitions: Schema) -> _Body | None:
        node = node.followed()
        declared = node.read_as(BodyObject, "its requestBody")
        if not declared.content or (method in ("GET", "HEAD") and not declared.required):
            return None
        writer, media = self._choose_media(node, declared)
        schema = writer.schema_for_callers(self._schema(node.at(media.schema), declared.description, definitions))
        body = _Body(writer, declared.required, schema)
        if "*" in writer.media_type and writer.format is not BodyFormat.MULTIPART:
            choice = {"type": "string", "pattern": MEDIA_TYPE, "description": f"The body's type: {writer.media_type}"}
            body.media_type = _Input("header", "content_type", choice, False)
        has_members = schema.get("properties") or schema.get("additionalProperties") is False
        is_object = {*types_of(schema)} <= {"object", "null"} and schema.keys() <= _PLAIN_OBJECT
        if has_members and is_object:
            required = set(schema.get("required", ()))
            members = {name: Schema() for name in schema.get("required", ())} | schema.get("properties", {})
            body.properties = [_Input("body", name, each, name in required) for name, each in members.items()]
        else:
            body.whole = _Input("body", "body", schema, declared.required)
        return body

    def _choose_media(self, node: Located, declared: BodyObject) -> tuple[BodyWriter, MediaObject]:
        offers = []
        for position, (media_type, given) in enumerate(declared.content.items()):
            media = given or MediaObject()
            if (kind := format_of(media_type, self._schemas.write(node.at(media.schema))[0])) is not None:
                # Kubernetes offers a JSON Patch first, though the object that it describes is a merge patch.
                name = essence(media_type)
                rank = kind, "*" in name, name != "application/json", name != "application/merge-patch+json", position
                offers.append((rank, media_type, media))
        if not offers:
            raise ValueError(f"its body is a structure in {' or '.join(declared.content)}, which cannot be written")
        rank, media_type, media = min(offers, key=lambda offer: offer[0])
        return BodyWriter(rank[0], media_type, media.encoding or {}), media


def _parameter_plan(argument: str, declared: ParameterObject) -> ParameterPlan:
    style = Style.declared(declared, declared.location)
    return ParameterPlan(argument, declared.name, declared.location, style, any(map(is_json, declared.content)))


def _pieces(segment: str) -> list[str]:
    return [
        piece if position % 2 else quote(piece, _URL_CHARACTERS)
        for position, piece in enumerate(_VARIABLE.split(segment))
    ]


def _input_schema(inputs: list[_Input], body: _Body | None) -> Schema:
    schema: Schema = {"type": "object", "properties": {each.argument: each.schema for each in inputs}}
    required = [each.argument for each in inputs if each.is_required]
    if body and not body.is_required and (needed := [each.argument for each in body.properties if each.is_required]):
        # They are needed only if there is a body at all. Each property asks for the first, and that for the rest.
        required = [name for name in required if name not in needed]
        schema["dependentRequired"] = {each.argument: needed[:1] for each in body.properties} | {needed[0]: needed[1:]}
    others = body.schema.get("additionalProperties", False) if body and not body.whole else False
    return schema | ({"required": required} if required else {}) | {"additionalProperties": others}


def _description(operation: OperationObject) -> str:
    summary, text = str(operation.summary).strip(), str(operation.description).strip()
    parts = ["Deprecated." if operation.deprecated else "", "" if text.startswith(summary) else summary, text]
    return brief("\n\n".join(filter(None, parts)), _MOST_TOOL_DESCRIPTION)


def _accept(node: Located, operation: OperationObject) -> str:
    """JSON is asked for wherever it is offered, since it reaches the caller as data."""
    offered: list[str] = []
    for status, response in operation.responses.items():
        with contextlib.suppress(ValueError):  # A flaw in the description of a reply does not stop the request.
            if status.startswith("2") or (status == "default" and not offered):
                offered += node.at(response).followed().read_as(ResponseObject, "a response").content
    offered = [each for each in dict.fromkeys(offered) if re.match(MEDIA_TYPE, each.replace("*", "x"))]
    as_json = sorted(filter(is_json, offered), key=lambda each: each != "application/json")
    return ", ".join(as_json[:1] or offered) or "*/*"
