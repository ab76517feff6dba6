"""The checks at load. They run in a thread of the host, or in a worker if the manifest is large or costly."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import jsonschema_rs
import msgspec
import pydantic

from mcphost.hosting.catalog.items import Instructions, Item, Manifest
from mcphost.hosting.catalog.js_patterns import with_strict_patterns
from mcphost.hosting.catalog.manifest_schema import ITEM_SHAPES, TOOL_ANNOTATIONS
from mcphost.hosting.catalog.pins import fingerprint
from mcphost.hosting.catalog.selection import Selection, served_key
from mcphost.hosting.catalog.server_items import as_meant, read_server_manifest, resources_named_by, runs_only_as_task
from mcphost.hosting.catalog.shapes import ShapeChecks
from mcphost.hosting.catalog.validation import Checker, SchemaMismatch
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import NeedsSettings, PluginFailure
from mcphost.hosting.links.time_limit import time_limit_of
from mcphost.protocol import uris
from mcphost.protocol.channel import LIMIT_KEY, SCOPES_KEY, TIMEOUT_KEY
from mcphost.protocol.errors import shorten
from mcphost.protocol.headers import declared_param_headers
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.json_size import MAX_DEPTH, is_too_deep
from mcphost.protocol.mounts import moved_scope
from mcphost.protocol.revisions import REVISIONS, STATELESS_REVISION
from mcphost.protocol.tasks import ASKS_FIRST_KEY, TASK_KEY
from mcphost.protocol.translate import public_meta, translate_item
from mcphost.workers.jobs import NeedsWorker

MAX_ITEMS = 10_000
MAX_INSTRUCTIONS = 16_000  # characters
_MAX_WARNINGS = 500
_MOST_BYTES_IN_HOST = 64 * 2**10
# Resources come last, since they are what a server may list without end.
_KINDS_BY_NEED = (ItemKind.TOOL, ItemKind.PROMPT, ItemKind.TEMPLATE, ItemKind.RESOURCE)
_PORTABLE_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_PORTABLE_ARGUMENT = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def check_manifest(data: bytes, spec: PluginSpec, passed: Path | None = None, *, in_host: bool = False) -> Manifest:
    """Raises PluginFailure, naming the item and the cause, or `in_host` NeedsWorker.

    An author can correct a bad item, so it fails the load. One of an existing server is held back, with a warning.
    The file `passed` remembers what jsonschema has passed.
    """
    if in_host and len(data) > _MOST_BYTES_IN_HOST:
        raise NeedsWorker
    if spec.config.auth and spec.kind.is_foreign and not spec.config.is_upstream:
        raise PluginFailure('auth = "per-user" has no way to reach it, since it was not written for mcphost')
    where = "manifest"
    checkers = _Checkers(shapes := ShapeChecks(passed), in_host, spec.kind.is_foreign)
    try:
        document, warnings = read_server_manifest(data) if spec.kind.is_foreign else (_read_manifest(data, shapes), [])
        items: dict[str, Item] = {}
        named = (*document[ItemKind.TOOL.member], *document[ItemKind.PROMPT.member])
        selection = Selection(spec.config, {str(each.get("name")) for each in named})
        for kind in _KINDS_BY_NEED:
            for position, declared in enumerate(document[kind.member]):
                if len(items) == MAX_ITEMS:
                    left = len(document[kind.member]) - position
                    warnings.append(
                        f"its last {left} {kind.member} are left out: a plugin has {MAX_ITEMS} items at most"
                    )
                    break
                where = f"{kind.noun} {shorten(str(declared.get(kind.identified_by)))}"
                # Before the checks: excluding an item is how an operator gets past a fault in it.
                if not selection.admits(kind, str(declared.get(kind.identified_by))):
                    continue
                try:
                    item = (_check_server_item if spec.kind.is_foreign else _check_item)(kind, declared, spec, checkers)
                    if (rival := items.setdefault(item.label, item)) is not item:
                        items[item.label], loser = _settle(rival, item, spec.config.rename)
                        warnings.append(f"{kind.noun} {loser.own_key} is held back: rename gives its name to another")
                except (ValueError, RecursionError) as error:
                    if not spec.kind.is_foreign:
                        raise
                    warnings.append(f"{where} is held back: {_cause(error)}")
                    continue
                if selection.runs_as_task(kind, item.own_key) or item.task:
                    _make_task(item, declared, spec)
                selection.add_pages(item.named_resources)
                warnings += (f"{item.label}: {warning}" for warning in _warnings(item))
        closed = selection.closed_uris() if spec.kind.is_foreign else None
        for item in items.values():
            item.excluded, item.passes_errors = closed, selection.passes_errors(item.kind, item.own_key)
            item.masks_errors = spec.kind.masks_errors() and not item.passes_errors
            item.personal = spec.config if spec.config.auth else None
        where = "instructions"
        instructions = _instructions(document.get("instructions") or "", spec, warnings)
        where = "settings schema"
        settings = None if document.get("settings") is None else checkers.for_schema(document["settings"])
    except (ValueError, RecursionError) as error:
        raise PluginFailure(f"{where}: {_cause(error)}") from None
    shapes.remember()
    exclusive = document.get("exclusive", False)
    if exclusive and spec.config.processes > 1:
        raise PluginFailure("it is exclusive, so processes must be 1")
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS - 1 : -1] = [f"and {len(warnings) - _MAX_WARNINGS} more warnings"]
    warnings += selection.warnings()
    if spec.config.pass_errors and not spec.kind.masks_errors():
        warnings.append("pass_errors has no effect: it is for command plugins and remote servers only")
    return Manifest(list(items.values()), exclusive, settings, warnings, instructions)


def _make_task(tool: Item, declared: dict[str, Any], spec: PluginSpec) -> None:
    """It gets the long time limit, also as an ordinary call, unless its author has set one."""
    tool.task = tool.task or "optional"
    seconds = None if spec.kind.is_foreign else (declared.get("_meta") or {}).get(TIMEOUT_KEY)
    tool.timeout = time_limit_of(spec.config, seconds, is_tool=True, is_task=True)


def _settle(first: Item, second: Item, renamed: Collection[str]) -> tuple[Item, Item]:
    """Which of two items gets the name that both have, and which does not. The operator's choice wins."""
    if first.own_key == second.own_key or first.kind.group == "resources":
        raise ValueError("it is declared twice")
    return (first, second) if first.own_key in renamed else (second, first)


def _read_manifest(data: bytes, shapes: ShapeChecks) -> Any:
    document = msgspec.json.decode(data)
    if is_too_deep(document):
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    shapes.require_manifest(document)
    return document


def _cause(error: Exception) -> str:
    return shorten(str(error).partition("\n")[0], 500)


def _instructions(text: str, spec: PluginSpec, warnings: list[str]) -> Instructions | None:
    if len(text) > MAX_INSTRUCTIONS:
        if not spec.kind.is_foreign:
            raise ValueError(f"they may have {MAX_INSTRUCTIONS} characters at most")
        warnings.append(f"its instructions are cut to {MAX_INSTRUCTIONS} characters")
        text = text[:MAX_INSTRUCTIONS]
    if not text.strip():
        return None
    listing = {"text": text}
    if renamed := ", ".join(f"`{old}` is called `{new}`" for old, new in spec.config.rename.items()):
        text += f"\n\nHere {renamed}."
    if prefix := spec.config.prefix:
        text += f"\n\nHere the names of these tools and prompts begin with `{prefix}`."
    return Instructions(text, listing, msgspec.json.encode(listing), fingerprint({**listing, "scopes": []}))


def check_settings(checker: Checker, settings: dict[str, Any], plugin: str, in_host: bool = False) -> dict[str, Any]:
    """Raises PluginFailure, or `in_host` NeedsWorker."""
    size = len(msgspec.json.encode(settings)) if in_host else None
    if size is not None:
        checker.require_quick(size)
    try:
        return checker.accept(settings, size)
    except SchemaMismatch as mismatch:
        if not settings and (required := checker.schema.get("required")):
            raise NeedsSettings(f"set {' and '.join(required)} under [plugins.{plugin}.settings]") from None
        raise PluginFailure(f"settings: {mismatch}") from None


class _Checkers:
    """Items with equal schemas share one checker."""

    def __init__(self, shapes: ShapeChecks, in_host: bool, is_foreign: bool) -> None:
        self.shapes = shapes
        self._is_foreign = is_foreign
        self._in_host = in_host
        self._known: dict[bytes, Checker] = {}

    def for_schema(self, schema: dict[str, Any]) -> Checker:
        key = msgspec.json.encode(schema)
        if key not in self._known:
            # A server may list thousands of schemas, so the slow library only words what the fast one has refused.
            if not self._is_foreign or "$schema" in schema or not jsonschema_rs.meta.is_valid(schema):
                self.shapes.require_schema(schema)
            checker = Checker(with_strict_patterns(schema) if self._is_foreign else schema)
            if self._in_host:
                checker.require_quick(0)
            checker.require_usable()
            self._known[key] = checker
        return self._known[key]


def _check_server_item(kind: ItemKind, declared: dict[str, Any], spec: PluginSpec, checkers: _Checkers) -> Item:
    if runs_only_as_task(declared):
        raise ValueError("it runs only as a task")
    try:
        item = _check_item(kind, declared, spec, checkers)
    except ValueError:
        item = _check_item(kind, as_meant(kind, declared), spec, checkers)
    if kind is ItemKind.TOOL:
        listing = item.listing
        item.named_resources = resources_named_by(listing)
        if item.output and (strict := with_strict_patterns(listing["outputSchema"])) != listing["outputSchema"]:
            # The TypeScript 1.x client compiles every output schema as it lists, and one failure costs the list.
            item.entries = item.plain_entries = _entries(kind, listing | {"outputSchema": strict})
    return item


def _check_item(kind: ItemKind, declared: dict[str, Any], spec: PluginSpec, checkers: _Checkers) -> Item:
    listing = {member: value for member, value in declared.items() if value is not None}
    checkers.shapes.require_item(kind.member, listing)
    meta = listing.pop("_meta", {})
    own_key = listing[kind.identified_by]
    listing[kind.identified_by] = key = served_key(kind, own_key, spec.config)
    if shown := public_meta(meta):
        listing["_meta"] = shown
    arguments = output = None
    if kind is ItemKind.TOOL:  # first, since only a valid schema can be translated
        arguments, output = (_tool_schema(listing, name, checkers) for name in ("inputSchema", "outputSchema"))
    scopes, entries = _scopes(meta.get(SCOPES_KEY), listing, spec), _entries(kind, listing)
    plain_key = uris.plain_spelling(own_key) if kind.group == "resources" else key
    is_read_only = kind is not ItemKind.TOOL or listing.get("annotations", {}).get("readOnlyHint") is True
    item = Item(
        kind,
        spec.name,
        key,
        own_key,
        msgspec.json.encode(listing),
        entries,
        _entries(kind, listing | {kind.identified_by: plain_key}) if plain_key != key else entries,
        fingerprint(listing | {"scopes": sorted(scopes)}),
        scopes=scopes,
        facts=ItemFacts(scopes, f"{spec.name}/{key}", is_read_only),
        timeout=time_limit_of(spec.config, meta.get(TIMEOUT_KEY), is_tool=kind is ItemKind.TOOL, is_task=False),
        calls_per_minute=meta.get(LIMIT_KEY),
        is_foreign=spec.kind.is_foreign,
    )
    if kind is ItemKind.TOOL:
        item.arguments, item.output = arguments, output
        item.task, item.asks_first = meta.get(TASK_KEY), meta.get(ASKS_FIRST_KEY, False)
        item.param_headers = declared_param_headers(listing["inputSchema"])
    elif kind is ItemKind.PROMPT:
        declared_arguments = listing.get("arguments", [])
        required = [argument["name"] for argument in declared_arguments if argument.get("required")]
        names = {argument["name"]: True for argument in declared_arguments}
        if len(names) < len(declared_arguments):
            raise ValueError("two arguments have one name")
        item.arguments = Checker(
            {"properties": names, "required": required, "additionalProperties": spec.kind.is_foreign}
        )
    elif kind is ItemKind.TEMPLATE:
        _add_templates(item, spec)
    else:
        item.encoded_key = encoded if (encoded := uris.encoded(key)) != key else None
        if not _is_url(key):
            item.entries = {STATELESS_REVISION: entries[STATELESS_REVISION]}
    unspaced = key.replace(" ", "") if spec.kind.is_foreign else key  # servers list files by their own names
    if kind.group == "resources" and re.search(r"[\s\x00-\x1f]", unspaced):
        raise ValueError("a URI cannot hold white space or control characters")
    return item


def _is_url(uri: str) -> bool:
    """The Python 1.x client parses each listed URI like this, and refuses the whole list over one."""
    try:
        pydantic.AnyUrl(uri)
    except pydantic.ValidationError:
        return False
    return True


def _add_templates(item: Item, spec: PluginSpec) -> None:
    spellings = dict.fromkeys([item.key, uris.plain_spelling(item.own_key), uris.encoded(item.key)])
    try:
        item.templates = [uris.UriTemplate(text) for text in spellings]
    except ValueError:
        if not spec.kind.is_foreign:  # The host has no need of a server's variables.
            raise
    if spec.kind.is_foreign:
        item.loose_template = uris.LooseTemplate(item.own_key)


def _entries(kind: ItemKind, listing: dict[str, Any]) -> dict[str, bytes]:
    """Only members that were checked are listed. Revisions that list an item alike share one copy."""
    listing = {name: member for name, member in listing.items() if name in ITEM_SHAPES[kind.member]["properties"]}
    texts = {revision: msgspec.json.encode(translate_item(listing, revision)) for revision in REVISIONS}
    shared = {text: text for text in texts.values()}
    return {revision: shared[text] for revision, text in texts.items()}


def _tool_schema(listing: dict[str, Any], name: str, checkers: _Checkers) -> Checker | None:
    try:
        return checkers.for_schema(listing[name]) if name in listing else None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _scopes(declared: list[str] | None, listing: dict[str, Any], spec: PluginSpec) -> tuple[str, ...]:
    """No scope that opens an installed plugin opens a second mount of it."""
    if not declared:
        return tuple(spec.kind.scopes_of(spec.name, listing))
    if spec.config.path or (original := spec.config.plugin) in (None, spec.name):
        return tuple(declared)
    moved = [moved_scope(scope, str(original), spec.name) for scope in declared]
    return tuple(moved if moved != declared else [*declared, spec.name])


def _warnings(item: Item) -> Iterator[str]:
    """What is legal but breaks common clients."""
    if len(item.entries) < len(REVISIONS):
        yield f"it is not listed before revision {STATELESS_REVISION}, since older clients need a valid URL"
    if item.kind is ItemKind.TOOL:
        listing = item.listing
        if not _PORTABLE_NAME.fullmatch(item.key):
            yield f"common clients refuse names outside {_PORTABLE_NAME.pattern}"
        for keyword in ("oneOf", "anyOf", "allOf"):
            if keyword in listing["inputSchema"]:
                yield f"common clients refuse {keyword} at the root of an input schema"
        for name in listing["inputSchema"].get("properties", {}):
            if not _PORTABLE_ARGUMENT.fullmatch(name):
                yield f"common clients refuse the argument name {shorten(name)}, outside {_PORTABLE_ARGUMENT.pattern}"
        for name in sorted(listing.get("annotations", {}).keys() - TOOL_ANNOTATIONS.keys()):
            yield f"clients ignore the annotation {shorten(name)}; MCP has {', '.join(TOOL_ANNOTATIONS)}"
