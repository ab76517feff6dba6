"""A form as somebody has filled it in: the text of each field, the value that it stands for, and its mistakes."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import UNSET, Struct

from mcphost.console.trying.fields import FormField, option_text
from mcphost.protocol.json_size import is_too_deep

MAX_ENTRIES = 400  # No row is added to an array past this.
_INTEGER = re.compile(r"[+-]?[0-9]{1,4000}")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


class Entry(Struct):
    field: FormField
    key: str  # names its control, whatever characters the schema's names hold
    path: tuple[str, ...]  # to its value in the arguments
    text: str = ""
    is_null: bool = False
    members: list["Entry"] = []
    is_blank: bool = True
    may_grow: bool = False
    value: Any = UNSET  # UNSET is left out of the arguments
    error: str | None = None

    def walk(self) -> Iterator["Entry"]:
        yield self
        for member in self.members:
            yield from member.walk()

    @property
    def has_errors(self) -> bool:
        return any(each.error for each in self.walk())

    def clear_errors(self) -> None:
        for each in self.walk():
            each.error = None

    def place_errors(self, problems: str) -> None:
        """Put each problem that the host's check of the arguments has named beside the nearest field."""
        by_path = {".".join(each.path): each for each in self.walk()}
        for problem in problems.split("; "):
            place, _, cause = problem.partition(": ")
            nearest = place
            while nearest not in by_path:
                nearest = nearest.rpartition(".")[0]
            entry, text = by_path[nearest], cause if nearest == place and cause else problem
            entry.error = f"{entry.error}; {text}" if entry.error else text


class FormReader:
    """`posted` holds each control's text. Its `add` names an array that gets a row, and `remove` a row that goes."""

    def __init__(self, posted: Mapping[str, str]) -> None:
        self._posted = posted
        self._room = MAX_ENTRIES

    def read(self, field: FormField, key: str, path: tuple[str, ...] = ()) -> Entry:
        self._room -= 1
        entry = Entry(field, key, path, is_null=field.offers_null and f"{key}:null" in self._posted)
        if field.kind == "object":
            entry.members = [self.read(each, _key_of(key, each), (*path, each.name)) for each in field.members]
            entry.value = {each.field.name: each.value for each in entry.members if each.value is not UNSET}
            entry.is_blank = all(each.is_blank for each in entry.members)
        elif field.kind == "array":
            self._read_rows(entry)
        else:
            self._read_text(entry)
        if entry.is_null:
            entry.value, entry.is_blank = None, False
            entry.clear_errors()
        elif entry.is_blank and not field.is_required:
            entry.value = UNSET
            entry.clear_errors()
        return entry

    def _read_rows(self, entry: Entry) -> None:
        """A row keeps its number for as long as it lasts, so that removing one moves no text."""
        listed = self._posted.get(f"{entry.key}:rows", "").split()[:MAX_ENTRIES]
        numbers = list(dict.fromkeys(int(each) for each in listed if re.fullmatch("[0-9]{1,6}", each)))
        if self._posted.get("add") == entry.key:
            numbers.append(max(numbers, default=-1) + 1)
        for key in (f"{entry.key}/{number}" for number in numbers):
            if self._room <= 0:
                entry.error = "The form has no room for more. Edit the arguments as JSON."
            elif key != self._posted.get("remove"):
                entry.members.append(self.read(entry.field.members[0], key, (*entry.path, str(len(entry.members)))))
        entry.text = " ".join(each.key.rpartition("/")[2] for each in entry.members)
        entry.value = [each.value for each in entry.members if each.value is not UNSET]
        entry.is_blank, entry.may_grow = not entry.members, self._room > 0

    def _read_text(self, entry: Entry) -> None:
        field = entry.field
        entry.text = self._posted.get(entry.key, "").replace("\r\n", "\n")  # Browsers send each line break so.
        text = entry.text if field.kind == "string" else entry.text.strip().removeprefix("\ufeff")
        entry.is_blank = not text
        if entry.is_blank:
            entry.value = field.default
            entry.error = "This is required." if field.default is UNSET else None
            return
        try:
            entry.value = _value_of(field, text)
        except ValueError as error:
            entry.error = str(error)


def _key_of(parent: str, member: FormField) -> str:
    return f"{parent}/{quote(member.name, safe='')}"


def _value_of(field: FormField, text: str) -> Any:
    """Raises ValueError with what to tell the person."""
    if field.kind == "string":
        return text
    if field.kind == "choice":
        if text not in field.options:
            raise ValueError("Choose one of these.")
        return json.loads(text)
    if field.kind == "json":
        return _decoded(text)
    if _INTEGER.fullmatch(text):
        return int(text)
    if field.kind == "integer":
        raise ValueError("Enter a whole number, such as 42.")
    if not (_NUMBER.fullmatch(text) and math.isfinite(float(text))):
        raise ValueError("Enter a number, such as 2.5.")
    return float(text)


def _decoded(text: str) -> Any:
    try:
        if not is_too_deep(value := msgspec.json.decode(text)):
            return value
    except ValueError as error:
        raise ValueError(f"This is not JSON: {str(error).removeprefix('JSON is malformed: ')}.") from None
    except RecursionError:
        pass
    raise ValueError("This JSON is nested too deeply.")


def json_text(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode()


def texts_for(field: FormField, key: str, value: Any) -> dict[str, str]:
    """What to fill the form with for `value`. The form cannot hold every value, so read it back and compare."""
    if value is None and field.offers_null:
        return {f"{key}:null": "on"}
    if field.kind == "object" and isinstance(value, dict):
        parts = [texts_for(each, _key_of(key, each), value[each.name]) for each in field.members if each.name in value]
    elif field.kind == "array" and isinstance(value, list):
        parts = [texts_for(field.members[0], f"{key}/{n}", each) for n, each in enumerate(value[:MAX_ENTRIES])]
        parts.append({f"{key}:rows": " ".join(map(str, range(len(parts))))})
    elif field.kind == "string":
        return {key: value if isinstance(value, str) else ""}
    else:
        return {key: json_text(value) if field.kind == "json" else option_text(value)}
    return {name: text for part in parts for name, text in part.items()}
