import pytest

from tests.store.conftest import anyio_backend, empty_redis, opened, shared_redis, store, url  # noqa: F401


@pytest.fixture
async def other_store(opened, url, store):  # noqa: F811
    """The same state as `store`, as another process sees it."""
    return await opened(url, serving=False)
