from tests.store.conftest import anyio_backend, empty_redis, shared_redis, url

__all__ = ["anyio_backend", "empty_redis", "shared_redis", "url"]
