"""The checks at load. They are slow enough to run off the event loop."""

import re
from collections.abc import Iterator
from typing import Any

import jsonschema
import jsonschema_rs
import msgspec

from mcphost.hosting.catalog.items import Item, Manifest
from mcphost.hosting.catalog.manifest_schema import ITEM_SHAPES, MANIFEST_SHAPE, TOOL_ANNOTATIONS
from mcphost.hosting.catalog.validation import Checker, SchemaMismatch
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import NeedsSettings, PluginFailure
from mcphost.protocol import uris
from mcphost.protocol.channel import LIMIT_KEY, SCOPES_KEY, TIMEOUT_KEY
from mcphost.protocol.errors import shorten
from mcphost.protocol.headers import declared_param_headers
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.json_size import MAX_DEPTH, is_too_deep
from mcphost.protocol.translate import public_meta

_PORTABLE_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_PORTABLE_ARGUMENT = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def check_manifest(data: bytes, spec: PluginSpec) -> Manifest:
    """Raises PluginFailure, naming the item and the cause."""
    where, unmatched = "manifest", set(spec.config.exclude)
    try:
        document = msgspec.json.decode(data)
        if is_too_deep(document):
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        _require_shape(document, MANIFEST_SHAPE)
        checkers: dict[bytes, Checker] = {}
        items: dict[str, Item] = {}
        for kind in ItemKind:
            for declared in document[kind.member]:
                where = f"{kind.noun} {shorten(str(declared.get(kind.identified_by)))}"
                # Before the checks: excluding an item is how an operator gets past a fault in it.
                if matched := _spellings(kind, declared, spec).intersection(spec.config.exclude):
                    unmatched -= matched
                    continue
                item = _check_item(kind, declared, spec, checkers)
                if items.setdefault(item.label, item) is not item:
                    raise ValueError("it is declared twice")
        where = "settings schema"
        settings = None if document.get("settings") is None else _checker(document["settings"], checkers)
    except (ValueError, RecursionError) as error:
        raise PluginFailure(f"{where}: {shorten(str(error).partition(chr(10))[0], 500)}") from None
    exclusive = document.get("exclusive", False)
    if exclusive and spec.config.processes > 1:
        raise PluginFailure("it is exclusive, so processes must be 1")

    served = list(items.values())
    warnings = [f"{item.label}: {warning}" for item in served for warning in _warnings(item)]
    warnings += [f"exclude: nothing is called {name}" for name in sorted(unmatched)]
    return Manifest(served, exclusive, settings, warnings)


def check_settings(manifest: Manifest, settings: dict[str, Any], plugin: str) -> dict[str, Any]:
    if manifest.settings is None:
        return settings
    try:
        return manifest.settings.accept(settings)
    except SchemaMismatch as mismatch:
        if not settings and (required := manifest.settings.schema.get("required")):
            raise NeedsSettings(f"set {' and '.join(required)} under [plugins.{plugin}.settings]") from None
        raise PluginFailure(f"settings: {mismatch}") from None


def _require_shape(value: Any, shape: dict[str, Any]) -> None:
    if error := jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(shape).iter_errors(value)):
        raise ValueError(_located(error))


def _located(error: jsonschema.ValidationError | jsonschema.SchemaError) -> str:
    return f"{'.'.join(map(str, error.absolute_path))}: {error.message}".removeprefix(": ")


def _checker(schema: dict[str, Any], known: dict[bytes, Checker]) -> Checker:
    key = msgspec.json.encode(schema)
    if key not in known:
        dialect: Any = jsonschema.Draft202012Validator
        if "$schema" in schema:
            unknown: Any = None
            dialect = jsonschema.validators.validator_for({"$schema": str(schema["$schema"])}, default=unknown)
            if not dialect:
                raise ValueError(f"the dialect {schema['$schema']} is not supported")
        try:
            # Patterns are ECMAScript's, not Python's: compiling the checker tests them.
            dialect.check_schema(schema, format_checker=None)
            known[key] = Checker(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(_located(error)) from None
        except jsonschema_rs.ReferencingError as error:
            raise ValueError(str(error)) from None
    return known[key]


def _check_item(kind: ItemKind, declared: dict[str, Any], spec: PluginSpec, checkers: dict[bytes, Checker]) -> Item:
    listing = {member: value for member, value in declared.items() if value is not None}
    _require_shape(listing, ITEM_SHAPES[kind.member])
    meta = listing.pop("_meta", {})
    own_key = listing[kind.identified_by]
    listing[kind.identified_by] = key = _key(kind, own_key, spec)
    if shown := public_meta(meta):
        listing["_meta"] = shown
    item = Item(
        kind,
        spec.name,
        key,
        own_key,
        listing,
        scopes=tuple(meta.get(SCOPES_KEY) or [spec.name]),
        timeout=meta.get(TIMEOUT_KEY, spec.config.timeout_seconds),
        calls_per_minute=meta.get(LIMIT_KEY),
        masks_errors=spec.kind.masks_errors(),
    )
    if kind is ItemKind.TOOL:
        item.arguments, item.output = (
            _tool_schema(listing, name, checkers) for name in ("inputSchema", "outputSchema")
        )
        item.param_headers = declared_param_headers(listing["inputSchema"])
    elif kind is ItemKind.PROMPT:
        arguments = listing.get("arguments", [])
        required = [argument["name"] for argument in arguments if argument.get("required")]
        names = {argument["name"]: True for argument in arguments}
        if len(names) < len(arguments):
            raise ValueError("two arguments have one name")
        item.arguments = Checker({"properties": names, "required": required, "additionalProperties": False})
    elif kind is ItemKind.TEMPLATE:
        item.templates = [uris.UriTemplate(text) for text in dict.fromkeys([key, uris.plain_spelling(own_key)])]
    if kind.group == "resources" and re.search(r"[\s\x00-\x1f]", key):
        raise ValueError("a URI cannot hold white space or control characters")
    return item


def _tool_schema(listing: dict[str, Any], name: str, checkers: dict[bytes, Checker]) -> Checker | None:
    try:
        return _checker(listing[name], checkers) if name in listing else None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _key(kind: ItemKind, own_key: str, spec: PluginSpec) -> str:
    spell = {ItemKind.RESOURCE: uris.canonical, ItemKind.TEMPLATE: uris.canonical_template}.get(kind)
    return spell(own_key) if spell else spec.config.prefix + own_key


def _spellings(kind: ItemKind, declared: dict[str, Any], spec: PluginSpec) -> set[str]:
    own_key = str(declared.get(kind.identified_by))
    return {own_key, _key(kind, own_key, spec), uris.plain_spelling(own_key)}


def _warnings(item: Item) -> Iterator[str]:
    """What is legal but breaks common clients."""
    if item.kind is ItemKind.TOOL:
        if not _PORTABLE_NAME.fullmatch(item.key):
            yield f"common clients refuse names outside {_PORTABLE_NAME.pattern}"
        for keyword in ("oneOf", "anyOf", "allOf"):
            if keyword in item.listing["inputSchema"]:
                yield f"common clients refuse {keyword} at the root of an input schema"
        for name in item.listing["inputSchema"].get("properties", {}):
            if not _PORTABLE_ARGUMENT.fullmatch(name):
                yield f"common clients refuse the argument name {shorten(name)}, outside {_PORTABLE_ARGUMENT.pattern}"
        for name in sorted(item.listing.get("annotations", {}).keys() - TOOL_ANNOTATIONS.keys()):
            yield f"clients ignore the annotation {shorten(name)}; MCP has {', '.join(TOOL_ANNOTATIONS)}"
