import contextlib
import gc
import itertools

import pytest
from hypothesis import settings

from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These have the longest files. Begun last, one of them would keep its worker busy long after the others had finished.
RUN_FIRST = ("tests/manage/", "tests/published/", "tests/transport/http/server/", "tests/upgrade/")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(RUN_FIRST))


def pytest_collection_finish():
    """On a busy machine, one scan of all that the tests import pauses a test for longer than a store's timeout."""
    gc.freeze()


@pytest.fixture
def serve(tmp_path):
    """Starts servers for one test. It takes the arguments of Server, less the folder."""
    numbers = itertools.count()
    with contextlib.ExitStack() as running:
        yield lambda *given, **named: running.enter_context(Server(tmp_path / str(next(numbers)), *given, **named))


@pytest.fixture
def idle(tmp_path):
    """A configuration and a state folder that no host serves yet."""
    return Server(tmp_path / "host")
