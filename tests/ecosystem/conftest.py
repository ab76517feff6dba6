import pytest

from tests.support.server import Server


@pytest.fixture
def idle(tmp_path):
    """A configuration and a state folder that no host serves yet."""
    return Server(tmp_path / "host")
