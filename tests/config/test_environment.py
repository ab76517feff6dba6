"""A plugin's `env`."""

import json

import pytest

from mcphost.config import ConfigError, config_from_mapping
from tests.support.server import Server

SOURCE = """
import os, pathlib

@plugin.tool
def variables() -> dict[str, str]:
    found = {name: value for name, value in os.environ.items() if name.startswith("MY_")}
    print("variables", found, flush=True)
    return found

@plugin.tool
def can_read_the_key() -> bool:
    try:
        return bool(pathlib.Path("secrets/key").read_text())
    except PermissionError:
        return False
"""
TABLE = {
    "MY_REGION": "eu",
    "MY_EMPTY": "",
    "MY_KEY": {"file": "secrets/key"},
    "MY_TOKEN": {"env": "OTHER_NAME"},
    "MY_LOST": {"env": "NEVER_SET"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (secrets := tmp_path_factory.mktemp("server") / "secrets").mkdir()
    (secrets / "key").write_text("key-from-a-file\n")
    (secrets / "wide").write_text("key", encoding="utf-16-le")
    tables = {
        "table": {"env": TABLE},
        "names": {"env": ["MY_PLAIN", "MY_UNSET"], "prefix": "names_"},
        "missing": {"env": {"KEY": {"file": "secrets/absent"}}},
        "wide": {"env": {"KEY": {"file": "secrets/wide"}}},
    }
    variables = {"OTHER_NAME": "token-from-a-variable", "MY_PLAIN": " as it is "}
    with Server(secrets.parent, dict.fromkeys(tables, SOURCE), {"plugins": tables}, variables) as server:
        yield server


def test_a_table_gives_values_and_secrets_that_stay_out_of_the_log(server):
    given = {"MY_REGION": "eu", "MY_EMPTY": "", "MY_KEY": "key-from-a-file", "MY_TOKEN": "token-from-a-variable"}
    assert json.loads(server.client().text("variables")) == given
    printed = str(server.wait_for_log("plugin_output", plugin="table"))
    assert printed.count("[hidden]") >= 2 and "-from-a-" not in printed


def test_a_list_passes_variables_on_unchanged(server):
    assert json.loads(server.client().text("names_variables")) == {"MY_PLAIN": " as it is "}


def test_a_secrets_file_is_hidden_from_plugins(server):
    assert server.client().text("can_read_the_key") == server.client().text("names_can_read_the_key") == "false"


def test_an_unset_variable_is_a_warning_and_an_unreadable_file_a_failure(server):
    for reports in (server.cli_json("plugins", "list"), server.cli_json("status")["hosts"][0]["plugins"]):
        by_name = {report["name"]: report for report in reports}
        for plugin, variable in [("table", "NEVER_SET"), ("names", "MY_UNSET")]:
            [warning] = [each for each in by_name[plugin]["warnings"] if each.startswith("env:")]
            assert f"{variable} is not set" in warning and by_name[plugin]["status"] == "ok"
            server.wait_for_log("plugin_warning", plugin=plugin, message=warning)
        assert "secrets/absent is missing" in by_name["missing"]["error"]
        assert "KEY holds a NUL" in by_name["wide"]["error"]


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        (["NAME=hunter2"], 'env = { REGION = "eu"'),
        (["sk-hunter2"], "only variables' names"),
        ("NAME=hunter2", "a table such as"),
        ([{"NAME": "hunter2"}], "a table such as"),
        ({"file": "hunter2.env"}, "a table such as"),
        ({"NAME=hunter2": ""}, "each key must be a variable's name"),
        ({"PORT": 8080}, "PORT must be text in quotes"),
        ({"NAME": "hunter2\0"}, "no NUL"),
        ({"NAME": {"value": "hunter2"}}, '{ file = "PATH" }'),
        ({"NAME": {"env": "sk-hunter2"}}, "must name an environment variable"),
        ({"NAME": {"env": "MCP_TOKEN"}}, "MCP_TOKEN is a secret of the host's own"),
    ],
)
def test_a_mistake_is_explained_without_its_value(env, advice):
    with pytest.raises(ConfigError, match=r"plugins\.a\.env: ") as raised:
        config_from_mapping({"auth": {"token_env": ["MCP_TOKEN"]}, "plugins": {"a": {"env": env}}})
    assert advice in str(raised.value) and "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("key", "table"),
    [
        ("command", {"command": ["a", {"env": "MCP_TOKEN"}]}),
        ("url", {"url": {"env": "MCP_TOKEN"}}),
        ("headers", {"url": "https://a.example", "headers": {"X-Key": {"env": "MCP_TOKEN"}}}),
    ],
)
def test_the_hosts_own_token_goes_to_no_other_server(key, table):
    with pytest.raises(ConfigError, match=f"plugins.a.{key}: MCP_TOKEN is a secret of the host's own"):
        config_from_mapping({"auth": {"token_env": ["MCP_TOKEN"]}, "plugins": {"a": table}})
