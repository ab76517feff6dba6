import shutil
from pathlib import Path

import pytest

from tests.support.conformance import REQUIRED_COUNTS, TASK_SCENARIOS, assert_conforms, assert_passed, run_suite
from tests.support.server import MCPHOST, Server


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """Served from a copy of this folder, so that its state is the test's own."""
    server = Server(tmp_path_factory.mktemp("conformance"))
    copy = shutil.copytree(Path(__file__).parent, server.folder / "tests" / "conformance")
    server.start([*MCPHOST, "serve", "--config", copy / "mcphost.toml", "--port", "0"])
    yield f"http://localhost:{server.port}/mcp"
    server.stop()


@pytest.mark.parametrize("revision", REQUIRED_COUNTS)
def test_every_required_scenario_passes_and_so_do_those_of_tasks(url, revision):
    assert_conforms(url, revision, also=TASK_SCENARIOS if revision == "2026-07-28" else ())


@pytest.mark.parametrize(
    ("scenario", "revision"),
    [
        ("server-session-lifecycle", "2025-11-25"),
        ("json-schema-2020-12", "2025-11-25"),
        ("json-schema-2020-12", "2026-07-28"),
        ("http-header-validation", "2026-07-28"),
        ("http-custom-header-server-validation", "2026-07-28"),
    ],
)
def test_unscored_scenario_passes(url, scenario, revision):
    done, checks = run_suite(url, "--scenario", scenario, "--spec-version", revision)
    assert_passed([scenario], checks)
    assert done.returncode == 0, done.stdout + done.stderr
