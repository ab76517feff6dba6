"""The cache of encoded lists."""

import tracemalloc

from mcphost.hosting.catalog.catalog import Catalog
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.messages import Incoming
from mcphost.protocol.params import Page
from mcphost.protocol.principal import Principal
from mcphost.serving import listings
from mcphost.transport.local import local_exchange


def test_callers_with_ever_new_scopes_do_not_outgrow_the_cache(monkeypatch):
    monkeypatch.setattr(listings, "_MAX_KEPT_BYTES", 2**20)
    lists = listings.Listings(Catalog())
    tracemalloc.start()
    try:
        for token in range(100):
            principal = Principal("client:a", "a", tuple(f"a:{token}:{number}" for number in range(1000)))
            lists.page(ItemKind.TOOL, local_exchange(Incoming(), principal), Page())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * 2**20
