"""Checking values against a plugin's schemas, on every call."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError

from mcphost.protocol.errors import shorten
from mcphost.protocol.messages import is_too_deep

MAX_PROBLEMS = 20
_BACKTRACK_LIMIT = 100_000
_EXPLAIN_ALL_BYTES = 64 * 2**10  # above this only the first problem is looked for: listing all would stall the host


class SchemaMismatch(Exception):
    """The text names each field and its cause, and quotes no value."""


class Checker:
    def __init__(self, schema: dict[str, Any]) -> None:
        """Raises ValueError for a schema that cannot be used, such as one with a remote `$ref`."""
        self.schema = schema
        patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACK_LIMIT)
        self._validator = jsonschema_rs.validator_for(schema, offline=True, mask="the value", pattern_options=patterns)
        self.is_valid = self._validator.is_valid

    def keywords_failed(self, value: Any) -> str:
        """For the log: where `value` fails, and on which keyword."""
        errors = islice(self._errors(value), MAX_PROBLEMS)
        return "; ".join(f"{_path(error) or 'the root'}: {error.kind.name}" for error in errors)

    def accept(self, value: dict[str, Any]) -> dict[str, Any]:
        """`value` if it is valid, else its one other reading if that is valid. Raises SchemaMismatch."""
        if self.is_valid(value):
            return value
        errors = list(self._errors(value))
        reread = copy.copy(value)
        unread = [error for error in errors if not _reread(reread, error)]
        if not unread and self.is_valid(reread):
            return reread
        problems = dict.fromkeys(_describe(error) for error in (unread or errors)[:MAX_PROBLEMS])
        raise SchemaMismatch("; ".join(problems))

    def _errors(self, value: Any) -> Iterator[ValidationError]:
        if len(msgspec.json.encode(value)) <= _EXPLAIN_ALL_BYTES:
            return _innermost(self._validator.iter_errors(value))
        try:
            self._validator.validate(value)
        except ValidationError as error:
            return _innermost([error])
        return iter(())


def _branches(error: ValidationError) -> list[list[ValidationError]]:
    return list(getattr(error.kind, "context", []))


def _is_wrong_type(error: ValidationError, path: list[str | int]) -> bool:
    if error.instance_path != path:
        return False
    branches = _branches(error)
    if branches:
        return all(any(_is_wrong_type(inner, path) for inner in branch) for branch in branches)
    return error.kind.name == "type"


def _innermost(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    """Where only one branch of a union takes the value's type, that branch's errors say more than the union's."""
    for error in errors:
        path = error.instance_path
        fitting = [branch for branch in _branches(error) if not any(_is_wrong_type(each, path) for each in branch)]
        yield from _innermost(fitting[0]) if len(fitting) == 1 and fitting[0] else [error]


def _reread(root: dict[str, Any], error: ValidationError) -> bool:
    """Undo what clients do: JSON sent inside a string, and null for an argument left out."""
    path = error.instance_path
    if not path or not _is_wrong_type(error, path):
        return False
    with contextlib.suppress(ValueError, RecursionError, LookupError, TypeError):
        parent: Any = root
        for step in path[:-1]:
            step = str(step) if isinstance(parent, dict) else step
            parent[step] = parent = copy.copy(parent[step])
        key = str(path[-1]) if isinstance(parent, dict) else path[-1]
        if parent[key] is None and isinstance(parent, dict):
            del parent[key]
            return True
        if isinstance(parent[key], str):
            parent[key] = inner = msgspec.json.decode(parent[key])
            return inner is not None and not isinstance(inner, str) and not is_too_deep(inner)
    return False


def _path(error: ValidationError) -> str:
    return shorten(".".join(map(str, error.instance_path)))


def _describe(error: ValidationError) -> str:
    message = error.message
    if (branches := _branches(error)) and _is_wrong_type(error, error.instance_path):
        types = [name for branch in branches for inner in branch for name in getattr(inner.kind, "types", [])]
        message = f"the value is not of type {' or '.join(dict.fromkeys(types))}"
    return f"{_path(error)}: {shorten(message, 500)}".removeprefix(": ")
