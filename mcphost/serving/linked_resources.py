"""Resources that a server has linked to in a result. It need not list them, so the host remembers who was told."""

import hashlib

from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.catalog.items import Item
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.uris import decoded

MAX_LINKS = 1000  # for each caller
MAX_CALLERS = 200


class LinkedResources:
    def __init__(self) -> None:
        # By caller, then by digest of the URI: the item whose result had the link. Both have the oldest first.
        self._links: dict[str, dict[bytes, tuple[str, ItemKind, str]]] = {}

    def remember(self, caller: str, item: Item, uris: list[str]) -> None:
        links = self._links[caller] = self._links.pop(caller, {})
        source = item.plugin, item.kind, item.key
        for digest in map(_digest, uris):
            links.pop(digest, None)
            links[digest] = source
            if len(links) > MAX_LINKS:
                del links[next(iter(links))]
        if len(self._links) > MAX_CALLERS:
            del self._links[next(iter(self._links))]

    def source_of(self, caller: str, uri: str, catalog: Catalog) -> Item | None:
        """The item that gave `caller` a link to `uri`, if the same plugin still serves it."""
        if (links := self._links.get(caller)) is None or (source := links.get(_digest(uri))) is None:
            return None
        plugin, kind, key = source
        item = catalog.items[kind].get(key)
        return item if item and item.plugin == plugin else None


def _digest(uri: str) -> bytes:
    return hashlib.blake2b(decoded(uri).encode(), digest_size=16).digest()
