"""Reading a handler's signature: what it takes from the caller, the client and the host, and what it returns."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec
from pydantic import ValidationError

from mcphost.sdk.context import Context
from mcphost.sdk.conversion.hints import alternatives, mentioned_types, unannotated, without
from mcphost.sdk.conversion.pydantic_internals import json_validator
from mcphost.sdk.conversion.schemas import describe_problems
from mcphost.sdk.errors import ArgumentError, DeclarationError, naming
from mcphost.sdk.handlers.arguments import Argument, adapter_for, input_schema
from mcphost.sdk.handlers.docstrings import parameter_descriptions
from mcphost.sdk.handlers.other_libraries import refuse_foreign_content, refuse_foreign_context
from mcphost.sdk.questions import InputRequired, Question


def underlying(function: Any) -> Any:
    """What the author wrote, under any partials and decorators."""
    function = inspect.unwrap(function)
    return underlying(function.func) if isinstance(function, functools.partial) else function


class Signature:
    def __init__(
        self, function: Callable[..., Any], local_names: Mapping[str, Any] = {}, *, takes_object: bool = False
    ) -> None:
        """With `takes_object` the arguments have a declared schema, and go whole to the function's one parameter."""
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.context_name: str | None = None
        self.questions: dict[str, tuple[Question, Any]] = {}
        self._local_names = local_names
        self._arguments: dict[str, Argument] = {}
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise DeclarationError("a handler returns its result and cannot yield; use ctx.progress")
        signature = inspect.signature(function)
        # What a partial has filled in, such as a key or a connection, is not the caller's to see or to replace.
        filled = inner.keywords if isinstance(inner := inspect.unwrap(function), functools.partial) else {}
        self._documented = parameter_descriptions(inspect.getdoc(underlying(function)) or "")
        for name, parameter in signature.parameters.items():
            if name not in filled:
                with naming(f"parameter {name}"):
                    self._add(parameter)
        with naming("return type"):
            self.returns = without(self._hint(signature.return_annotation, Any), InputRequired)
            refuse_foreign_content(mentioned_types(self.returns))
        self.argument_names = list(self._arguments)
        for name, (question, hint) in self.questions.items():
            with naming(f"parameter {name}"):
                question.check(hint, self.argument_names)
        if takes_object and len(self._arguments) > 1:
            raise DeclarationError("with input_schema, the handler takes the arguments as one parameter")
        self._takes_object = takes_object
        if not takes_object:
            with self._blaming_a_parameter():
                self.input_schema = input_schema(self._arguments, local_names)

    @functools.cached_property
    def _validate(self) -> Callable[[bytes], Any]:
        """It is built for the first call, since most of a large plugin's handlers are never called."""
        return json_validator(adapter_for(self._arguments, self._local_names))

    def _hint(self, annotation: Any, otherwise: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return otherwise
        if type(annotation) is type:  # It holds no name to look up.
            return annotation
        written = underlying(self.function)
        module_names = getattr(written, "__globals__", None) or vars(inspect.getmodule(written))
        holder: Any = SimpleNamespace(__annotations__={"hint": annotation})
        # Context is often imported under TYPE_CHECKING only.
        names = {"Context": Context, **module_names, **self._local_names}
        names.update((each.__name__, each) for each in getattr(written, "__type_params__", ()))
        return get_type_hints(holder, module_names, names, include_extras=True)["hint"]

    def _add(self, parameter: inspect.Parameter) -> None:
        name = parameter.name
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DeclarationError("it cannot be passed by name")
        if name == "self" and parameter.annotation is parameter.empty:
            raise DeclarationError("declare the method of an instance, as in plugin.tool(service.method)")
        hint = self._hint(parameter.annotation, Context if name == "ctx" else Any)
        marks = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        refuse_foreign_context(mentioned_types(hint))
        if any((get_origin(each) or each) is Context for each in alternatives(hint)):
            self.context_name = name
        elif question := next((mark for mark in marks if isinstance(mark, Question)), None):
            others = [mark for mark in marks if mark is not question]
            self.questions[name] = question, Annotated[unannotated(hint), *others] if others else unannotated(hint)
        elif any(isinstance(part, Question) for part in mentioned_types(hint)):
            raise DeclarationError("write Annotated[T | None, ...], with the question outermost")
        else:
            self._arguments[name] = Argument(hint, parameter.default, self._documented.get(name))

    @contextlib.contextmanager
    def _blaming_a_parameter(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            for name, argument in self._arguments.items():
                with naming(f"parameter {name}"):
                    input_schema({name: argument}, self._local_names)
            raise

    def bind(self, arguments: bytes) -> dict[str, Any]:
        """The keyword arguments for a JSON object."""
        if self._takes_object:
            return dict.fromkeys(self.argument_names, msgspec.json.decode(arguments))
        try:
            bound: dict[str, Any] = self._validate(arguments)
        except ValidationError as error:
            raise ArgumentError(describe_problems(error)) from None
        return bound
