from contextlib import AsyncExitStack

import pytest

from mcphost.store import open_store
from tests.store.samples import config_for
from tests.support.redis import RedisServer


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def empty_redis(shared_redis):
    shared_redis.command("FLUSHALL")
    return shared_redis


@pytest.fixture
async def opened(tmp_path):
    """Opens stores, and closes them after the test. Each `machine` has its own state folder."""
    async with AsyncExitStack() as stack:

        async def open_one(url=None, *, serving=True, machine="state"):
            store = await open_store(config_for(tmp_path / machine, url), serving=serving)
            stack.push_async_callback(store.close)
            return store

        yield open_one


@pytest.fixture(params=["sqlite", "redis"])
def url(request):
    return request.getfixturevalue("empty_redis").url if request.param == "redis" else None


@pytest.fixture
async def store(opened, url):
    return await opened(url)
