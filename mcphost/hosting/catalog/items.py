"""What a plugin offers, once checked."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from mcphost.config import PluginConfig
from mcphost.hosting.catalog.selection import ClosedUris
from mcphost.hosting.catalog.validation import Checker
from mcphost.hosting.links.time_limit import TimeLimit
from mcphost.protocol.headers import ParamHeader
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.tasks import TaskSupport
from mcphost.protocol.uris import LooseTemplate, UriTemplate, plain_spelling


@dataclass(slots=True, eq=False)
class Item:
    kind: ItemKind
    plugin: str
    key: str  # the name or URI that MCP clients know
    own_key: str  # the one that the plugin knows
    # What is listed of it is kept as JSON, which the event loop can compare and join however much it holds.
    listing_json: bytes
    entries: dict[str, bytes]  # for each revision that lists it
    plain_entries: dict[str, bytes]  # the same for plain clients, which get a URI as its plugin spells it
    fingerprint: bytes  # of all that a pin records
    scopes: tuple[str, ...]
    facts: ItemFacts
    timeout: TimeLimit
    calls_per_minute: int | None = None
    task: TaskSupport | None = None
    asks_first: bool = False  # A call that brings no answers gets questions, and does not run the handler.
    personal: PluginConfig | None = None  # its plugin's table, if each call needs its caller's own account
    masks_errors: bool = False  # the text of an error result
    passes_errors: bool = False  # the text of an existing server's JSON-RPC error
    arguments: Checker | None = None
    output: Checker | None = None
    param_headers: list[ParamHeader] = field(default_factory=list)
    templates: list[UriTemplate] = field(default_factory=list)
    encoded_key: str | None = None  # a resource's URI as some clients send it, if that differs
    # An existing server also serves URIs that it does not list. Only its items have these.
    is_foreign: bool = False
    excluded: ClosedUris | None = None
    loose_template: LooseTemplate | None = None
    named_resources: list[str] = field(default_factory=list)

    @property
    def listing(self) -> dict[str, Any]:
        return msgspec.json.decode(self.listing_json, type=dict[str, Any])

    @property
    def label(self) -> str:
        return f"{self.kind.noun} {self.key}"

    @property
    def reported_name(self) -> str:
        return plain_spelling(self.own_key) if self.kind.group == "resources" else self.key


@dataclass
class Instructions:
    """What a plugin tells agents about its use. It is pinned as an item is."""

    text: str  # as callers get it
    listing: dict[str, str]
    listing_json: bytes
    fingerprint: bytes
    label = "instructions"
    scopes = ()


@dataclass
class Manifest:
    items: list[Item]
    exclusive: bool
    settings: Checker | None
    warnings: list[str]
    instructions: Instructions | None = None

    @property
    def pinnable(self) -> list[Item | Instructions]:
        return [*self.items, self.instructions] if self.instructions else [*self.items]
