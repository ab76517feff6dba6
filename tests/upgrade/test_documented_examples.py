"""What a release's own files told users to write still works."""

import re
import sys
import tomllib

import pytest

from tests.support.credentials import WHOAMI
from tests.support.packages import run
from tests.support.server import TOKEN, merged
from tests.upgrade.released import ReleasedServer

YES = {"action": "accept", "content": {"value": True}}
SUMMARY = "Summarise notes://a in one sentence."
CITY = {
    "ref": {"type": "ref/prompt", "name": "plan_trip"},
    "argument": {"name": "city", "value": "Pa"},
    "context": {"arguments": {"country": "it"}},
}
USES = {
    "hello.py": lambda client: client.call("greet", {"name": "Ada"}).text == "Hello, Ada!",
    "notes.py": lambda client: (
        client.prompt("summarise", {"title": "a"}).text == "Summarise notes://a in one sentence."
    ),
    "cleanup.py": lambda client: client.call("drop_table", {"table": "a"}, answers={"sure": YES}).text == "Dropped a",
    "search.py": lambda client: client.call("search", {"q": "ea"}).structured == ["pear"],
    "trips.py": lambda client: client.request("completion/complete", CITY).result["completion"]["values"] == ["Parma"],
    "orders.py": lambda client: client.call("order", {"count": 2}, answers={"pay": YES}).text == "Paid 6",
}


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def examples(release, tmp_path):
    """A folder of the documented files. In the authors' pages, each begins with a comment that names it."""
    source = release / "source"
    (tmp_path / "hello.py").write_text(python_blocks(source / "README.md")[0])
    for page in "writing-plugins", "plugin-api":
        for block in python_blocks(source / "docs" / f"{page}.md"):
            (tmp_path / block.partition("\n")[0].removeprefix("# ")).write_text(block)
    return tmp_path


def test_the_documented_plugins_do_what_they_said(examples, start_plugin):
    plugins = [file for file in examples.glob("*.py") if not file.name.startswith("test_")]
    assert len(plugins) > 1
    for file in plugins:
        assert USES[file.name](start_plugin(file)), file.name


def test_the_documented_tests_pass(examples):
    assert " passed" in run(sys.executable, "-m", "pytest", cwd=examples)


def test_a_scaffolded_package_passes_its_tests(release, tmp_path):
    ReleasedServer(release, tmp_path / "host").cli("plugins", "new", "weather", cwd=tmp_path)
    assert " passed" in run(sys.executable, "-m", "pytest", cwd=tmp_path / "weather")


def test_the_example_configurations_serve_a_call(release, serve):
    files = sorted((release / "source" / "etc").glob("*.toml"))
    assert files
    for file in files:
        example = tomllib.loads(file.read_text())
        server = serve({"demo": WHOAMI}, merged(example, {"server": {"port": 0}}))
        server.cli("config", "check", "--config", file)
        assert server.url == server.origin + example["server"]["endpoint"]
        assert server.client("session", TOKEN).text("address") == "127.0.0.1"
        assert server.client(token="wrong").call("address").status_code == 401
