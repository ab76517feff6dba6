"""From the bytes of a JSON or YAML file to JSON values."""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from mcphost.protocol.json_size import MAX_DEPTH, is_too_deep

MAX_REPEATED_VALUES = 1_000_000  # that YAML aliases may stand for, in one file
_CHARACTERS_OF_ONE_VALUE = 64  # A long text counts as several.
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_SCHEMA_VALUES = ("enum", "const", "default", "example")
_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_NUMBER = re.compile(
    r"([-+]?[0-9]+)|(0o[0-7]+|0x[0-9a-fA-F]+)|([-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
)


def parse(data: bytes) -> Any:
    """Raises ValueError."""
    if (encoding := json.detect_encoding(data)) != "utf-8":
        data = data.decode(encoding).encode()
    value = _parse_json(data) if data.lstrip().startswith(b"{") else _parse_yaml(data)
    if is_too_deep(value):
        raise ValueError(_TOO_DEEP)
    return value


def _parse_json(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except msgspec.DecodeError:
        with contextlib.suppress(ValueError):  # YAML can begin with a brace too.
            return _parse_yaml(data)
        raise


def _parse_yaml(data: bytes) -> Any:
    try:
        return _YamlReader(yaml.parse(data, yaml.CSafeLoader)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"it is not UTF-8 text ({str(error).splitlines()[0]})") from None


class _YamlReader:
    """Makes values of PyYAML's events. Its own loaders follow YAML 1.1, where `no` is false and `200` is no name."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}  # each value, and how many values it holds
        self._values = self._repeated = 0

    def document(self) -> Any:
        starts = (event for event in self._events if isinstance(event, yaml.NodeEvent))
        found = [value for event in starts if (value := self._read(event, 0)) is not None]
        if len(found) > 1:
            raise ValueError("it holds several YAML documents")
        return found[0] if found else None

    def _read(self, event: Any, depth: int, members: list[Any] | None = None) -> Any:
        """If the value is a list, the event that begins each of its members is added to `members`."""
        if depth >= MAX_DEPTH:
            raise _problem(event, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._repeat(event)
        before = self._values
        self._values += 1
        if isinstance(event, yaml.ScalarEvent):
            self._values += len(event.value) // _CHARACTERS_OF_ONE_VALUE
            is_text = not event.implicit[0] and (event.tag or "str").endswith("str")
            value = event.value if is_text else _scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            for member in self._members():
                value.append(self._read(member, depth + 1))
                if members is not None:
                    members.append(member)
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        as_text: dict[str, Any] = {}  # In the schema of a string, `010` and `1.10` mean those very characters.
        for event in self._members():
            key = self._read(event, depth)
            key = event.value if isinstance(event, yaml.ScalarEvent) else key
            start = next(self._events)
            if key in _SCHEMA_VALUES:
                value = self._read(start, depth, members := list[Any]())
                as_text[key] = list(map(_as_written, members, value)) if members else _as_written(start, value)
            else:
                value = self._read(start, depth)
            if not isinstance(key, str):
                raise _problem(event, "a key must be text")
            if key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _problem(event, "<< takes a mapping or a list of them")
                    merged.update((name, each) for name, each in source.items() if name not in merged)
            elif key in own:
                raise _problem(event, f"the key {key[:100]} is given twice")
            else:
                own[key] = value
        if as_text and own.get("type", merged.get("type")) in ("string", ["string", "null"], ["string", None]):
            own |= as_text
        return merged | own if merged else own

    def _repeat(self, event: yaml.AliasEvent) -> Any:
        if event.anchor not in self._anchors:
            raise _problem(event, "an alias must come after the whole of its anchor; use $ref for a cycle")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._repeated += size
        if self._repeated > MAX_REPEATED_VALUES:
            raise _problem(event, f"its aliases stand for more than {MAX_REPEATED_VALUES} values")
        return value


def _as_written(event: Any, value: Any) -> Any:
    return event.value if isinstance(event, yaml.ScalarEvent) and value is not None else value


def _problem(event: Any, cause: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1}: {cause}")


def _scalar(text: str) -> Any:
    """By the core schema of YAML 1.2. What JSON cannot hold stays text."""
    if text in _WORDS:
        return _WORDS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if number[3]:
        return float(text) if math.isfinite(float(text)) else text
    return int(text, 10 if number[1] else 0)
