"""Everything served at one moment, and who gets a name that two plugins claim."""

from collections.abc import Iterable, Mapping, Set

from mcphost.hosting.catalog.items import Item
from mcphost.hosting.catalog.pins import Change
from mcphost.protocol import uris
from mcphost.protocol.item_kinds import ItemKind


class Catalog:
    """Never changed once built: a change to any plugin builds a new one."""

    def __init__(
        self,
        items: Iterable[Item] = (),
        holders: Mapping[str, str] = {},
        down: Set[str] = frozenset(),
        unpinned: Mapping[str, list[Change]] = {},
    ) -> None:
        """`holders` gives each name's recorded plugin. It keeps the name while it is `down` or the item `unpinned`."""
        self.items: dict[ItemKind, dict[str, Item]] = {kind: {} for kind in ItemKind}
        self.tools = self.items[ItemKind.TOOL]
        self.unpinned = unpinned
        self.held_back = {plugin: [each.note(plugin) for each in changes] for plugin, changes in unpinned.items()}
        withheld = {(plugin, each.item) for plugin in unpinned for each in unpinned[plugin] if each.kind != "removed"}
        absent = {label: plugin for label, plugin in holders.items() if plugin in down or (plugin, label) in withheld}
        self.holders = dict(absent)
        claims: dict[str, list[Item]] = {}
        for item in items:
            if (item.plugin, item.label) not in withheld:
                claims.setdefault(item.label, []).append(item)
        for label, claimants in claims.items():
            plugins = [item.plugin for item in claimants]
            holder = holders.get(label)
            if holder not in plugins and label not in absent:
                holder = plugins[0] if len(plugins) == 1 else None
            for item in claimants:
                if item.plugin == holder:
                    self.items[item.kind][item.key] = item
                    self.holders[label] = holder
                else:
                    rival = holder or " and ".join(plugin for plugin in plugins if plugin != item.plugin)
                    self.held_back.setdefault(item.plugin, []).append(_conflict_note(item, rival))
        # The template with the longest fixed start is the most particular.
        self._templates = sorted(self.items[ItemKind.TEMPLATE].values(), key=lambda item: -item.key.find("{"))

    def find_resource(self, uri: str) -> tuple[Item, dict[str, str]] | None:
        """The resource or template that serves `uri`, and the template's variables."""
        if item := self.items[ItemKind.RESOURCE].get(uris.canonical(uri)):
            return item, {}
        spelling = uris.plain_spelling(uri)
        for item in self._templates:
            for template in item.templates:
                if (variables := template.match(spelling)) is not None:
                    return item, variables
        return None

    def changes_since(self, earlier: "Catalog") -> dict[str, list[tuple[str, ...]]]:
        """For each list that differs, the scopes of the items that do."""
        changes: dict[str, set[tuple[str, ...]]] = {}
        for kind in ItemKind:
            before, now = earlier.items[kind], self.items[kind]
            for key in before.keys() | now.keys():
                old, new = before.get(key), now.get(key)
                if old is not new and not (old and new and old.fingerprint == new.fingerprint):
                    changes.setdefault(kind.group, set()).update(item.scopes for item in (old, new) if item)
        return {group: sorted(scopes) for group, scopes in changes.items()}


def _conflict_note(item: Item, rival: str) -> str:
    is_uri = item.kind.group == "resources"
    remedy = "exclude for one of them (prefix does not change a URI)" if is_uri else "prefix or exclude for one of them"
    return f"{item.label} is held back: it is also claimed by {rival}; set {remedy}"
