import pytest

from tests.support.console import chromium


@pytest.fixture(scope="module")
def browser():
    """Not for longer: while Playwright is open, no other event loop can run in this thread."""
    with chromium() as launched:
        yield launched
