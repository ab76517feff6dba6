import pytest

from tests.support.server import merged
from tests.support.sign_in import Application, DocumentSite, Provider, Visitor, host_with_sign_in


@pytest.fixture(scope="session")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with DocumentSite(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, provider, site):
    tool_sets = {"one": {"tools": ["demo/*"]}, "two": {"tools": ["demo/*"]}, "empty": {"tools": ["absent/*"]}}
    config = merged(site.settings, {"toolsets": tool_sets})
    with host_with_sign_in(tmp_path_factory.mktemp("host"), provider, config, site.env) as running:
        yield running
    assert [record for record in running.log if "traceback" in record] == []


@pytest.fixture
def app(server):
    return Application(server.http, server.origin)


@pytest.fixture
def visitor():
    with Visitor() as new:
        yield new
