"""A close look at one plugin of a running host."""

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from mcphost.hosting.catalog.pins import Change
from mcphost.logs import OutputLine
from mcphost.operations.base import Operation, OperationContext
from mcphost.operations.control import ControlError
from mcphost.operations.status import PluginStatus, with_memory
from mcphost.protocol.errors import shorten

if TYPE_CHECKING:
    from mcphost.hosting.catalog.items import Item
    from mcphost.hosting.fleet import Fleet

MOST_SHOWN_CHARACTERS = 100_000  # of one part of an item
_SUMMARY_CHARACTERS = 160


class ListPlugins(Operation[list[PluginStatus]], tag="plugins"):
    answer_type = list[PluginStatus]

    async def run(self, context: OperationContext) -> list[PluginStatus]:
        return await with_memory(context.host.fleet.reports())


class PluginDetail(Struct):
    status: PluginStatus
    labels: list[str]  # of its items that match the search, held back or not
    pin_differences: list[Change]
    output: list[OutputLine]
    reload_failure: str | None  # why a newer version did not replace the one that serves


class DescribePlugin(Operation[PluginDetail | None], tag="describe_plugin"):
    answer_type = PluginDetail | None
    name: str
    search: str = ""

    async def run(self, context: OperationContext) -> PluginDetail | None:
        fleet, wanted = context.host.fleet, self.search.casefold()
        if not (found := await with_memory([each for each in fleet.reports() if each.name == self.name])):
            return None
        status, differences = found[0], fleet.catalog.unpinned.get(self.name, [])
        pin_notes = {each.note(self.name) for each in differences}
        status.warnings = [each for each in status.warnings if each not in pin_notes]
        failure = supervisor.reload_failure if (supervisor := fleet.supervisors.get(self.name)) else None
        return PluginDetail(
            status,
            [label for label in _items_of(fleet, self.name) if wanted in label.casefold()],
            differences,
            list(context.host.log.recent_output.get(self.name, ())),
            failure.cause if failure else None,
        )


class ItemSummary(Struct):
    kind: str
    key: str
    summary: str
    is_served: bool
    is_read_only: bool


class SummarizeItems(Operation[list[ItemSummary]], tag="summarize_items"):
    answer_type = list[ItemSummary]
    plugin: str
    labels: list[str]

    async def run(self, context: OperationContext) -> list[ItemSummary]:
        items = _items_of(fleet := context.host.fleet, self.plugin)
        return [_summary_of(fleet, items[label]) for label in self.labels if label in items]


class ItemDetail(Struct):
    item: ItemSummary
    description: str
    scopes: tuple[str, ...]
    timeout: float
    parts: dict[str, str]  # the other members of its listing, each as indented JSON


class DescribeItem(Operation[ItemDetail], tag="describe_item"):
    answer_type = ItemDetail
    plugin: str
    label: str

    async def run(self, context: OperationContext) -> ItemDetail:
        if not (item := _items_of(fleet := context.host.fleet, self.plugin).get(self.label)):
            raise ControlError(f"the plugin {self.plugin} has no {shorten(self.label)}")
        members = msgspec.json.decode(item.listing_json, type=dict[str, msgspec.Raw])
        parts = {
            name: shorten(msgspec.json.format(value, indent=2).decode(), MOST_SHOWN_CHARACTERS)
            for name, value in members.items()
            if name not in ("description", item.kind.identified_by)
        }
        description = shorten(_description_of(item), MOST_SHOWN_CHARACTERS)
        return ItemDetail(_summary_of(fleet, item), description, item.scopes, item.timeout.seconds, parts)


def _items_of(fleet: "Fleet", plugin: str) -> dict[str, "Item"]:
    supervisor = fleet.supervisors.get(plugin)
    manifest = supervisor.release.manifest if supervisor and supervisor.is_listed else None
    return {item.label: item for item in manifest.items} if manifest else {}


class _Described(Struct):
    description: Any = None


def _description_of(item: "Item") -> str:
    return str(msgspec.json.decode(item.listing_json, type=_Described).description or "")


def _summary_of(fleet: "Fleet", item: "Item") -> ItemSummary:
    summary = shorten(_description_of(item).strip().partition("\n")[0], _SUMMARY_CHARACTERS)
    is_served = fleet.catalog.items[item.kind].get(item.key) is item
    return ItemSummary(item.kind.noun, item.key, summary, is_served, item.facts.is_read_only)
