"""Finding credentials a page at a time, on both stores."""

import random

import pytest
from msgspec.structs import replace

from mcphost.store.interface import SEARCH_STEP
from mcphost.store.records import CredentialQuery
from tests.store.samples import token

pytestmark = pytest.mark.anyio


async def every_page(store, query, limit):
    page = await store.find_credentials(query, limit)
    found = page.credentials
    while page.before is not None:
        assert len(page.credentials) == limit
        page = await store.find_credentials(query, limit, page.before)
        assert page.credentials
        found += page.credentials
    return found


async def test_pages_hold_exactly_the_matches_newest_first(store):
    chance, parts = random.Random(1), ["a", "B", "%", "_", "\\", '"', "é", "token", "name", " "]
    names = ["".join(chance.choices(parts, k=3)) if n % 50 == 0 else "-" for n in range(SEARCH_STEP + 200)]
    kinds = chance.choices(["token", "client"], k=len(names))
    stored = [replace(token(str(n), kind=kinds[n])[0], name=name) for n, name in enumerate(names)]
    await store.merge(replace(await store.contents(), credentials=stored))
    await store.revoke_credential("50")
    stored[50] = await store.credential("50")
    for text in [*parts, "b%", "499", names[50], names[-50].upper().replace("É", "é"), "\t", "absent"]:
        for kind in (None, "token", "client"):
            newest, low = [each for each in reversed(stored) if kind in (None, each.kind)], text.lower()
            partly = [each for each in newest if low in each.name.lower() or low in each.id]
            assert await every_page(store, CredentialQuery(kind, text), 9) == partly
            wholly = [each for each in newest if low == each.name.lower()]
            assert await every_page(store, CredentialQuery(kind, text, is_whole_name=True), 9) == wholly


async def test_what_an_older_host_added_to_redis_is_found(opened, empty_redis):
    store = await opened(empty_redis.url)
    await store.add_credential(*token("older"))
    empty_redis.command("DEL", "mcphost:credentials-labelled", "mcphost:credential-labels:0")
    assert [each.id for each in await every_page(store, CredentialQuery(text="old"), 5)] == ["older"]
