"""The adapter for a `mcphost.Plugin`."""

import gc
import sys
from pathlib import Path
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError

from mcphost.background import TaskSet
from mcphost.protocol.channel import CallMeta, CallOrigin
from mcphost.sdk.context import Context, Notify, OperatorLog, Setup, SharedState
from mcphost.sdk.conversion.schemas import describe_problems, schema_of
from mcphost.sdk.errors import DeclarationError, naming
from mcphost.sdk.handlers.background_work import keep_running
from mcphost.sdk.handlers.declarations import Resource
from mcphost.sdk.handlers.invocation import Invocation
from mcphost.sdk.handlers.lifespan import Lifespan
from mcphost.sdk.handlers.threads import ThreadPool
from mcphost.sdk.plugin import Plugin
from mcphost.sdk.runtime.adapter import Adapter, HostRequest


class NativeAdapter(Adapter):
    def __init__(self, plugin: Plugin, data_dir: Path, notify: Notify) -> None:
        self._plugin = plugin
        self._shared = SharedState(Setup(None, data_dir, OperatorLog(notify)), notify)
        self._lifespan: Lifespan | None = None
        self._background = TaskSet()
        self._threads = ThreadPool()

    def describe(self) -> dict[str, Any]:
        self._plugin.notify = self._shared.notify  # From now on the host must hear of each change.
        manifest: dict[str, Any] = {"tools": [], "resources": [], "resourceTemplates": [], "prompts": []}
        for group, items in self._plugin.items.items():
            for key, item in list(items.items()):
                is_template = isinstance(item, Resource) and item.is_template
                with naming(f"{group.removesuffix('s')} {key}"):
                    manifest["resourceTemplates" if is_template else group].append(item.listing_json)
                gc.collect(0)  # Each schema leaves cycles behind, and the next can use their pages.
        schema = self._plugin.settings_type
        if schema is not None and not isinstance(schema, dict):
            with naming("settings"):
                schema = schema_of(TypeAdapter(schema), "validation")
        manifest["instructions"] = self._plugin.instructions
        return manifest | {"exclusive": self._plugin.exclusive, "settings": schema}

    def configure(self, settings: dict[str, Any]) -> None:
        if (kind := self._plugin.settings_type) is not None and not isinstance(kind, dict):
            try:
                settings = TypeAdapter(kind).validate_json(msgspec.json.encode(settings))
            except ValidationError as error:
                raise DeclarationError(f"settings: {describe_problems(error)}") from None
        self._shared.setup.settings = settings

    async def start(self) -> None:
        if self._plugin.lifespan_function:
            self._lifespan = Lifespan(self._plugin.lifespan_function, self._shared)
            await self._lifespan.entered()
        for function in self._plugin.background_functions:
            self._background.start(keep_running(function, self._shared))

    def call(self, request: HostRequest, meta: CallMeta, call: CallOrigin) -> Invocation:
        context = Context(self._shared, request.id, meta, call)
        if call.trace and "opentelemetry.trace" in sys.modules:  # Other plugins are spared the import.
            from mcphost.sdk.handlers.traced_invocation import TracedInvocation

            traced = TracedInvocation(self._plugin.items, call.item, request, context, self._threads)
            return traced.continue_trace(call.trace, self._shared.notify)
        return Invocation(self._plugin.items, call.item, request, context, self._threads)

    async def stop(self) -> None:
        self._background.cancel()
        await self._background.wait()
        lifespan, self._lifespan = self._lifespan, None
        if lifespan:
            await lifespan.end()
