"""The official conformance suite, run against any URL that serves FIXTURE without a token."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import NODE_PACKAGES, ROOT, node

FIXTURE = ROOT / "tests" / "conformance" / "fixture.py"
SUITE = NODE_PACKAGES / "conformance"
_RESULT_FOLDER = re.compile(r"(?:authorization-)?server-(.+?)-\d{4}-\d\d-\d\dT.+")
REQUIRED_COUNTS = {"2025-11-25": 30, "2026-07-28": 37}
# The suite runs these with the requirements of 2026-07-28, unscored. It skips the tenth, `tasks-status-notifications`.
TASK_SCENARIOS = [
    "tasks-lifecycle",
    "tasks-capability-negotiation",
    "tasks-wire-fields",
    "tasks-request-state-removal",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-dispatch-and-envelope",
    "tasks-required-task-error",
    "tasks-mrtr-composition",
]


def run_suite(url, *arguments):
    """The finished `conformance server` process, and each scenario's checks by its name."""
    with tempfile.TemporaryDirectory() as folder:
        command = [node(), SUITE / "dist" / "index.js", "server", "--url", url, "--output-dir", folder, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        return done, checks_in(folder)


def checks_in(folder):
    return {
        _RESULT_FOLDER.fullmatch(file.parent.name)[1]: json.loads(file.read_text())
        for file in Path(folder).rglob("checks.json")
    }


def assert_passed(scenarios, checks):
    """Stricter than the suite's own score: a warning fails, and so does a scenario that checked nothing."""
    problems = [
        f"{name}: {check['id']}: {check.get('errorMessage')}"
        for name in scenarios
        for check in checks.get(name, [])
        if check["status"] in ("FAILURE", "WARNING")
    ]
    assert not problems, "\n".join(problems)
    idle = [name for name in scenarios if "SUCCESS" not in {check["status"] for check in checks.get(name, [])}]
    assert not idle, f"no check succeeded in {idle}"


def assert_conforms(url, revision, also=()):
    """Every scenario that `revision` requires of a server passes, and `also` these unscored ones."""
    done, checks = run_suite(url, "--requirements", revision)
    listed = (SUITE / "requirements" / f"{revision}.yaml").read_text().split("\nserver:")[1].split("\nclient:")[0]
    required = re.findall(r"^  - (\S+)", listed, re.MULTILINE)
    assert len(required) == REQUIRED_COUNTS[revision]
    assert_passed([*required, *also], checks)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
