import pytest

from tests.support.console import chromium
from tests.support.sign_in import Provider


@pytest.fixture(scope="module")
def browser():
    """Not for longer: while Playwright is open, no other event loop can run in this thread."""
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def provider():
    with Provider() as running:
        yield running
