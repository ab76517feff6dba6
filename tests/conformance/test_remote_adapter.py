"""The remote adapter under the official suite: as a client, and as a way through to the fixture on a second host."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from tests.support.conformance import FIXTURE, REQUIRED_COUNTS, SUITE, assert_conforms, assert_passed
from tests.support.programs import ROOT, node, require
from tests.support.server import TOKEN, Server

CLIENT = shlex.join([sys.executable, "-m", "tests.conformance.remote_client"])
CLIENT_SCENARIOS = {
    "2025-11-25": ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"],
    "2026-07-28": [
        "tools_call",
        "request-metadata",
        "sep-2322-client-request-state",
        "http-standard-headers",
        "http-custom-headers",
        "http-invalid-tool-headers",
        "json-schema-ref-no-deref",
    ],
}
UNSCORED = [("2026-07-28", "json-schema-2020-12-preservation"), ("2025-11-25", "auth/client-credentials-basic")]


@pytest.mark.parametrize("revision", CLIENT_SCENARIOS)
def test_only_the_scenarios_in_which_a_person_signs_in_are_left_out(revision):
    require(SUITE.is_dir(), "`make node-packages`")
    listed = (SUITE / "requirements" / f"{revision}.yaml").read_text().split("\nclient:")[1].split("\nnot_scored:")[0]
    required = re.findall(r"^  - (\S+)", listed, re.MULTILINE)
    assert [name for name in required if not name.startswith("auth/")] == CLIENT_SCENARIOS[revision]


@pytest.mark.parametrize(
    ("revision", "scenario"),
    [*((revision, name) for revision, names in CLIENT_SCENARIOS.items() for name in names), *UNSCORED],
)
def test_client_scenario_passes(tmp_path, revision, scenario):
    options = ["--command", CLIENT, "--scenario", scenario, "--spec-version", revision, "--force", "-o", tmp_path]
    command = [node(), SUITE / "dist" / "index.js", "client", *options]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    [checks] = tmp_path.rglob("checks.json")
    print(*(file.read_text() for file in tmp_path.rglob("stderr.txt")))
    assert_passed([scenario], {scenario: json.loads(checks.read_text())})
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("second"), {"conformance": FIXTURE}) as second:
        remote = {"url": second.url, "headers": {"Authorization": f"Bearer {TOKEN}"}, "pass_errors": True}
        config = {"auth": {"allow_unauthenticated": True, "token_env": []}, "plugins": {"remote": remote}}
        with Server(tmp_path_factory.mktemp("front"), config=config) as front:
            yield front.url.replace("127.0.0.1", "localhost")


@pytest.mark.parametrize("revision", REQUIRED_COUNTS)
def test_every_required_server_scenario_passes_through_it(url, revision):
    assert_conforms(url, revision)
