"""Importing a plugin, and describing it to the host."""

import importlib.metadata
import importlib.util
import os
import sys
import traceback
import typing
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import msgspec
import typing_extensions
from pydantic import TypeAdapter, ValidationError
from stevedore import NamedExtensionManager
from stevedore.extension import error_on_conflict

from mcphost.protocol.channel import ENTRY_POINT_GROUP
from mcphost.sdk.errors import DeclarationError, naming
from mcphost.sdk.handlers.items import Resource
from mcphost.sdk.handlers.schemas import describe_problems, schema_of
from mcphost.sdk.plugin import Plugin


class _UncachedManager(NamedExtensionManager[Any]):
    """stevedore's cache of entry points, on disk, can miss a package that was installed a moment ago."""

    def list_entry_points(self) -> list[importlib.metadata.EntryPoint]:
        return list(importlib.metadata.entry_points(group=self.namespace))


def load_plugin(name: str, path: str | None) -> Plugin:
    if sys.version_info < (3, 12):  # whose own TypedDict pydantic refuses; the backport is the same to its users
        vars(typing).update(TypedDict=typing_extensions.TypedDict, is_typeddict=typing_extensions.is_typeddict)
    try:
        plugin = _from_file(Path(path)) if path else _from_entry_point(name)
    except KeyError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_locals.get("self") is not os.environ:
            raise
        raise DeclarationError(
            f"the environment variable {error} is not set: a plugin gets only those that `env` under "
            f"[plugins.{name}] lists; or declare Plugin(settings=...) and read ctx.settings"
        ) from error
    if not isinstance(plugin, Plugin):
        source = f"`plugin` in {path}" if path else "the entry point"
        found = "missing" if plugin is None else f"not a mcphost.Plugin: its type is {type(plugin).__name__}"
        raise DeclarationError(f"{source} is {found}")
    return plugin


def _from_entry_point(name: str) -> object:
    def fail(manager: object, entry_point: object, error: BaseException) -> None:
        raise error

    manager = _UncachedManager(
        ENTRY_POINT_GROUP, [name], on_load_failure_callback=fail, conflict_resolver=error_on_conflict
    )
    return manager[name].plugin


def _from_file(path: Path) -> object:
    # Under its own name, so that multiprocessing can find its functions, unless that would hide a library.
    location = path.parent if path.name == "__init__.py" else path
    is_taken = "." in location.stem or _is_another_module(location.stem, path)
    name = "mcphost_file_plugin" if is_taken else location.stem
    sys.path.append(str(location.parent))
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not through the bytecode cache, which misses an edit of equal length within one second.
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    plugins = [key for key, value in vars(module).items() if type(value) is Plugin]
    if plugins and not hasattr(module, "plugin"):
        raise DeclarationError(f"the Plugin in {path} is called `{plugins[0]}`: name it `plugin`")
    return getattr(module, "plugin", None)


def _is_another_module(name: str, path: Path) -> bool:
    found = None if name in sys.modules else importlib.util.find_spec(name)
    return name in sys.modules or bool(found and found.origin and Path(found.origin).resolve() != path.resolve())


def describe(plugin: Plugin) -> dict[str, Any]:
    """The manifest. Making it never runs the lifespan."""
    manifest: dict[str, Any] = {"tools": [], "resources": [], "resourceTemplates": [], "prompts": []}
    for group, items in plugin.items.items():
        for key, item in list(items.items()):
            with naming(f"{group.removesuffix('s')} {key}"):
                listing = item.listing_json
            manifest["resourceTemplates" if isinstance(item, Resource) and item.is_template else group].append(listing)
    schema = plugin.settings_type
    if schema is not None and not isinstance(schema, dict):
        with naming("settings"):
            schema = schema_of(TypeAdapter(schema), "validation")
    return manifest | {"exclusive": plugin.exclusive, "settings": schema}


def convert_settings(plugin: Plugin, settings: dict[str, Any]) -> Any:
    if plugin.settings_type is None or isinstance(plugin.settings_type, dict):
        return settings
    try:
        return TypeAdapter(plugin.settings_type).validate_json(msgspec.json.encode(settings))
    except ValidationError as error:
        raise DeclarationError(f"settings: {describe_problems(error)}") from None
