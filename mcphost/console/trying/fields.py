"""The fields of a form, made from a JSON Schema. What no field can stand for is typed as JSON."""

import json
from typing import Any, Literal
from urllib.parse import unquote

from msgspec import UNSET, Struct

from mcphost.protocol.errors import shorten

MAX_FIELDS = 150
MAX_DEPTH = 5
MAX_OPTIONS = 300
_MAX_NAME_LENGTH = 200
_MAX_HOPS = 10  # through references and wrappers, on the way to one field's type
_COMBINERS = ("$ref", "$dynamicRef", "allOf", "anyOf", "oneOf")
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "more than {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "less than {}",
    "minLength": "length at least {}",
    "maxLength": "length at most {}",
    "minItems": "at least {}",
    "maxItems": "at most {}",
    "format": "in the format {}",
    "pattern": "matching {}",
}

FieldKind = Literal["string", "integer", "number", "choice", "object", "array", "json"]


class FormField(Struct):
    name: str
    kind: FieldKind = "json"
    is_required: bool = True
    is_nullable: bool = False
    default: Any = UNSET
    description: str = ""
    bounds: list[str] = []  # in words; the host's own check of the arguments enforces them
    options: dict[str, str] = {}  # of a choice: each value as `option_text` writes it, with its label
    members: list["FormField"] = []  # an object's properties, or the one field that an array repeats

    @property
    def hint(self) -> str:
        rules = (
            self.bounds
            if self.default in (UNSET, None, [], {})
            else [*self.bounds, f"by default {_shown(self.default)}"]
        )
        text = shorten(", ".join(rules), 300)
        return f"{shorten(self.description, 1000)} {f'({text})' if self.description and text else text}".strip()

    @property
    def offers_null(self) -> bool:
        """Where null is the default, leaving the field empty says the same."""
        return self.is_nullable and self.kind != "json" and (self.is_required or self.default is not None)


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def option_text(value: Any) -> str:
    """It is ASCII, so a browser sends it back unchanged."""
    return json.dumps(value)


def form_of(schema: dict[str, Any]) -> FormField:
    """The field for the whole of a tool's arguments: an object, or else JSON."""
    root = _FormMaker(schema).field("", schema, (), is_required=True)
    return FormField("", "object", members=root.members) if root.kind == "object" else FormField("")


class _FormMaker:
    """It bounds the number of fields, since a few references can describe millions."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._room = MAX_FIELDS

    def field(self, name: str, given: Any, above: tuple[int, ...], *, is_required: bool) -> FormField:
        """`above` identifies the members of each enclosing object and array, so that a circle shows."""
        schema, is_nullable = self._unwrap(given)
        field = FormField(name, "json", is_required, is_nullable, schema.get("default", UNSET))
        field.description = str(schema.get("description") or "")
        field.bounds = [words.format(schema[key]) for key, words in _BOUNDS.items() if key in schema]
        kind = schema.get("type", "object" if "properties" in schema else None)
        if options := _options_of(schema):
            field.is_nullable |= options.pop("null", None) is not None
            field.kind, field.options = "choice", options
        elif any(key in schema for key in _COMBINERS):
            pass
        elif kind in ("string", "integer", "number"):
            field.kind = kind
        elif kind == "object" and (members := self._properties(schema, above)) is not None:
            field.kind, field.members = "object", members
        elif kind == "array" and "prefixItems" not in schema and self._admits(items := schema.get("items"), 1, above):
            member = self.field("", items, (*above, id(items)), is_required=True)
            field.kind, field.members = "array", [member]
        return field

    def _properties(self, schema: dict[str, Any], above: tuple[int, ...]) -> list[FormField] | None:
        properties, required = schema.get("properties") or {}, schema.get("required")
        if not properties:
            # A tool with no parameters often says only that it takes an object. Deeper down, that means any object.
            is_open = schema.get("additionalProperties", bool(above)) is not False or "patternProperties" in schema
            return None if is_open or required else []
        required = required if isinstance(required, list) else []
        if not self._admits(properties, len(properties) if isinstance(properties, dict) else 0, above):
            return None
        if any(len(name) > _MAX_NAME_LENGTH for name in properties) or any(str(n) not in properties for n in required):
            return None
        inside = (*above, id(properties))
        return [self.field(name, each, inside, is_required=name in required) for name, each in properties.items()]

    def _admits(self, members: Any, count: int, above: tuple[int, ...]) -> bool:
        if not isinstance(members, dict) or id(members) in above or len(above) >= MAX_DEPTH or count > self._room:
            return False
        self._room -= count
        return True

    def _unwrap(self, given: Any) -> tuple[dict[str, Any], bool]:
        """The schema without its reference, lone alternative or alternative of null, and whether it had that."""
        schema, is_nullable = dict(given) if isinstance(given, dict) else {}, False
        for _ in range(_MAX_HOPS):
            if (key := next((each for each in _COMBINERS if each in schema), None)) is None:
                break
            choices = [self._target(schema[key])] if key == "$ref" else schema[key]
            if not isinstance(choices, list) or len(choices) > 2:
                break
            others = [each for each in choices if not (isinstance(each, dict) and each.get("type") == "null")]
            if len(others) != 1 or not isinstance(others[0], dict) or "properties" in schema:
                break
            is_nullable |= len(choices) == 2
            del schema[key]
            schema = others[0] | schema
        if isinstance(types := schema.get("type"), list):
            others = [each for each in types if each != "null"]
            is_nullable |= len(others) < len(types)
            schema["type"] = others[0] if len(others) == 1 else None
        return schema, is_nullable

    def _target(self, reference: Any) -> Any:
        """None for any reference but a pointer into this schema."""
        start, *steps = unquote(str(reference)).split("/")
        node: Any = self._root if start == "#" else None
        for step in steps:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
        return node


def _options_of(schema: dict[str, Any]) -> dict[str, str]:
    choices = schema.get("oneOf") or schema.get("anyOf")
    if isinstance(values := [schema["const"]] if "const" in schema else schema.get("enum"), list):
        choices = [{"const": each} for each in values[: MAX_OPTIONS + 1]]
    elif schema.get("type") == "boolean":
        choices = [{"const": True}, {"const": False}]
    if not isinstance(choices, list) or len(choices) > MAX_OPTIONS:
        return {}
    if not all(isinstance(each, dict) and not isinstance(each.get("const", []), list | dict) for each in choices):
        return {}
    return {option_text(each["const"]): _label_of(each) for each in choices}


def _label_of(choice: dict[str, Any]) -> str:
    label = choice.get("title") or choice["const"]
    return label if isinstance(label, str) and label.strip() else option_text(label)
