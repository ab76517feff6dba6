import codecs
import subprocess
import sys

import pytest

from mcphost import Plugin
from mcphost.testing import PluginFailed

SOURCE = (
    'from mcphost import Plugin\nplugin = Plugin()\n@plugin.tool\ndef hé():\n    """One.\n\n    Two."""\n    return 1\n'
)


def test_decorators_return_the_function_unchanged():
    plugin = Plugin()

    def handler():
        return "text"

    decorators = [plugin.tool, plugin.prompt, plugin.resource, plugin.lifespan]
    decorators += [plugin.tool(name="a"), plugin.prompt(name="a"), plugin.resource("a")]
    assert all(decorate(handler) is handler for decorate in decorators)
    assert vars(handler) == {}


@pytest.mark.parametrize(
    "saved",
    [
        SOURCE.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + SOURCE.encode(),
        f"# coding: latin-1\n{SOURCE}".encode("latin-1"),
    ],
    ids=["crlf", "bom", "latin-1"],
)
def test_a_file_reads_the_same_however_it_was_saved(start_plugin, tmp_path, saved):
    (tmp_path / "saved.py").write_bytes(saved)
    assert start_plugin(tmp_path / "saved.py").tools()["hé"]["description"] == "One.\n\nTwo."


def test_a_file_named_like_a_library_does_not_hide_it(start_plugin, tmp_path):
    (tmp_path / "csv.py").write_text("import csv\nassert csv.reader\n" + SOURCE)
    assert start_plugin(tmp_path / "csv.py").call("hé").text == "1"


def test_a_packages_init_file_is_loaded_as_that_package(start_plugin, tmp_path):
    (package := tmp_path / "shop").mkdir()
    (package / "__init__.py").write_text("from mcphost import Plugin\nplugin = Plugin()\nfrom . import tools\n")
    (package / "tools.py").write_text("from shop import plugin\n@plugin.tool\ndef name(): return __name__\n")
    assert start_plugin(package / "__init__.py").call("name").text == "shop.tools"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(:", r"SyntaxError: .*subject.py, line 3"),
        ("import nowhere", "No module named 'nowhere'"),
        ("del plugin", "`plugin` in .* is missing"),
        ("plugin = 1", "is not a mcphost.Plugin: its type is int"),
        ("@plugin.tool('named')\ndef f(): ...", "pass name="),
        ("@plugin.tool(scope=['a'])\ndef f(): ...", "tool f: no option is called scope; .*scopes"),
        ("plugin.tool(lambda: 1)", "it needs a name"),
        ("@plugin.tool\ndef f(): ...\nplugin.tool(f)", "tool f: it is declared twice"),
        ("@plugin.tool\ndef f(**rest): ...", "tool f: parameter rest: it cannot be passed by name"),
        ("class C:\n  @plugin.tool\n  def f(self): ...", "tool f: parameter self: declare the method of an instance"),
        ("@plugin.tool\ndef f(): yield 1", "tool f: .*cannot yield"),
        ("@plugin.tool\ndef f(a: int, b: 'Lost'): ...", "tool f: parameter b: name 'Lost' is not defined"),
        ("class C: ...\n@plugin.tool\ndef f(a: int, b: C): ...", "tool f: parameter b: Unable to generate"),
        ("class C: ...\n@plugin.tool\ndef f() -> C: ...", "tool f: return type: Unable to generate"),
        ("@plugin.tool(input_schema={'type': 'object'})\ndef f(a, b): ...", "tool f: with input_schema"),
        ("@plugin.tool(input_schema={'type': 'array'})\ndef f(a): ...", "tool f: inputSchema.type"),
        ("@plugin.tool(scopes='a')\ndef f(): ...", r"tool f: scopes must be a list, as in scopes=\['a'\]"),
        ("mcp = plugin\ndel plugin", "is called `mcp`: name it `plugin`"),
        ("import os\nos.environ['API_KEY']", r"'API_KEY' is not set: .*`env` under \[plugins.subject\].*settings"),
        ("{}['API_KEY']", "KeyError: 'API_KEY'"),
        ("@plugin.resource('a://{id}')\ndef f(): ...", r"resource a://\{id\}: .*no parameter for the variable id"),
        ("@plugin.resource('a://b')\ndef f(id): ...", "resource a://b: .*no variable for the parameter id"),
        ("@plugin.prompt(complete={'b': []})\ndef f(a): ...", "prompt f: complete names b"),
        ("@plugin.prompt(complete={'a': lambda text: []})\ndef f(a): ...", "prompt f: complete a: a completer takes"),
        ("import typing\n@plugin.tool\ndef f(a: typing.Annotated[dict, Elicit('?')]): ...", "parameter a: form field"),
        ("import typing\n@plugin.tool\ndef f(a: typing.Annotated[str, Sample(lambda b: b)]): ...", "text needs b"),
        ("import typing\n@plugin.tool\ndef f(a: typing.Annotated[str, Elicit('?')] | None): ...", "question outermost"),
        ("class C: ...\nplugin = Plugin(settings=C)", "settings: Unable to generate"),
        ("@plugin.lifespan\ndef f(): return 1", "the lifespan must yield once"),
        ("@plugin.lifespan\ndef f(): yield 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_load_error_names_the_item_and_the_cause(start_source, source, cause):
    with pytest.raises(PluginFailed, match=f"^[^\n]*{cause}"):
        start_source(source)


def test_a_broken_plugin_is_named_and_the_others_run(serve):
    server = serve({"bad": "@plugin.tool\ndef f(*a): ...", "good": "@plugin.tool\ndef g(): return 1"})
    assert server.wait_for_log("incident", plugin="bad")["exception"].startswith("tool f: parameter a: ")
    assert server.client().text("g") == "1"


def test_importing_the_api_loads_no_host_code():
    script = "import sys; from mcphost import *; Plugin(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    own = {name.split(".")[1] for name in loaded if name.startswith("mcphost.")}
    assert "sdk" in own and own <= {"sdk", "protocol", "version"}
    assert "tornado" not in loaded


def test_mypy_sees_the_api_and_each_functions_own_type(tmp_path, pytestconfig):
    (tmp_path / "typed.py").write_text(
        "from mcphost import Context, Plugin\n"
        "plugin = Plugin()\n"
        "@plugin.tool\ndef bare(a: int, ctx: Context) -> str:\n    reveal_type(ctx.principal.id)\n    return ''\n"
        "@plugin.tool(timeout=1)\nasync def optioned(a: str) -> int: return 1\n"
        "@plugin.resource('a')\ndef resource() -> bytes: return b''\n"
        "@plugin.prompt\ndef prompt(a: str) -> str: return a\n"
        "reveal_type(bare)\nreveal_type(optioned)\nreveal_type(resource)\nreveal_type(prompt)\n"
        "plugin.tool(timeout='soon')\n"
        "from mcphost import Missing\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "typed.py"]
    env = {"MYPYPATH": str(pytestconfig.rootpath)}
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    lines = output.replace("builtins.", "").splitlines()
    assert [line.split('"')[1] for line in lines if "Revealed" in line] == [
        "str",
        "def (a: int, ctx: mcphost.sdk.context.Context[Any, Any]) -> str",
        "def (a: str) -> typing.Coroutine[Any, Any, int]",
        "def () -> bytes",
        "def (a: str) -> str",
    ]
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["17", "18"]
