"""The four lists: filtered by scope, translated, paged, and kept encoded until the catalog changes."""

import sys
from typing import Any

import msgspec

from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.catalog.items import Kind
from mcphost.protocol import uris
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.params import Page
from mcphost.protocol.revisions import Dialect
from mcphost.protocol.translate import translate_fields, translate_item
from mcphost.serving.exchange import Exchange

PAGE_SIZE = 1000  # large, because some clients never ask for a second page
_MAX_KEPT_BYTES = 32 * 2**20


class Listings:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._pages: dict[tuple[Any, ...], msgspec.Raw] = {}
        self._kept_bytes = 0

    def page(self, kind: Kind, exchange: Exchange, params: Page) -> msgspec.Raw:
        scopes = exchange.principal.scopes if exchange.principal else None
        key = kind, exchange.revision, exchange.dialect is Dialect.PLAIN, scopes, params.cursor
        if (page := self._pages.get(key)) is None:
            page = msgspec.Raw(msgspec.json.encode(self._make_page(kind, exchange, params.cursor)))
            if self._kept_bytes > _MAX_KEPT_BYTES:
                self._pages, self._kept_bytes = {}, 0
            self._pages[key] = page
            self._kept_bytes += len(page) + 1024 + sum(map(sys.getsizeof, scopes or ()))  # OAuth clients pick theirs
        return page

    def _make_page(self, kind: Kind, exchange: Exchange, cursor: str | None) -> dict[str, Any]:
        principal = exchange.principal
        visible = [
            item for item in self.catalog.items[kind].values() if not principal or principal.has_scopes(item.scopes)
        ]
        starts = {f"from-{start}": start for start in range(PAGE_SIZE, len(visible), PAGE_SIZE)}
        if cursor and cursor not in starts:
            raise Refusal(Fault.INVALID_PARAMS, "Invalid params: unknown cursor; list again from the start")
        start = starts.get(cursor or "", 0)
        listed = []
        for item in visible[start : start + PAGE_SIZE]:
            listed.append(entry := translate_item(item.listing, exchange.revision))
            if exchange.dialect is Dialect.PLAIN and kind.group == "resources":
                entry[kind.identified_by] = uris.plain_spelling(item.own_key)
        following = {"nextCursor": after} if (after := f"from-{start + PAGE_SIZE}") in starts else {}
        return translate_fields({kind.member: listed, **following}, exchange.revision, cacheable=True)
