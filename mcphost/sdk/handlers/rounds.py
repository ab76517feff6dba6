"""Carrying questions and answers between the requests that make up one call.

A handler's body runs only when every question so far has its answer, so it never runs twice unless it asked to.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from pydantic import ValidationError

from mcphost.sdk.conversion.exact_json import to_json
from mcphost.sdk.conversion.schemas import describe_problems
from mcphost.sdk.errors import ArgumentError
from mcphost.sdk.questions import InputRequired, Question

# Parameter name: its question and its type.
Declared = Mapping[str, tuple[Question, Any]]


class Rounds(msgspec.Struct):
    """Travels as the request state, which the host seals."""

    declared_answers: dict[str, dict[str, Any]] = {}
    midway_requests: dict[str, dict[str, Any]] = {}
    midway_answers: dict[str, dict[str, Any]] = {}
    state: Any = None

    @classmethod
    def resume(cls, request_state: str | None, responses: Mapping[str, dict[str, Any]], declared: Declared) -> "Rounds":
        rounds = msgspec.json.decode(request_state, type=cls) if request_state else cls()
        for key, answer in responses.items():
            if key in rounds.midway_requests:
                rounds.midway_answers.setdefault(key, answer)
            elif key in declared:
                rounds.declared_answers.setdefault(key, answer)
        return rounds

    def unanswered(self, declared: Declared, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
        """The result that asks for what is still open, if anything is."""
        requests = {key: request for key, request in self.midway_requests.items() if key not in self.midway_answers}
        for name, (question, hint) in declared.items():
            if name not in self.declared_answers:
                requests[name] = question.request(hint, arguments)
        return self._asking(requests) if requests else None

    def declared_values(self, declared: Declared) -> dict[str, Any]:
        values = {}
        for name, (question, hint) in declared.items():
            try:
                values[name] = question.read(hint, self.declared_answers[name])
            except ValueError as error:
                cause = describe_problems(error) if isinstance(error, ValidationError) else error
                raise ArgumentError(f"the answer for {name} does not fit: {cause}") from None
        return values

    def ask(self, wanted: InputRequired, arguments: Mapping[str, Any]) -> dict[str, Any]:
        for question in wanted.questions.values():
            question.check(str, arguments)
        self.midway_requests = {key: question.request(str, arguments) for key, question in wanted.questions.items()}
        self.midway_answers = {}
        self.state = msgspec.Raw(to_json(wanted.state))
        return self._asking(self.midway_requests)

    def _asking(self, requests: dict[str, Any]) -> dict[str, Any]:
        state = msgspec.json.encode(self).decode()
        return {"resultType": "input_required", "inputRequests": requests, "requestState": state}
