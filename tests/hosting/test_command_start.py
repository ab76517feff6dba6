"""What a command is started with: its folder, and secrets as arguments."""

import json
import sys

import pytest

from mcphost.hosting.process.sandbox_plan import missing_protections
from tests.support import plain_server
from tests.support.server import Server

COMMAND = [sys.executable, plain_server.__file__]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (project := home / ".servers" / "notes").mkdir(parents=True)
    (project / "note.txt").write_text("readable")
    (project / "run").write_text(f'#!/bin/sh\nexec {" ".join(COMMAND)} "$@"\n')
    (project / "run").chmod(0o755)
    (home / ".hidden.txt").write_text("personal")
    tables = {
        "notes": {
            "command": ["./run", {"env": "WORD"}, {"env": "OTHER_WORD", "template": "--word={}"}],
            "cwd": str(project),
            "pass_errors": True,
        },
        "home": {"command": COMMAND, "cwd": str(home), "prefix": "home_"},
        "absent": {"command": COMMAND, "cwd": "absent"},
        "private": {"command": COMMAND, "cwd": "state"},
        "unset": {"command": [*COMMAND, {"env": "UNSET_WORD"}]},
    }
    variables = {"HOME": str(home), "WORD": "open-sesame", "OTHER_WORD": "shut-barley"}
    with Server(tmp_path_factory.mktemp("host"), config={"plugins": tables}, env=variables) as server:
        yield server


def test_it_starts_in_its_folder_and_can_read_that_even_among_personal_files(host):
    started = json.loads(host.client().text("where", read=["note.txt"]))
    assert started["cwd"].endswith("/.servers/notes") and started["files"] == {"note.txt": "readable"}


def test_starting_in_a_home_opens_none_of_its_personal_files(host):
    if missing := missing_protections():
        pytest.skip(f"this kernel lacks {missing}")
    assert json.loads(host.client().text("home_where", read=[".hidden.txt"]))["files"] == {".hidden.txt": "denied"}


def test_a_secret_argument_reaches_the_server_but_not_its_error_text(host):
    assert json.loads(host.client().text("where"))["argv"][1:] == ["open-sesame", "--word=shut-barley"]
    text = host.client().call("fail_open", how="error").text
    assert "the cause" in text and "sesame" not in text and "barley" not in text


def test_what_keeps_it_from_starting_is_named(host):
    errors = {each["name"]: each["error"] for each in host.cli_json("plugins", "list")}
    assert errors["absent"] == f"cwd: {host.folder}/absent is not a folder that the host can enter"
    assert errors["private"] == f"cwd: {host.state} belongs to the host"
    assert errors["unset"] == "command: the environment variable UNSET_WORD is not set"
