"""What a plugin offers, once checked."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from mcphost.hosting.catalog.validation import Checker
from mcphost.protocol.headers import ParamHeader
from mcphost.protocol.uris import UriTemplate


class Kind(Enum):
    """Each: its member in manifests and list results, the member that identifies an item, and its list's group."""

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


@dataclass
class Manifest:
    items: list[Item]
    exclusive: bool
    settings: Checker | None
    warnings: list[str]
