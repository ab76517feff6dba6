"""Questions for the client: for its user, its model, or its roots.

Annotate a parameter with one to have it answered before the handler runs, or return several in InputRequired.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import msgspec
from pydantic import TypeAdapter

from mcphost.sdk.conversion.hints import alternatives, unannotated, without
from mcphost.sdk.conversion.schemas import schema_of
from mcphost.sdk.errors import DeclarationError, ToolError

Wording = str | Callable[..., str]


def _worded(wording: Wording, arguments: Mapping[str, Any]) -> str:
    if isinstance(wording, str):
        return wording
    return wording(**{name: arguments[name] for name in inspect.signature(wording).parameters})


class Question(ABC):
    def check(self, hint: Any, argument_names: Collection[str]) -> None:
        """Raises DeclarationError if it cannot be asked."""
        for wording in self._wordings():
            if callable(wording) and (unknown := inspect.signature(wording).parameters.keys() - argument_names):
                raise DeclarationError(f"its text needs {', '.join(sorted(unknown))}, which the handler does not take")

    def _wordings(self) -> list[Wording | None]:
        return []

    @abstractmethod
    def request(self, hint: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The MCP request that asks for a value of type `hint`."""

    @abstractmethod
    def read(self, hint: Any, answer: dict[str, Any]) -> Any:
        """The value in the client's `answer`. Raises ValueError if it does not fit."""


@dataclass(frozen=True, eq=False)
class Elicit(Question):
    """Ask the user to fill in a form, or with `url` to visit a page.

    `message` is text, or a function that takes any of the handler's arguments by name. The form comes from `schema`
    (a type or a JSON Schema), else from the parameter's type. If that allows None, a refusal gives None.
    """

    message: Wording
    schema: Any = None
    url: Wording | None = None

    def _wordings(self) -> list[Wording | None]:
        return [self.message, self.url]

    def check(self, hint: Any, argument_names: Collection[str]) -> None:
        super().check(hint, argument_names)
        for name, member in ({} if self.url else self._form(hint)[0]["properties"]).items():
            is_choice = member.get("type") == "array" and member.get("items", {}).keys() & {"enum", "anyOf"}
            if member.get("type") not in ("string", "number", "integer", "boolean") and not is_choice:
                raise DeclarationError(f"form field {name} must be text, a number, a boolean or a list of choices")

    def _form(self, hint: Any) -> tuple[dict[str, Any], bool]:
        """The form's schema, and whether it stands for a single value."""
        wanted = without(hint, NoneType) if self.schema is None else self.schema
        schema = wanted if isinstance(wanted, dict) else schema_of(TypeAdapter(wanted), "validation")
        if "properties" not in schema:
            value = schema if schema is wanted else _form_field(schema)
            return {"type": "object", "properties": {"value": value}, "required": ["value"]}, True
        if schema is wanted:
            return schema, False
        fields = {name: _form_field(member) for name, member in schema["properties"].items()}
        return {"type": "object", "properties": fields, "required": schema.get("required", [])}, False

    def request(self, hint: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        params: dict[str, Any] = {"message": _worded(self.message, arguments)}
        if self.url:
            params |= {"mode": "url", "url": _worded(self.url, arguments)}
        else:
            params |= {"mode": "form", "requestedSchema": self._form(hint)[0]}
        return {"method": "elicitation/create", "params": params}

    def read(self, hint: Any, answer: dict[str, Any]) -> Any:
        action, content = answer.get("action"), answer.get("content", {})
        if action in ("decline", "cancel"):
            if NoneType in alternatives(hint):
                return None
            raise ToolError("The user declined to answer." if action == "decline" else "The user cancelled.")
        if action != "accept" or not (self.url or isinstance(content, dict)):
            raise ValueError("it needs an action of accept, decline or cancel, and with accept a content object")
        if self.url:
            return True
        value = content.get("value") if self._form(hint)[1] else content
        return TypeAdapter(without(hint, NoneType)).validate_json(msgspec.json.encode(value))


def _form_field(schema: dict[str, Any]) -> dict[str, Any]:
    """Forms have no null: an optional field is one that may be left out."""
    kinds = [kind for kind in schema.get("anyOf", []) if kind != {"type": "null"}]
    merged = kinds[0] | schema if len(kinds) == 1 else schema
    if merged.get("format") not in ("email", "uri", "date", "date-time"):  # Forms have no other formats.
        merged = merged | {"format": None}
    return {key: value for key, value in merged.items() if key != "anyOf" and value is not None}


@dataclass(frozen=True, eq=False)
class Sample(Question):
    """Ask the client's model. A `str` parameter gets the reply's text, a `dict` the whole MCP result."""

    prompt: Wording
    max_tokens: int = 1000
    system_prompt: str | None = None

    def _wordings(self) -> list[Wording | None]:
        return [self.prompt]

    def request(self, hint: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        message = {"role": "user", "content": {"type": "text", "text": _worded(self.prompt, arguments)}}
        system = {"systemPrompt": self.system_prompt} if self.system_prompt else {}
        params = {"messages": [message], "maxTokens": self.max_tokens, **system}
        return {"method": "sampling/createMessage", "params": params}

    def read(self, hint: Any, answer: dict[str, Any]) -> Any:
        if unannotated(without(hint, NoneType)) is not str:
            return answer
        content = answer.get("content")
        blocks = content if isinstance(content, list) else [content]
        texts = [block["text"] for block in blocks if isinstance(block, dict) and isinstance(block.get("text"), str)]
        if not texts:
            raise ValueError("it holds no text")
        return "".join(texts)


@dataclass(frozen=True)
class Root:
    uri: str
    name: str | None = None


@dataclass(frozen=True, eq=False)
class ListRoots(Question):
    """Ask which folders the client has open. The parameter gets a `list[Root]`."""

    def request(self, hint: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {"method": "roots/list", "params": {}}

    def read(self, hint: Any, answer: dict[str, Any]) -> Any:
        return TypeAdapter(list[Root]).validate_python(answer.get("roots"))


@dataclass(frozen=True)
class InputRequired:
    """Return this to ask midway. The handler is then called again, with `ctx.answers` and `ctx.state`.

    `state` is any JSON value. It passes through the client sealed: unreadable, and bound to the caller and request.
    """

    questions: Mapping[str, Question] = field(default_factory=dict)
    state: Any = None
