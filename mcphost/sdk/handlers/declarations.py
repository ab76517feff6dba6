"""The tools, resources and prompts that a plugin declares: how each is listed, and how its result is made."""

import contextlib
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import msgspec
from pydantic import BaseModel

from mcphost.protocol.channel import LIMIT_KEY, SCOPES_KEY, TIMEOUT_KEY
from mcphost.protocol.results import Result
from mcphost.protocol.tasks import ASKS_FIRST_KEY, TASK_KEY
from mcphost.protocol.uris import UriTemplate
from mcphost.sdk.conversion.exact_json import to_json
from mcphost.sdk.conversion.hints import unannotated
from mcphost.sdk.conversion.return_types import ReturnType, return_type_for
from mcphost.sdk.errors import DeclarationError, naming
from mcphost.sdk.handlers import results
from mcphost.sdk.handlers.signatures import Signature, underlying

Completer = Sequence[str] | Callable[..., Any]
Annotations = Mapping[str, Any] | BaseModel
Declarations = dict[str, dict[str, "Declaration"]]  # By group, such as "tools", and then by name or URI.


def _present(**members: Any) -> dict[str, Any]:
    return {key: value for key, value in members.items() if value is not None}


def _without_unset(annotations: Annotations | None) -> Mapping[str, Any] | None:
    if isinstance(annotations, BaseModel):
        return annotations.model_dump(by_alias=True, exclude_none=True)
    return annotations


@dataclass(kw_only=True)
class Declaration(ABC):
    """A function with its options. The signature is read on first use, when all names in its hints are defined."""

    function: Callable[..., Any]
    local_names: Mapping[str, Any]  # Its type hints may use the locals of the function that declared it.
    name: str
    title: str | None = None
    description: str | None = None
    scopes: Sequence[str] = ()
    timeout: float | None = None
    icons: Sequence[Mapping[str, Any]] | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.scopes, str):
            raise DeclarationError(f"scopes must be a list, as in scopes=[{self.scopes!r}]")

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function, self.local_names)

    @cached_property
    def return_type(self) -> ReturnType:
        return return_type_for(self.signature.returns, self.local_names)

    @cached_property
    def listing(self) -> dict[str, Any]:
        from_name = re.sub(r"[_\W]+", " ", self.name).strip().capitalize()
        documented = inspect.getdoc(underlying(self.function))
        description = self.description or documented or from_name
        own = self._own_members()
        meta = {**self.meta, **own.pop("_meta", {}), **_present(**{SCOPES_KEY: self.scopes, TIMEOUT_KEY: self.timeout})}
        return _present(name=self.name, title=self.title, description=description, icons=self.icons, _meta=meta, **own)

    @cached_property
    def listing_json(self) -> msgspec.Raw:
        return msgspec.Raw(to_json(self.listing))

    def bind(self, arguments: bytes) -> dict[str, Any]:
        return self.signature.bind(arguments)

    @abstractmethod
    def _own_members(self) -> dict[str, Any]: ...

    @abstractmethod
    def result(self, value: Any, uri: str) -> Result: ...


@dataclass(kw_only=True)
class Tool(Declaration):
    annotations: Annotations | None = None
    input_schema: Mapping[str, Any] | None = None
    output_schema: Mapping[str, Any] | None = None
    calls_per_minute: int | None = None
    task: bool | Literal["required"] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task not in (False, True, "required"):
            raise DeclarationError(f'task must be True, False or "required", not {self.task!r}')

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.function, self.local_names, takes_object=self.input_schema is not None)

    def _own_members(self) -> dict[str, Any]:
        signature = self.signature
        support = "required" if self.task == "required" else "optional" if self.task else None
        meta = {LIMIT_KEY: self.calls_per_minute, TASK_KEY: support, ASKS_FIRST_KEY: bool(signature.questions) or None}
        return {
            "inputSchema": signature.input_schema if self.input_schema is None else self.input_schema,
            "outputSchema": self.return_type.output_schema if self.output_schema is None else self.output_schema,
            "annotations": _without_unset(self.annotations),
            "_meta": _present(**meta),
        }

    def result(self, value: Any, uri: str) -> Result:
        return results.tool_result(value, "outputSchema" in self.listing, self.return_type)


@dataclass(kw_only=True)
class Completable(Declaration):
    complete: Mapping[str, Completer] = field(default_factory=dict)

    @cached_property
    def completers(self) -> dict[str, Signature | list[str]]:
        """Each argument's completer: the one that the author declared, else the values of its enum or Literal."""
        properties = self.signature.input_schema["properties"]
        if unknown := self.complete.keys() - properties.keys():
            raise DeclarationError(f"complete names {', '.join(sorted(unknown))}, which the handler does not take")
        completers: dict[str, Signature | list[str]] = {}
        for name, schema in properties.items():
            choices = [value for member in _members(schema) for value in member.get("enum", [])]
            with naming(f"complete {name}"):
                completers[name] = self._completer(self.complete.get(name, choices))
        return completers

    def _completer(self, declared: Completer) -> Signature | list[str]:
        if not callable(declared):
            return [declared] if isinstance(declared, str) else list(map(str, declared))
        signature = Signature(declared, self.local_names)
        if signature.questions or not {"value", "arguments"}.issuperset(signature.argument_names):
            raise DeclarationError("a completer takes only value, arguments and a Context")
        return signature

    def bind(self, arguments: bytes) -> dict[str, Any]:
        """Every argument arrives as text, so a list or a model comes as JSON inside it."""
        given, properties = msgspec.json.decode(arguments), self.signature.input_schema["properties"]
        for name, text in given.items():
            if {member.get("type") for member in _members(properties.get(name, {}))}.isdisjoint(["string", None]):
                with contextlib.suppress(ValueError, RecursionError):
                    given[name] = msgspec.json.decode(text)
        return self.signature.bind(msgspec.json.encode(given))


def _members(schema: dict[str, Any]) -> list[dict[str, Any]]:
    return list(schema.get("anyOf", [schema]))


@dataclass(kw_only=True)
class Resource(Completable):
    uri: str
    mime_type: str | None = None
    annotations: Annotations | None = None

    @property
    def is_template(self) -> bool:
        return "{" in self.uri or "}" in self.uri

    def _own_members(self) -> dict[str, Any]:
        variables = set(UriTemplate(self.uri).names)
        if unfilled := set(self.signature.input_schema.get("required", [])) - variables:
            raise DeclarationError(f"the URI has no variable for the parameter {', '.join(sorted(unfilled))}")
        if unused := variables - self.completers.keys():
            raise DeclarationError(f"the handler has no parameter for the variable {', '.join(sorted(unused))}")
        returns = unannotated(self.signature.returns)
        implied = "text/plain" if returns is str else "application/octet-stream" if returns is bytes else None
        return {
            "uriTemplate" if self.is_template else "uri": self.uri,
            "mimeType": self.mime_type or implied,
            "annotations": _without_unset(self.annotations),
        }

    def result(self, value: Any, uri: str) -> Result:
        return results.resource_result(value, uri, self.mime_type, self.return_type)


@dataclass(kw_only=True)
class Prompt(Completable):
    def _own_members(self) -> dict[str, Any]:
        schema = self.signature.input_schema
        described, required = schema["properties"], schema.get("required", [])
        arguments = [
            _present(name=name, description=described[name].get("description"), required=name in required)
            for name in self.completers
        ]
        return {"arguments": arguments}

    def result(self, value: Any, uri: str) -> Result:
        return results.prompt_result(value, self.listing["description"])
