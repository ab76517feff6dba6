"""Everything served at one moment, and who gets a name that two plugins claim."""

from collections.abc import Iterable, Mapping, Set
from functools import cached_property
from itertools import islice

from mcphost.hosting.catalog.items import Instructions, Item, Manifest
from mcphost.hosting.catalog.pins import Change
from mcphost.protocol import uris
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.item_kinds import ItemKind

_MOST_UNPINNED_CHARACTERS = 8192
_MOST_MATCHED_CHARACTERS = 2**18  # a URI's length times the templates that it is tried against, on the event loop


class Catalog:
    """Never changed once built: a change to any plugin builds a new one."""

    def __init__(
        self,
        items: Iterable[Item] = (),
        holders: Mapping[str, str] = {},
        down: Set[str] = frozenset(),
        unpinned: Mapping[str, list[Change]] = {},
        manifests: Mapping[str, Manifest] = {},
        originals: Mapping[str, str | None] = {},
    ) -> None:
        """`holders` gives each name's recorded plugin. It keeps the name while it is `down` or the item `unpinned`.

        `originals` gives the plugin that each mount repeats. Of a name that neither holds yet, the original gets it.
        """
        self.items: dict[ItemKind, dict[str, Item]] = {kind: {} for kind in ItemKind}
        self.tools = self.items[ItemKind.TOOL]
        self.unpinned = unpinned
        self.held_back = {plugin: [each.note(plugin) for each in changes] for plugin, changes in unpinned.items()}
        withheld = {(plugin, each.item) for plugin in unpinned for each in unpinned[plugin] if each.kind != "removed"}
        absent = {label: plugin for label, plugin in holders.items() if plugin in down or (plugin, label) in withheld}
        self.holders = dict(absent)
        self._instructions = {
            plugin: manifest.instructions.text
            for plugin, manifest in manifests.items()
            if manifest.instructions and (plugin, Instructions.label) not in withheld
        }
        self._unpinned_resources: dict[str, list[str]] = {}  # by plugin
        claims: dict[str, list[Item]] = {}
        for item in items:
            if (item.plugin, item.label) not in withheld:
                claims.setdefault(item.label, []).append(item)
            elif item.kind.group == "resources":
                self._unpinned_resources.setdefault(item.plugin, []).append(item.key)
        for label, claimants in claims.items():
            plugins = [item.plugin for item in claimants]
            holder = holders.get(label)
            if holder not in plugins and label not in absent:
                firsts = [plugin for plugin in plugins if originals.get(plugin) not in set(plugins) - {plugin}]
                holder = firsts[0] if len(firsts) == 1 else None
            for item in claimants:
                if item.plugin == holder:
                    self.items[item.kind][item.key] = item
                    self.holders[label] = holder
                else:
                    rival = holder or " and ".join(plugin for plugin in plugins if plugin != item.plugin)
                    self.held_back.setdefault(item.plugin, []).append(_conflict_note(item, rival))
        # The template with the longest fixed start is the most particular.
        self._templates = sorted(self.items[ItemKind.TEMPLATE].values(), key=lambda item: -item.key.find("{"))

    @cached_property
    def instructions(self) -> dict[str, tuple[str, set[ItemFacts]]]:
        """By plugin: its instructions, and its served items."""
        found = {plugin: (text, set[ItemFacts]()) for plugin, text in sorted(self._instructions.items())}
        for of_kind in self.items.values() if found else ():
            for item in of_kind.values():
                if item.plugin in found:
                    found[item.plugin][1].add(item.facts)
        return found

    def find_resource(self, uri: str, linked_by: Item | None = None) -> tuple[Item, dict[str, str]] | None:
        """The item that serves `uri`, and the variables if it is a template.

        For a URI that an existing server does not list, this is the tool that names it, the item that it is
        `linked_by`, or a template that it resembles.
        """
        if item := self.items[ItemKind.RESOURCE].get(uris.canonical(uri)) or self._encoded.get(uri):
            return item, {}
        spelling, tries = uris.plain_spelling(uri), _MOST_MATCHED_CHARACTERS // max(len(uri), 1)
        strict = (
            (each, form) for each in self._templates for form in each.templates if spelling.startswith(form.start)
        )
        for item, template in islice(strict, tries):
            if (variables := template.match(spelling)) is not None:
                return None if item.excluded and item.excluded.covers(uri, item.loose_template) else (item, variables)
        decoded = uris.decoded(uri)
        loose = (
            (each, form) for each in self._templates if (form := each.loose_template) and decoded.startswith(form.start)
        )
        resembled = (each for each, form in islice(loose, tries) if form.matches(decoded))
        item = self._named.get(uri) or linked_by or next(resembled, None)
        return (item, {}) if item and self._may_pass_on(item, uri) else None

    def find_updated(self, plugin: str, uri: str) -> Item | None:
        """The item whose scopes guard the news that `plugin` has changed `uri`, which may be a sub-resource."""
        if len(uri) > uris.MAX_URI_LENGTH:
            return None
        if found := self.find_resource(uri):
            return found[0] if found[0].plugin == plugin else None
        parent = next(filter(None, map(self.items[ItemKind.RESOURCE].get, uris.parents(uri))), None)
        if parent is None:  # Only the nearest is tried against the templates, since there may be thousands.
            parent = next((each[0] for each in map(self.find_resource, uris.parents(uri)[:2]) if each), None)
        return parent if parent and parent.plugin == plugin and self._may_pass_on(parent, uri) else None

    def _may_pass_on(self, item: Item, uri: str) -> bool:
        """An unlisted URI must not be a way round `exclude` or a pin."""
        if item.excluded is None or uris.has_dot_segments(uri):
            return False
        unpinned = self._unpinned_resources.get(item.plugin, [])
        if sum(map(len, unpinned)) > _MOST_UNPINNED_CHARACTERS:
            return False  # There are too many to compare, so nothing unlisted is read until they are accepted.
        return not (item.excluded.covers(uri) or uris.UriSet(unpinned).covers(uri))

    @cached_property
    def _encoded(self) -> dict[str, Item]:
        resources = self.items[ItemKind.RESOURCE]
        return {item.encoded_key: item for item in resources.values() if item.encoded_key}

    @cached_property
    def _named(self) -> dict[str, Item]:
        return {uri: tool for tool in reversed(self.tools.values()) for uri in tool.named_resources}

    def changes_since(self, earlier: "Catalog") -> dict[str, list[ItemFacts]]:
        """For each list that differs, the items that do."""
        changes: dict[str, set[ItemFacts]] = {}
        for kind in ItemKind:
            before, now = earlier.items[kind], self.items[kind]
            for key in before.keys() | now.keys():
                old, new = before.get(key), now.get(key)
                if old is not new and not (old and new and old.fingerprint == new.fingerprint):
                    changes.setdefault(kind.group, set()).update(item.facts for item in (old, new) if item)
        return {group: list(items) for group, items in changes.items()}


def _conflict_note(item: Item, rival: str) -> str:
    is_uri = item.kind.group == "resources"
    remedy = "exclude for one of them (prefix does not change a URI)" if is_uri else "prefix or exclude for one of them"
    return f"{item.label} is held back: it is also claimed by {rival}; set {remedy}"
