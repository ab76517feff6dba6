"""Seeded files and patterns, searched by the plugin and by grep."""

import os
import random
import subprocess

import pytest

from mcphost.testing import PluginClient

# CRLF is left out, since the plugin reads it as a newline and grep does not.
WORDS = ["error", "Error", "café", "CAFÉ", "日本", "a.b", "404", " ", " ", "\t", "\n", "\n", "\n"]
ODD = ["\r.", "\0", "\f", "\x85", "\u2028", "\x1b[0m"]
ATOMS = ["error", "café", "日本", "a.b", r"a\.b", "[0-9]+", ".", ".*", " ?", "(error|404)", "[^a-z]", "x{3}"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, chance = tmp_path_factory.mktemp("grep"), random.Random(1)
    for number in range(12):
        text = "".join(chance.choices(WORDS + ODD[: number // 2 + 1], k=number * 12))
        if number % 4 == 3:
            text += "\n" + "x" * (49_990 + number // 2) + "error café 404" + "x" * 60_000
        (root / f"{number}.log").write_bytes(text.encode())
    return root


@pytest.fixture(scope="module")
def files(root):
    with PluginClient("files", {"roots": [str(root)], "max_seconds": 50, "max_characters": 10**6}) as client:
        yield client


def grep(root, *arguments):
    """The text of each matching line, by file and number."""
    command = ["grep", "--recursive", "--line-number", "--text", *arguments]
    done = subprocess.run(command, cwd=root, env=os.environ | {"LC_ALL": "C.UTF-8"}, capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    lines = (line.split(":", 2) for line in done.stdout.decode().split("\n")[:-1])
    return {(path, int(number)): text for path, number, text in lines}


def test_a_search_finds_the_lines_that_grep_does(files, root):
    chance, total = random.Random(2), 0
    for _ in range(80):
        pattern = "".join([chance.choice(["", "", "^"]), *chance.choices(ATOMS, k=chance.randint(1, 2))])
        pattern += chance.choice(["", "", "$"])
        literal, ignore_case = chance.random() < 0.15, chance.random() < 0.3
        expected = grep(root, "-F" if literal else "-E", *["-i"] * ignore_case, "-e", pattern)
        arguments = {"pattern": pattern, "literal": literal, "ignore_case": ignore_case, "limit": 1000}
        matches = files.call("search_files", arguments).structured["matches"]
        assert sorted((each["path"], each["line"]) for each in matches) == sorted(expected), arguments
        assert all(each["text"] in expected[each["path"], each["line"]] for each in matches)
        total += len(matches)
    assert total > 500


def test_a_line_is_read_under_the_number_that_grep_gives_it(files, root):
    for (path, line), text in random.Random(3).sample(sorted(grep(root, "").items()), 40):
        read = files.call("read_file", {"path": path, "line": line, "max_lines": 1}).structured
        assert read["text"].removesuffix("\n") == text
