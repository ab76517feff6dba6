"""The tools, resources and prompts that a plugin declares: how each is listed, and how its result is made."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mcphost.protocol.channel import LIMIT_KEY, SCOPES_KEY, TIMEOUT_KEY
from mcphost.protocol.results import Result
from mcphost.protocol.uris import UriTemplate
from mcphost.sdk import encoding
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.schemas import unannotated
from mcphost.sdk.signatures import Signature

Completer = Sequence[str] | Callable[..., Any]


def _present(**members: Any) -> dict[str, Any]:
    return {key: value for key, value in members.items() if value is not None}


@dataclass(kw_only=True)
class Item(ABC):
    """Its signature is read on first use, when the names in its type hints have all been defined."""

    function: Callable[..., Any]
    name: str
    title: str | None = None
    description: str | None = None
    scopes: Sequence[str] = ()
    timeout: float | None = None
    icons: Sequence[Mapping[str, Any]] | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function)

    @cached_property
    def listing(self) -> dict[str, Any]:
        from_name = re.sub(r"[_\W]+", " ", self.name).strip().capitalize()
        documented = inspect.getdoc(self.function) if inspect.isroutine(self.function) else None
        description = self.description or documented or from_name
        own = self._own_members()
        meta = {**self.meta, **own.pop("_meta", {}), **_present(**{SCOPES_KEY: self.scopes, TIMEOUT_KEY: self.timeout})}
        return _present(name=self.name, title=self.title, description=description, icons=self.icons, _meta=meta, **own)

    @abstractmethod
    def _own_members(self) -> dict[str, Any]: ...

    @abstractmethod
    def result(self, value: Any, uri: str) -> Result: ...


@dataclass(kw_only=True)
class Tool(Item):
    annotations: Mapping[str, Any] | None = None
    input_schema: Mapping[str, Any] | None = None
    output_schema: Mapping[str, Any] | None = None
    calls_per_minute: int | None = None

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function, takes_object=self.input_schema is not None)

    def _own_members(self) -> dict[str, Any]:
        signature = self.signature
        return {
            "inputSchema": signature.input_schema() if self.input_schema is None else self.input_schema,
            "outputSchema": signature.output_schema() if self.output_schema is None else self.output_schema,
            "annotations": self.annotations,
            "_meta": _present(**{LIMIT_KEY: self.calls_per_minute}),
        }

    def result(self, value: Any, uri: str) -> Result:
        return encoding.tool_result(value, "outputSchema" in self.listing)


@dataclass(kw_only=True)
class Completable(Item):
    complete: Mapping[str, Completer] = field(default_factory=dict)

    def completer(self, argument: str) -> Completer:
        """The one declared, else the values of the argument's enum or Literal."""
        if argument in self.complete:
            return self.complete[argument]
        schema = self.signature.input_schema()["properties"].get(argument, {})
        return [str(value) for member in schema.get("anyOf", [schema]) for value in member.get("enum", [])]

    def _checked_schema(self) -> dict[str, Any]:
        if unknown := self.complete.keys() - set(self.signature.argument_names):
            raise DeclarationError(f"complete names {', '.join(sorted(unknown))}, which the handler does not take")
        return self.signature.input_schema()


@dataclass(kw_only=True)
class Resource(Completable):
    uri: str
    mime_type: str | None = None
    annotations: Mapping[str, Any] | None = None

    @property
    def is_template(self) -> bool:
        return "{" in self.uri or "}" in self.uri

    def _own_members(self) -> dict[str, Any]:
        variables = set(UriTemplate(self.uri).names)
        if unfilled := set(self._checked_schema().get("required", [])) - variables:
            raise DeclarationError(f"the URI has no variable for the parameter {', '.join(sorted(unfilled))}")
        if unused := variables - set(self.signature.argument_names):
            raise DeclarationError(f"the handler has no parameter for the variable {', '.join(sorted(unused))}")
        returns = unannotated(self.signature.returns)
        implied = "text/plain" if returns is str else "application/octet-stream" if returns is bytes else None
        return {
            "uriTemplate" if self.is_template else "uri": self.uri,
            "mimeType": self.mime_type or implied,
            "annotations": self.annotations,
        }

    def result(self, value: Any, uri: str) -> Result:
        return encoding.resource_result(value, uri, self.mime_type)


@dataclass(kw_only=True)
class Prompt(Completable):
    def _own_members(self) -> dict[str, Any]:
        schema = self._checked_schema()
        arguments = [
            _present(name=name, description=member.get("description"), required=name in schema.get("required", []))
            for name, member in schema["properties"].items()
        ]
        return {"arguments": arguments}

    def result(self, value: Any, uri: str) -> Result:
        return encoding.prompt_result(value, self.listing["description"])
