"""`include`, `exclude`, `rename` and `pass_errors`, with `prefix` and pins."""

import json
import sys

import pytest

from mcphost.config import ConfigError, config_from_mapping
from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.catalog.manifest import check_manifest
from mcphost.hosting.catalog.pins import Pin, PinGuard, snapshot_of
from mcphost.hosting.discovery import PluginSpec
from tests.support import plain_server
from tests.support.server import Server, reply_of

TOOLS = ["git_log", "git_diff", "git_diff_staged", "repo.status", "status"]
NATIVE = """
@plugin.tool
def search() -> str:
    return "found"

@plugin.tool
def erase() -> str:
    return "erased"
"""


def manifest_of(tools=TOOLS, resources=(), templates=(), page=None, **table):
    meta = {"_meta": {"ui": {"resourceUri": page}}} if page else {}
    lists = {
        "tools": [[{"name": name, "inputSchema": {"type": "object"}, **meta} for name in tools]],
        "resources": [[{"uri": uri, "name": "r"} for uri in resources]],
        "resourceTemplates": [[{"uriTemplate": uri, "name": "t"} for uri in templates]],
    }
    data = json.dumps(lists | {"prompts": [], "warnings": [], "instructions": "Call repo.status first."}).encode()
    config = config_from_mapping({"plugins": {"git": {"command": ["git"], **table}}})
    return check_manifest(data, PluginSpec("git", config.plugins["git"]))


@pytest.mark.parametrize(
    ("table", "served"),
    [
        ({"include": ["git_log", "git_diff*"]}, "git_log git_diff git_diff_staged"),
        ({"include": ["git_*"], "exclude": ["*_staged"]}, "git_log git_diff"),
        ({"include": []}, ""),
        ({"include": ["a_status", "git_log"], "prefix": "a_"}, "a_git_log a_status"),
        ({"include": ["repo.*"], "rename": {"repo.status": "state"}, "prefix": "a_"}, "a_state=repo.status"),
        ({"include": ["state"], "rename": {"repo.status": "state"}}, "state=repo.status"),
        ({"exclude": ["git*", "status"], "rename": {"repo.status": "status"}}, "status=repo.status"),
        (
            {"include": ["git_diff", "git_log"], "rename": {"git_log": "git_diff", "git_diff": "git_log"}},
            "git_diff=git_log git_log=git_diff",
        ),
    ],
)
def test_what_is_served_and_under_which_name(table, served):
    manifest = manifest_of(**table)
    prefix = table.get("prefix", "")
    shown = [i.key if i.key == prefix + i.own_key else f"{i.key}={i.own_key}" for i in manifest.items]
    assert (shown, manifest.warnings) == (served.split(), [])


def test_whatever_matches_nothing_is_reported():
    manifest = manifest_of(
        include=["git_log", "svn*"], exclude=["git_diff", "git_lo?"], pass_errors=["gone"], rename={"old": "new"}
    )
    assert manifest.warnings == [
        "include: nothing is called svn*",
        "exclude: nothing is called git_lo?",
        "pass_errors: nothing is called gone",
        "rename: the plugin has no tool or prompt that it calls old",
    ]


@pytest.mark.parametrize("tools", [["repo.status", "status"], ["status", "repo.status"]])
def test_a_renamed_tool_keeps_its_name_against_one_that_the_server_calls_so(tools):
    manifest = manifest_of(tools, rename={"repo.status": "status"})
    assert [(item.key, item.own_key) for item in manifest.items] == [("status", "repo.status")]
    assert manifest.warnings == ["tool status is held back: rename gives its name to another"]
    assert "`repo.status` is called `status`" in manifest.instructions.text


def test_a_pin_knows_a_tool_by_its_served_name():
    guard = PinGuard({"git": Pin(snapshot_of(manifest_of(include=["git_log"])))})
    assert guard.changes("git", manifest_of([*TOOLS, "added"], include=["git_log"])) == []
    changes = guard.changes("git", manifest_of(include=["git_log"], rename={"git_log": "log"}))
    assert [(each.item, each.kind) for each in changes] == [("tool git_log", "removed"), ("tool log", "new")]


@pytest.mark.parametrize(
    ("table", "closed"),
    [
        ({"exclude": ["file:///private/*"]}, ["file:///private/a", "file:///private/b", "FILE:///%70rivate//b"]),
        ({"exclude": ["*.env"]}, ["file:///deep/er/.env", "file:///a%2Eenv", "file:///a.env?x"]),
        ({"include": ["git_log", "file:///{+path}"]}, ["file:///private/a", "file:///keys/any", "notes://a"]),
    ],
)
def test_what_is_left_out_is_not_read_through_a_template_or_a_link(table, closed):
    templates = ["file:///{+path}", "file:///keys/{name}", "notes://{name}"]
    catalog = Catalog(manifest_of(resources=["file:///private/a"], templates=templates, **table).items)
    link = catalog.tools["git_log"]
    assert catalog.find_resource("file:///public/a") and catalog.find_resource("unlisted://a", link)
    assert [uri for uri in closed if catalog.find_resource(uri) or catalog.find_resource(uri, link)] == []


def test_an_included_tool_brings_its_page():
    manifest = manifest_of(resources=["ui://log", "ui://other"], page="ui://log", include=["git_log"])
    assert [item.key for item in manifest.items] == ["git_log", "ui://log"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"command": ["a"], "rename": {"a": "c", "b": "c"}}, "two items one name"),
        ({"command": ["a"], "pass_errors": "log"}, "true, false or a list"),
        ({"path": "a.py", "pass_errors": ["log"]}, "command plugins and remote servers only"),
        ({"command": ["a"], "args": ["b"]}, "arguments go in command"),
        ({"command": ["a", 1]}, "must be text in quotes"),
        ({"url": "https://a.example", "plugin": "sql"}, "plugin is for an installed package"),
        ({"object": "a:b", "args": ["c"]}, "takes the place of a script"),
    ],
)
def test_a_table_that_cannot_work_is_refused(table, cause):
    with pytest.raises(ConfigError, match=cause):
        config_from_mapping({"plugins": {"a": table}})


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    tables = {
        "listed": {
            "command": [sys.executable, plain_server.__file__],
            "prefix": "x_",
            "rename": {"where": "place", "greet": "hello", "fail_open": "shown"},
            "pass_errors": ["*_open"],
        },
        "native": {"include": ["search"], "rename": {"search": "find"}},
    }
    with Server(tmp_path_factory.mktemp("host"), {"native": NATIVE}, {"plugins": tables}) as server:
        yield server


def test_a_renamed_item_is_called_and_completed_by_its_own_name(host):
    client = host.client("stateless")
    assert client.text("find") == "found" and "cwd" in client.text("x_place")
    assert not {"search", "erase", "where", "x_where"} & set(client.tool_names())
    assert ["error" in reply_of(client.call(name)) for name in ("search", "erase", "x_where")] == [True] * 3
    params = {"ref": {"type": "ref/prompt", "name": "x_hello"}, "argument": {"name": "who", "value": ""}}
    assert client.result("completion/complete", params)["completion"]["values"] == ["greet"]


@pytest.mark.parametrize("how", ["result", "error"])
def test_only_the_named_tools_pass_their_errors(host, how):
    client = host.client("stateless")
    assert "the cause" in client.call("x_shown", how=how).text
    assert "the cause" not in client.call("x_fail_closed", how=how).text
