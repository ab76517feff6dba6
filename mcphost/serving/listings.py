"""The four lists: filtered by the caller's rights, translated, paged, and kept encoded until the catalog changes."""

import sys
from typing import Any

import msgspec

from mcphost.access.policy import Rights, may_use
from mcphost.hosting.catalog.catalog import Catalog
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.params import Page
from mcphost.protocol.revisions import Dialect
from mcphost.protocol.translate import translate_fields
from mcphost.serving.exchange import Exchange

PAGE_SIZE = 1000  # large, because some clients never ask for a second page
_MAX_KEPT_BYTES = 32 * 2**20


def unknown_cursor() -> Refusal:
    return Refusal(Fault.INVALID_PARAMS, "Invalid params: unknown cursor; list again from the start")


class Listings:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._pages: dict[tuple[Any, ...], msgspec.Raw] = {}
        self._kept_bytes = 0

    def page(self, kind: ItemKind, exchange: Exchange, params: Page) -> msgspec.Raw:
        rights = exchange.rights
        key = kind, rights, exchange.revision, exchange.dialect is Dialect.PLAIN, params.cursor
        if (page := self._pages.get(key)) is None:
            page = msgspec.Raw(msgspec.json.encode(self._make_page(*key)))
            if self._kept_bytes > _MAX_KEPT_BYTES:
                self._pages, self._kept_bytes = {}, 0
            self._pages[key] = page
            # The key counts too: an OAuth client chooses its own scopes, and may choose many.
            chosen = (scope for rule in (*rights.grants, rights.ceiling) if rule for scope in rule.scopes)
            self._kept_bytes += len(page) + 1024 + sum(map(sys.getsizeof, chosen))
        return page

    def _make_page(
        self, kind: ItemKind, rights: Rights, revision: str, is_plain: bool, cursor: str | None
    ) -> dict[str, Any]:
        usable = (item for item in self.catalog.items[kind].values() if may_use(rights, item.facts))
        entries = (item.plain_entries if is_plain else item.entries for item in usable)
        visible = [each[revision] for each in entries if revision in each]
        starts = {f"from-{start}": start for start in range(PAGE_SIZE, len(visible), PAGE_SIZE)}
        if cursor and cursor not in starts:
            raise unknown_cursor()
        start = starts.get(cursor or "", 0)
        listed = list(map(msgspec.Raw, visible[start : start + PAGE_SIZE]))
        following = {"nextCursor": after} if (after := f"from-{start + PAGE_SIZE}") in starts else {}
        return translate_fields({kind.member: listed, **following}, revision, cacheable=True)
