import textwrap
from pathlib import Path

import pytest

from mcphost.testing import PluginClient
from tests.support.server import HEADER

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture(scope="module")
def sample(request):
    """The plugin in samples/ that the test module names in SAMPLE."""
    with PluginClient(SAMPLES / request.module.SAMPLE) as client:
        yield client


@pytest.fixture
def start_source(start_plugin, tmp_path):
    """Starts a plugin from source text, which gets the author API and a `plugin` for free."""

    def start(source, **options):
        path = tmp_path / "subject.py"
        path.write_text(HEADER + textwrap.dedent(source))
        return start_plugin(path, **options)

    return start
