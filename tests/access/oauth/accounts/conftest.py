import contextlib

import pytest

from tests.support.accounts import Employee, Service, host_with_accounts
from tests.support.sign_in import Provider, host_with_sign_in


@pytest.fixture(scope="session")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="session")
def service(provider):
    with Service(provider) as running:
        yield running


@pytest.fixture(scope="session")
def wiki(tmp_path_factory, provider):
    """Its tokens are due for a refresh after a second."""
    with host_with_sign_in(tmp_path_factory.mktemp("wiki"), provider, {"oauth": {"token_seconds": 2}}) as running:
        yield running


@pytest.fixture(scope="session")
def server(tmp_path_factory, provider, service, wiki):
    config = {"toolsets": {"found": {"tools": ["keyed/*"], "search": True}}}
    with host_with_accounts(tmp_path_factory.mktemp("host"), provider, service, wiki, config) as running:
        yield running


@pytest.fixture
def hire(server, provider):
    with contextlib.ExitStack() as browsers:
        yield lambda **claims: browsers.enter_context(Employee(server, provider, **claims))


@pytest.fixture
def ada(hire):
    return hire()
