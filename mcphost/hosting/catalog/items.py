"""What a plugin offers, once checked."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from mcphost.hosting.catalog.validation import Checker
from mcphost.protocol.headers import ParamHeader
from mcphost.protocol.uris import UriTemplate, plain_spelling


class Kind(Enum):
    """A kind of item has a member in manifests and list results, a member that identifies it, and a capability."""

    TOOL = "tools", "name", "tools"
    RESOURCE = "resources", "uri", "resources"
    TEMPLATE = "resourceTemplates", "uriTemplate", "resources"
    PROMPT = "prompts", "name", "prompts"

    def __init__(self, member: str, identified_by: str, group: str) -> None:
        self.member = member
        self.identified_by = identified_by
        self.group = group
        self.noun = self._name_.lower()


@dataclass(slots=True, eq=False)
class Item:
    kind: Kind
    plugin: str
    key: str  # the name or URI that MCP clients know
    own_key: str  # the one that the plugin knows
    listing: dict[str, Any]
    scopes: tuple[str, ...]
    timeout: float
    calls_per_minute: int | None = None
    masks_errors: bool = False
    arguments: Checker | None = None
    output: Checker | None = None
    param_headers: list[ParamHeader] = field(default_factory=list)
    templates: list[UriTemplate] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.kind.noun} {self.key}"

    @property
    def reported_name(self) -> str:
        return plain_spelling(self.own_key) if self.kind.group == "resources" else self.key


@dataclass
class Manifest:
    items: list[Item]
    exclusive: bool
    settings: Checker | None
    warnings: list[str]
