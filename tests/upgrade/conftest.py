import pytest

from tests.support.programs import RELEASES, built_release


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return built_release(request.param)
