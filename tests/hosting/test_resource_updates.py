"""What a plugin's news of a changed resource makes the host publish."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.fleet import MAX_PRINCIPAL_ID, Fleet
from tests.hosting.catalog.test_server_items import served


@pytest.mark.anyio
async def test_an_update_for_an_outsize_principal_is_not_published():
    fleet = Fleet(store := AsyncMock(), Mock())
    fleet.catalog = Catalog(served(resources=[{"name": "r", "uri": "a://b"}]).items)
    for principal_id in ("x" * (MAX_PRINCIPAL_ID + 1), "ann"):
        fleet._resource_updated("shop", "a://b", principal_id)
    await asyncio.sleep(0)
    assert [call.args[0].principal for call in store.publish.mock_calls] == ["ann"]
