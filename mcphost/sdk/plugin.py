"""The object that a plugin package exports, and its decorators."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from mcphost.protocol.uris import plain_spelling
from mcphost.sdk.context import Notify
from mcphost.sdk.errors import DeclarationError, naming
from mcphost.sdk.handlers.declarations import Annotations, Completer, Declaration, Declarations, Prompt, Resource, Tool
from mcphost.sdk.handlers.signatures import underlying

F = TypeVar("F", bound=Callable[..., Any])


class ItemOptions(TypedDict, total=False):
    name: str
    title: str
    description: str
    scopes: Sequence[str]
    timeout: float
    icons: Sequence[Mapping[str, Any]]
    meta: Mapping[str, Any]


class ToolOptions(ItemOptions, total=False):
    annotations: Annotations
    input_schema: Mapping[str, Any]
    output_schema: Mapping[str, Any]
    calls_per_minute: int
    task: bool | Literal["required"]


class PromptOptions(ItemOptions, total=False):
    complete: Mapping[str, Completer]


class ResourceOptions(PromptOptions, total=False):
    mime_type: str
    annotations: Annotations


class Plugin:
    """A set of tools, resources and prompts. Decorators return the function unchanged, and also work while running.

    `settings` is a type (a pydantic model, dataclass or TypedDict) or a JSON Schema for the operator's settings.
    An `exclusive` plugin holds a lock or a port: it gets one process, which stops before the next starts.
    `instructions` tell agents how to use the plugin as a whole.
    """

    def __init__(self, *, settings: Any = None, exclusive: bool = False, instructions: str | None = None) -> None:
        self.instructions = instructions
        self.settings_type = settings
        self.exclusive = exclusive
        self.lifespan_function: Callable[..., Any] | None = None
        self.background_functions: list[Callable[..., Any]] = []
        self.items: Declarations = {"tools": {}, "resources": {}, "prompts": {}}
        self.notify: Notify | None = None  # The adapter sets this once the host has the manifest.

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Declare a tool."""
        return self._declare("tools", Tool, function, dict(options))

    @overload
    def prompt(self, function: F, /, **options: Unpack[PromptOptions]) -> F: ...
    @overload
    def prompt(self, /, **options: Unpack[PromptOptions]) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, **options: Unpack[PromptOptions]) -> Any:
        """Declare a prompt."""
        return self._declare("prompts", Prompt, function, dict(options))

    @overload
    def resource(self, uri: str, **options: Unpack[ResourceOptions]) -> Callable[[F], F]: ...
    @overload
    def resource(self, uri: F, **options: Unpack[ResourceOptions]) -> F: ...
    def resource(self, uri: Any, **options: Unpack[ResourceOptions]) -> Any:
        """Declare a resource, or a template if the URI has `{variables}`. Used bare, the function's name is the URI."""
        function, uri = (uri, _name_of(uri)) if callable(uri) else (None, uri)
        name = plain_spelling(uri).split("://")[-1] or uri
        return self._declare("resources", Resource, function, {"name": name, **options, "uri": uri})

    def lifespan(self, function: F) -> F:
        """Declare a generator (or async one) that sets up, yields `ctx.lifespan`, and cleans up. Takes a Setup."""
        if self.lifespan_function is not None:
            raise DeclarationError("a plugin has one lifespan")
        self.lifespan_function = function
        return function

    def background(self, function: F) -> F:
        """Declare an async function that runs after the lifespan has set up, and is cancelled before it cleans up.

        It may take a Setup, and then what the lifespan yielded. If it raises, that is an incident and it starts again.
        """
        if not inspect.iscoroutinefunction(function):
            raise DeclarationError("background work must be async, so that it can be stopped; use asyncio.to_thread")
        if len(inspect.signature(function).parameters) > 2:
            raise DeclarationError("background work takes at most a Setup and what the lifespan yielded")
        self.background_functions.append(function)
        return function

    def remove_tool(self, name: str) -> None:
        self._remove("tools", name)

    def remove_resource(self, uri: str) -> None:
        self._remove("resources", uri)

    def remove_prompt(self, name: str) -> None:
        self._remove("prompts", name)

    def resource_updated(self, uri: str, *, principal_id: str | None = None) -> None:
        """Tell the subscribers of `uri` to read it again: all of them, or those of one principal."""
        if self.notify:
            self.notify("notifications/resources/updated", {"uri": uri, "principal": principal_id})

    def _declare(self, group: str, kind: type[Declaration], function: Any, options: dict[str, Any]) -> Any:
        caller = sys._getframe(2)
        local_names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)

        def register(handler: F) -> F:
            if not callable(handler):
                raise DeclarationError(f"expected a function, not {handler!r}; to name it, pass name=")
            named = {"name": _name_of(handler), **options}
            key = named.get("uri", named["name"])
            with naming(f"{group.removesuffix('s')} {key or type(handler).__name__}"):
                known = {each.name for each in dataclasses.fields(kind)} - {"function", "local_names"}
                if unknown := named.keys() - known:
                    raise DeclarationError(f"no option is called {min(unknown)}; there are {', '.join(sorted(known))}")
                if not key:
                    raise DeclarationError("it needs a name")
                item = kind(function=handler, local_names=local_names, **named)
                if self.notify:
                    _ = item.listing_json  # Fail here, or a bad item would block each later change to the list.
                if self.items[group].setdefault(key, item) is not item:
                    raise DeclarationError("it is declared twice")
            self._announce(group)
            return handler

        return register if function is None else register(function)

    def _remove(self, group: str, key: str) -> None:
        del self.items[group][key]
        self._announce(group)

    def _announce(self, group: str) -> None:
        if self.notify:
            self.notify(f"notifications/{group}/list_changed", {})


def _name_of(function: Any) -> str:
    name = str(getattr(function, "__name__", None) or getattr(underlying(function), "__name__", ""))
    return "" if name == "<lambda>" else name
