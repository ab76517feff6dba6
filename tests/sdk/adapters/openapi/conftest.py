import pytest

from tests.support.rest_api import RecordingApi


@pytest.fixture(scope="module")
def api():
    with RecordingApi() as running:
        yield running
