"""The two things that a person fills in: a tool's arguments, and the answers to its questions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from mcphost.console.trying.entries import Entry, FormReader, json_text, texts_for
from mcphost.console.trying.fields import FormField, form_of
from mcphost.protocol.results import InputRequest

_FORM, _JSON = "a", "json"  # the keys of the controls


class ArgumentSheet:
    """`posted` may ask for a row more or less, or with `do` for the other of form and JSON."""

    def __init__(self, schema: dict[str, Any], posted: Mapping[str, str]) -> None:
        self.schema, self._form = schema, form_of(schema)
        self.has_form = self._form.kind == "object"
        self.is_json = _JSON in posted or not self.has_form
        self.entry = self._as_json(posted.get(_JSON, "{}")) if self.is_json else self._as_form(posted)
        if posted.get("do") == "switch":
            self._switch()
        elif posted.get("do") != "run":
            self.entry.clear_errors()

    def _as_form(self, posted: Mapping[str, str]) -> Entry:
        return FormReader(posted).read(self._form, _FORM)

    def _as_json(self, text: str) -> Entry:
        entry = FormReader({_JSON: text}).read(FormField("", default={}), _JSON)
        if not (entry.error or isinstance(entry.value, dict)):
            entry.error = 'The arguments must be an object, such as {"name": "value"}.'
        return entry

    def _switch(self) -> None:
        """Nothing that was typed is lost: where the other cannot hold it, the sheet stays and says why."""
        if not self.is_json:
            for each in self.entry.walk():
                each.error = None if each.is_blank else each.error
            if not self.entry.has_errors:
                self.is_json, self.entry = True, self._as_json(json_text(self.entry.value))
        elif self.has_form and not self.entry.error:
            form = self._as_form(texts_for(self._form, _FORM, self.entry.value))
            if _holds(form.value, self.entry.value):
                form.clear_errors()
                self.is_json, self.entry = False, form
            else:
                self.entry.error = "The form cannot hold these arguments. Run them as they are, or clear them."


def _holds(value: Any, wanted: Any) -> bool:
    """A form may add defaults."""
    if isinstance(value, dict) and isinstance(wanted, dict):
        return all(name in value and _holds(value[name], each) for name, each in wanted.items())
    if isinstance(value, list) and isinstance(wanted, list):
        return len(value) == len(wanted) and all(map(_holds, value, wanted))
    return bool(value == wanted)


class Round(Struct):
    """A call that has asked questions. The browser keeps it, as any stateless client does."""

    arguments: dict[str, Any]
    state: str | None
    questions: dict[str, InputRequest]


class Question(NamedTuple):
    name: str
    message: str
    entry: Entry


class AnswerSheet:
    def __init__(self, asked: Round, posted: Mapping[str, str]) -> None:
        self.asked, self._action, reader = asked, posted.get("do"), FormReader(posted)
        self.questions = []
        for number, (name, request) in enumerate(asked.questions.items()):
            schema = request.params.get("requestedSchema")
            entry = reader.read(form_of(schema if isinstance(schema, dict) else {}), f"q{number}")
            if self._action != "accept":
                entry.clear_errors()
            self.questions.append(Question(name, str(request.params.get("message", "")), entry))

    @property
    def packed(self) -> str:
        return msgspec.json.encode(self.asked).decode()

    def call_members(self) -> dict[str, Any] | None:
        """None until the person has answered, or declined."""
        if self._action not in ("accept", "decline") or any(each.entry.has_errors for each in self.questions):
            return None
        answers = {
            each.name: {"action": self._action} | ({"content": each.entry.value} if self._action == "accept" else {})
            for each in self.questions
        }
        return {"arguments": self.asked.arguments, "requestState": self.asked.state, "inputResponses": answers}
