import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.approvals import GUARDED
from tests.support.cluster import host_on
from tests.support.redis import RedisServer
from tests.support.server import Server

CONFIG = {
    "plugins": {"copy": {"prefix": "my_", "rename": {"drop": "erase"}}},
    "oauth": {"enabled": True},
    "toolsets": {"search": {"tools": ["*"], "search": True}},
    "approvals": {
        "drops": {"tools": ["db/drop", "db/asking", "copy/drop", "copy/my_free"], "wait_seconds": 0},
        "one": {"tools": ["copy/brief"], "wait_seconds": 0},
        "another": {"tools": ["copy/brief"]},
        "slow": {"tools": ["db/patient"]},
        "short": {"tools": ["db/brief"], "expiry_seconds": 1},
    },
}
PLUGINS = {"db": GUARDED, "copy": GUARDED}


@pytest.fixture(scope="package", params=["sqlite", "redis"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("approvals")
    with contextlib.ExitStack() as running:
        if request.param == "redis":
            redis = running.enter_context(RedisServer(folder / "redis"))
            yield running.enter_context(host_on(redis, folder, PLUGINS, CONFIG))
        else:
            yield running.enter_context(Server(folder, PLUGINS, CONFIG))


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool
