"""The four kinds of item that MCP lists."""

from enum import Enum


class ItemKind(Enum):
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

    __hash__ = object.__hash__  # every call looks its item up by kind, and Enum's own hash runs in Python
