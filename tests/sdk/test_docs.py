"""The examples in the authors' pages work. Each Python example begins with a comment that names its file."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import mcphost
from mcphost.config import config_from_mapping
from mcphost.sdk.plugin import ResourceOptions, ToolOptions

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {name: (DOCS / f"{name}.md").read_text() for name in ("writing-plugins", "plugin-api", "command-plugins")}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", "".join(PAGES.values()), re.DOTALL | re.MULTILINE)


EXAMPLES = {block.partition("\n")[0].removeprefix("# "): block for block in blocks("python")}


def agree(key):
    return {key: {"action": "accept", "content": {"value": True}}}


def complete_city(client):
    ref, argument = {"type": "ref/prompt", "name": "plan_trip"}, {"name": "city", "value": "Pa"}
    params = {"ref": ref, "argument": argument, "context": {"arguments": {"country": "it"}}}
    return client.request("completion/complete", params).result["completion"]["values"]


USES = {
    "caller.py": (lambda client: client.call("whoami").text, "local"),
    "notes.py": (
        lambda client: client.prompt("summarise", {"title": "a"}).text,
        "Summarise notes://a in one sentence.",
    ),
    "cleanup.py": (lambda client: client.call("drop_table", {"table": "a"}, answers=agree("sure")).text, "Dropped a"),
    "search.py": (lambda client: client.call("search", {"q": "ea"}).structured, ["pear"]),
    "clock.py": (lambda client: client.call("age").text, "0"),
    "trips.py": (complete_city, ["Parma"]),
    "orders.py": (lambda client: client.call("order", {"count": 2}, answers=agree("pay")).text, "Paid 6"),
}


@pytest.fixture
def examples(tmp_path):
    for name, source in EXAMPLES.items():
        (tmp_path / name).write_text(source)
    return tmp_path


@pytest.mark.parametrize("name", [name for name in EXAMPLES if not name.startswith("test_")])
def test_an_example_plugin_does_what_it_says(start_plugin, examples, name):
    use, expected = USES[name]
    assert use(start_plugin(examples / name)) == expected


def test_the_example_tests_pass_outside_the_checkout(examples):
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=examples, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_example_configurations_are_valid():
    tables = [table for table in map(tomllib.loads, blocks("toml")) if "plugins" in table]
    assert {name for table in tables for name in config_from_mapping(table).plugins} == {
        "notes",
        "everything",
        "tickets",
        "booking",
    }


def test_every_public_name_and_option_is_in_the_reference():
    names = [*mcphost.__all__, *ToolOptions.__annotations__, *ResourceOptions.__annotations__]
    names += [name for owner in (mcphost.Context, mcphost.Plugin) for name in vars(owner) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"[`\[]{name}\b", PAGES["plugin-api"])] == []
