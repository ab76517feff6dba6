"""Reading a handler's signature: what it takes from the caller, the client and the host, and what it returns."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec
from pydantic import Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from mcphost.sdk.content import MEDIA
from mcphost.sdk.context import Context
from mcphost.sdk.errors import ArgumentError, DeclarationError
from mcphost.sdk.questions import InputRequired, Question
from mcphost.sdk.schemas import alternatives, describe_problems, mentioned_types, schema_of, unannotated, without


class Signature:
    def __init__(self, function: Callable[..., Any], *, takes_object: bool = False) -> None:
        """With `takes_object` the arguments have a declared schema, and go whole to the function's one parameter."""
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.context_name: str | None = None
        self.questions: dict[str, tuple[Question, Any]] = {}
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DeclarationError("a handler returns its result and cannot yield; use ctx.progress")
        underlying = function.func if isinstance(function, functools.partial) else function
        hints = get_type_hints(underlying, include_extras=True)
        self.returns = without(hints.get("return", Any), InputRequired)

        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DeclarationError(f"parameter {name} cannot be passed by name")
            hint = hints.get(name, Context if name == "ctx" else Any)
            marks = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
            if Context in alternatives(unannotated(hint)):
                self.context_name = name
            elif question := next((mark for mark in marks if isinstance(mark, Question)), None):
                others = [mark for mark in marks if mark is not question]
                self.questions[name] = question, Annotated[unannotated(hint), *others] if others else unannotated(hint)
            elif any(isinstance(part, Question) for part in mentioned_types(hint)):
                raise DeclarationError(f"parameter {name}: write Annotated[T | None, ...], with the question outermost")
            else:
                fields[name] = _with_default(hint, parameter.default)
        self.argument_names = list(fields)
        if takes_object and len(fields) > 1:
            raise DeclarationError("with input_schema, the handler takes the arguments as one parameter")
        self._adapter = None if takes_object else TypeAdapter(TypedDict("Arguments", fields))  # type: ignore[operator]

    def input_schema(self) -> dict[str, Any]:
        assert self._adapter is not None
        return {key: value for key, value in schema_of(self._adapter, "validation").items() if key != "title"}

    def output_schema(self) -> dict[str, Any] | None:
        """None for what is not always JSON with a structure: text, numbers, content, and lists that may hold any."""
        kinds = alternatives(unannotated(self.returns))
        if any(kind in (Any, object, list, tuple, list[Any]) for kind in kinds):
            return None
        if any(part is media for part in mentioned_types(self.returns) for media in MEDIA):
            return None
        schema = schema_of(TypeAdapter(self.returns), "serialization")
        members = schema.get("anyOf") or schema.get("oneOf") or [schema]
        return schema if any(member.get("type") in ("object", "array") for member in members) else None

    def bind(self, arguments: bytes) -> dict[str, Any]:
        """The keyword arguments for a JSON object."""
        if self._adapter is None:
            return dict.fromkeys(self.argument_names, msgspec.json.decode(arguments))
        try:
            bound: dict[str, Any] = self._adapter.validator.validate_json(arguments)
        except ValidationError as error:
            raise ArgumentError(describe_problems(error)) from None
        return bound


def _with_default(hint: Any, default: Any) -> Any:
    if default is inspect.Parameter.empty:
        return hint
    return Annotated[hint, default if isinstance(default, FieldInfo) else Field(default=default)]
