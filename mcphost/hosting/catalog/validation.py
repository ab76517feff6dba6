"""Checking values against a plugin's schemas, on every call."""

import contextlib
import copy
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError

from mcphost.hosting.catalog.check_cost import loop_bytes
from mcphost.hosting.catalog.diagnostic_schema import diagnostic_schema
from mcphost.hosting.catalog.typed_reading import typed_decoder
from mcphost.protocol.errors import shorten
from mcphost.protocol.json_size import has_more_members_than, is_too_deep
from mcphost.workers.jobs import NeedsWorker

MAX_PROBLEMS = 20
_BACKTRACK_LIMIT = 100_000
# In a value with more members, problems are looked for one at a time, and few: listing all would take minutes.
_SMALL_MEMBERS = 1000
_REPAIRS_WHEN_LARGE = 8
# Explaining goes over a value many times, and any step of a check may give an error, which is slow to build.
_PASSES_TO_EXPLAIN, _STEPS_FOR_EACH_ERROR = 32, 8000
_NO_DETAIL = "the value does not fit the schema"

_Path = tuple[str | int, ...]


class SchemaMismatch(Exception):
    """The text names each field and its cause, and quotes no value."""


class Checker:
    """It keeps its schema as text and compiles it on first use, so it is cheap to hold and to send to a worker.

    On the event loop, pass a value's size as `size_on_loop`, and be ready for NeedsWorker.
    """

    def __init__(self, schema: dict[str, Any]) -> None:
        self._text = msgspec.json.encode(schema)
        self.loop_bytes = loop_bytes(schema, len(self._text))
        self.describes_object = schema.get("type") == "object"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._text, self.loop_bytes, self.describes_object)

    @cached_property
    def schema(self) -> dict[str, Any]:
        return msgspec.json.decode(self._text, type=dict[str, Any])

    @cached_property
    def is_valid(self) -> Callable[[Any], bool]:
        return _compile(msgspec.json.decode(self._text)).is_valid

    @cached_property
    def typed_decoder(self) -> msgspec.json.Decoder[Any] | None:
        return typed_decoder(msgspec.json.decode(self._text))

    def read_if_plain(self, text: msgspec.Raw) -> Any:
        """A valid value, fit only to be encoded. UNSET only says that the value must be checked in the usual way.

        Each occurrence of a repeated key is checked, so `text` is valid whichever of them a parser keeps.
        """
        if self.typed_decoder is None:
            return msgspec.UNSET
        try:
            return self.typed_decoder.decode(text)
        except (ValueError, RecursionError):
            return msgspec.UNSET

    def require_usable(self) -> None:
        """Raises ValueError for a schema that cannot be compiled, such as one with a remote `$ref`."""
        try:
            _compile(msgspec.json.decode(self._text))
        except jsonschema_rs.ReferencingError as error:
            raise ValueError(str(error)) from None
        except ValidationError as error:
            raise ValueError(f"{_path(error)}: {error.message}".removeprefix(": ")) from None

    def require_quick(self, size_on_loop: int) -> None:
        if size_on_loop >= self.loop_bytes:
            raise NeedsWorker

    def keywords_failed(self, value: Any, size_on_loop: int | None = None) -> str:
        """For the log: where `value` fails, and on which keyword."""
        errors = self._errors(value, size_on_loop)[:MAX_PROBLEMS]
        places = (f"{_path(error) or 'the root'}: {_keyword(error)}{_expected(error)}" for error in errors)
        return "; ".join(places) or "the root"

    def accept(self, value: dict[str, Any], size_on_loop: int | None = None) -> dict[str, Any]:
        """`value` if it is valid, else its one other reading if that is valid. Raises SchemaMismatch."""
        if self.is_valid(value):
            return value
        reading, converted = copy.copy(value), set[_Path]()
        errors = self._errors(reading, size_on_loop)
        for _ in range(_REPAIRS_WHEN_LARGE):
            if not [error for error in errors if _reread(reading, error, converted)]:
                break
            if self.is_valid(reading):
                return reading
            errors = self._errors(reading, size_on_loop)
        raise SchemaMismatch("; ".join(dict.fromkeys(map(_describe, errors[:MAX_PROBLEMS]))) or _NO_DETAIL)

    @cached_property
    def _explainer(self) -> jsonschema_rs.Validator:
        try:
            return _compile(diagnostic_schema(self.schema))
        except (ValueError, AttributeError, TypeError, jsonschema_rs.ReferencingError):
            return _compile({})  # odd references or unknown keywords: the value is still refused, with no detail

    def _errors(self, value: Any, size_on_loop: int | None) -> list[ValidationError]:
        if size_on_loop is not None:
            self.require_quick(_PASSES_TO_EXPLAIN * size_on_loop)
            if has_more_members_than(self.loop_bytes // _STEPS_FOR_EACH_ERROR, value):
                raise NeedsWorker
        if not has_more_members_than(_SMALL_MEMBERS, value):
            return list(self._explainer.iter_errors(value))
        try:
            self._explainer.validate(value)
        except ValidationError as error:
            return [error.with_traceback(None)]
        return []


@lru_cache(maxsize=16)
def _unpickled(text: bytes, loop_bytes: int, describes_object: bool) -> Checker:
    """Cached, so that a worker compiles a schema once for many calls."""
    checker = Checker.__new__(Checker)
    checker._text, checker.loop_bytes, checker.describes_object = text, loop_bytes, describes_object
    return checker


def _compile(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACK_LIMIT)
    return jsonschema_rs.validator_for(
        schema, offline=True, validate_formats=False, mask="the value", pattern_options=patterns
    )


def _reread(root: dict[str, Any], error: ValidationError, converted: set[_Path]) -> bool:
    """Undo what clients do: JSON sent inside a string, and null for an argument left out. Each place changes once."""
    path = tuple(error.instance_path)
    is_converted = any(path[: end + 1] in converted for end in range(len(path)))
    if not path or is_converted or error.kind.name not in ("type", "enum", "const"):
        return False
    with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
        parent: Any = root
        for step in path[:-1]:
            step = str(step) if isinstance(parent, dict) else step
            parent[step] = parent = copy.copy(parent[step])
        key = str(path[-1]) if isinstance(parent, dict) else path[-1]
        if parent[key] is None and _is_named_property(error):
            del parent[key]
        elif isinstance(parent[key], str) and _may_stand(inner := msgspec.json.decode(parent[key]), error):
            parent[key] = inner
        else:
            return False
        converted.add(path)
        return True
    return False


def _may_stand(inner: Any, error: ValidationError) -> bool:
    if isinstance(inner, str) or is_too_deep(inner):
        return False
    allowed = error.kind.value
    return error.kind.name == "type" or inner in (allowed if error.kind.name == "enum" else [allowed])


def _is_named_property(error: ValidationError) -> bool:
    """Null in a map or an array is data, not an argument left out."""
    steps, is_named = iter(error.evaluation_path), False
    for step in steps:
        if step in ("properties", "patternProperties"):
            next(steps, None)
        if str(step).lower().endswith(("properties", "items")):
            is_named = step == "properties"
    return is_named


def _path(error: ValidationError) -> str:
    return shorten(".".join(map(str, error.instance_path)))


def _keyword(error: ValidationError) -> str:
    inner = error.kind.value.get("not") if error.kind.name == "not" and isinstance(error.kind.value, dict) else None
    return next((union for union in ("anyOf", "oneOf") if isinstance(inner, dict) and union in inner), error.kind.name)


def _expected(error: ValidationError) -> str:
    kind = error.kind
    return f" (expected {' or '.join(kind.types)})" if isinstance(kind, jsonschema_rs.ValidationErrorKind.Type) else ""


def _describe(error: ValidationError) -> str:
    unions = {
        "anyOf": "the value fits none of its alternatives",
        "oneOf": "the value must fit exactly one of its alternatives",
    }
    return f"{_path(error)}: {shorten(unions.get(_keyword(error)) or error.message, 500)}".removeprefix(": ")
