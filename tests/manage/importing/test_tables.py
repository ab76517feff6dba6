"""Clients' files as people save them, and what is printed for them."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.config import ConfigError, config_from_mapping
from mcphost.manage.importing.tables import import_servers

SAVED = """// My servers
{
  "mcpServers": {
    /* "old": {"command": "gone"}, */
    "café": {"command": "node", "args": ["http://a.example//b", "é", 8080,],},
  },
}
"""


def imported(file, content, config=None):
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    result = import_servers(file, config_from_mapping(config or {}))
    config_from_mapping(document := tomllib.loads(result.toml))
    return document["plugins"], "\n".join(result.notes)


def table_for(folder, entry):
    tables, notes = imported(folder / "mcp.json", {"mcpServers": {"a": entry}})
    return tables["a"], notes


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding, newline):
    tables, _ = imported(tmp_path / "mcp.json", SAVED.replace("\n", newline).encode(encoding))
    assert tables == {"cafe": {"command": ["node", "http://a.example//b", "é", "8080"]}}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda servers: {"servers": servers, "inputs": []},
        lambda servers: {"editor.tabSize": 2, "mcp": {"servers": servers}},
        lambda servers: {"settings": {"mcp": {"servers": servers}}},
        lambda servers: {"projects": {"/srv/a": {"mcpServers": servers}, "/srv/b": {}}},
    ],
)
def test_each_clients_list_is_found(tmp_path, wrap):
    tables, _ = imported(tmp_path / "mcp.json", wrap({"a": {"type": "http", "url": "https://a.example/mcp"}}))
    assert tables == {"a": {"url": "https://a.example/mcp"}}


@pytest.mark.parametrize(
    ("entry", "folders"),
    [
        ({"args": ["${workspaceFolder}/notes", "--root=${workspaceFolder}/more"]}, ["notes", "more"]),
        ({"args": ["--db-path", "./notes/a.db"], "cwd": "."}, ["notes"]),
        ({"env": {"MEMORY_FILE_PATH": "${workspaceFolder}/more/memory.json"}}, ["more"]),
        ({"args": ["--directory", "${workspaceFolder}/notes", "${workspaceFolder}/more/server.py"]}, []),
        ({"args": ["${workspaceFolder}/notes/config.json", "@acme/notes", "notes"], "cwd": "."}, []),
    ],
)
def test_a_note_gives_the_write_line_for_the_data_that_a_command_names(tmp_path, entry, folders):
    for name in ("notes", "more"):
        (tmp_path / name).mkdir()
    table, notes = table_for(tmp_path, {"command": "a", **entry})
    lines = [tomllib.loads(line) for line in re.findall("write = .*", notes)]
    assert lines == ([{"write": [str(tmp_path / name) for name in folders]}] if folders else [])
    assert "write" not in table


def test_a_folder_that_cannot_be_granted_is_not_advised(tmp_path):
    servers = {"mcpServers": {"a": {"command": "a", "args": [str(tmp_path)]}}}
    _, notes = imported(tmp_path / "mcp.json", servers, {"server": {"state_dir": str(tmp_path / "state")}})
    assert f"it cannot write in {tmp_path}" in notes and "write =" not in notes


NPX = {"command": ["npx", "-y", "@acme/server@1.2.0"], "start_seconds": 120}
URL = "https://a.example/mcp"


@pytest.mark.parametrize(
    ("entry", "table"),
    [
        ({"command": "cmd", "args": ["/c", "npx", "-y", "@acme/server@1.2.0"]}, NPX),
        ({"command": "cmd.exe", "args": ["/C", "npx.cmd -y @acme/server@1.2.0"]}, NPX),
        ({"command": "npx -y @acme/server@1.2.0", "env": {}}, NPX),
        ({"command": " a "}, {"command": ["a"]}),
        ({"url": URL, "headers": {"Authorization": None}}, {"url": URL}),
        ({"command": "/opt/my tools/server"}, {"command": ["/opt/my tools/server"]}),
        (
            {"command": "a", "args": ["~/notes", "${userHome}${/}b"]},
            {"command": ["a", *(str(Path.home() / n) for n in ("notes", "b"))]},
        ),
        (
            {"serverUrl": URL, "disabled": True, "disabledTools": ["b"]},
            {"url": URL, "exclude": ["b"], "enabled": False},
        ),
        ({"type": "sse", "url": URL + "?format=json"}, {"url": URL + "?format=json"}),
        (
            {"url": URL, "headers": {"Authorization": "Bearer ${input:wiki-token}", "Accept": "text/event-stream"}},
            {
                "url": URL,
                "headers": {
                    "Authorization": {"env": "WIKI_TOKEN", "template": "Bearer {}"},
                    "Accept": "text/event-stream",
                },
            },
        ),
        (
            {
                "command": "npx",
                "args": ["mcp-remote@latest", URL, "--header", "X-Key:${KEY}"],
                "env": {"KEY": "s3cret"},
            },
            {"url": URL, "headers": {"X-Key": {"env": "A_X_KEY"}}},
        ),
        (
            {
                "command": "a",
                "args": ["--token=${env:T}"],
                "env": {"B": "${C}", "REGION": "${UNSET_REGION:-eu}", "DEBUG": True},
            },
            {
                "command": ["a", {"env": "T", "template": "--token={}"}],
                "env": {"B": {"env": "C"}, "REGION": "eu", "DEBUG": "true"},
            },
        ),
    ],
)
def test_an_entry_becomes_its_table(tmp_path, entry, table):
    assert table_for(tmp_path, entry)[0] == table


@pytest.mark.parametrize(
    "command",
    [
        "uvx mcp-server-git==2026.10.19 --repository /srv/repo",
        "npx -y @modelcontextprotocol/server-postgres postgresql://localhost/shop",
        "docker run -i --rm -p 8080:80 -e GITHUB_TOKEN -e LOG_LEVEL=warning ghcr.io/github/github-mcp-server",
        "uvx awslabs.s3-tables-mcp-server@latest --local-timezone=Europe/Berlin --key-file keys/a.pem",
        "uvx --from git+https://git.example.com/a.git@0123456789abcdef0123456789abcdef01234567 serveHttpRequests",
    ],
)
def test_ordinary_arguments_are_printed(tmp_path, command):
    program, *arguments = words = command.split()
    assert table_for(tmp_path, {"command": program, "args": arguments})[0]["command"] == words


@pytest.mark.parametrize(
    "entry",
    [
        *({"command": "a", "env": {name: "SECRET"}} for name in ("API_KEY", "GITHUB_PAT", "WHATEVER", "SESSION_ID")),
        {"command": "a", "env": {"X": "/9j4AAQSkZJRgABAQ8x7SECRET"}},
        {"url": "https://a.example/s/aB3-x_9Qz-7Kd_2mP-w8Rt_4Yn-SECRET/mcp"},
        {"command": "a", "env": {"DATABASE_URL": "postgres://app:SECRET@db/shop"}},
        {"command": "a", "env": {"HEADERS": '{"Authorization": "Bearer SECRET"}'}},
        {"command": "a", "env": {"TOKEN": "${UNSET_TOKEN:-SECRET}"}},
        {"command": "a", "env": {"WHATEVER": "SECRET${SUFFIX}"}},
        {"command": "a", "env": {"SLACK_WEBHOOK_URL": "https://hooks.example/services/SECRET"}},
        *(
            {"command": "a", "args": arguments}
            for arguments in (
                ["--api-key", "SECRET"],
                ["--token=SECRET"],
                ["-k", "SECRET"],
                ["-u", "ada:SECRET"],
                ["-e", "ANYTHING=SECRET"],
                ["--header", "X-Tenant: SECRET"],
                ["--config", '{"apiKey": "SECRET"}'],
                ["mysql://root:SECRET@db/shop"],
                ["root:SECRET@tcp(db)/shop"],
                ["Server=db;Password=SECRET;"],
                ["-c", "TOKEN=SECRET exec server"],
                ["sk-live-SECRET"],
                ["-uroot", "-pSECRET"],
                ["--pw", "SECRET"],
                ["scott/SECRET@db:1521/shop"],
                ["localhost", "root", "SECRET!"],
                ["localhost", "root", "SECRET2024"],
                ["SECRET4fG7h2Kq9Zx"],
                ["--password", "${UNSET_WORD:-SECRET}"],
                ["${A}:${B} --password SECRET"],
            )
        ),
        {"command": "server --token SECRET"},
        {"command": "sh", "args": ["-c", "server --token SECRET"]},
        {"command": "npx", "args": ["mcp-remote", URL, "--header", "Authorization: Bearer SECRET"]},
        *({"url": URL, "headers": {name: "SECRET"}} for name in ("Authorization", "X-Custom")),
        {"url": "https://SECRET@a.example/mcp"},
        {"url": "https://ada:SECRET@a.example/mcp"},
        {"url": "https://${HOST}/mcp?key=SECRET"},
        {"url": URL + "?apiKey=SECRET"},
        {"url": URL + "?code=SECRET"},
        {"url": "https://a.example/s/SECRET4fG7h2Kq9Zx/mcp"},
    ],
    ids=json.dumps,
)
def test_a_variable_stands_in_for_a_secret_wherever_it_sat(tmp_path, entry):
    table, notes = table_for(tmp_path, json.loads(json.dumps(entry).replace("SECRET", "opensesame")))
    assert "opensesame" not in f"{table} {notes}"
    [variable] = re.findall(r"'env': '(\w+)'", str(table))
    assert f"Set {variable} to" in notes


def test_a_projects_file_gives_its_folder_and_its_env_file(tmp_path):
    (tmp_path / ".env").write_text("\ufeffexport REGION=eu\r\nAPI_KEY='open sesame'\r\nMODE=old\r\n")
    entry = {"command": "./run", "args": ["${workspaceFolder}/a"], "envFile": "${workspaceFolder}/.env"}
    tables, _ = imported(tmp_path / ".vscode" / "mcp.json", {"servers": {"a": entry | {"env": {"MODE": "new"}}}})
    environment = {"REGION": "eu", "API_KEY": {"env": "A_API_KEY"}, "MODE": "new"}
    assert tables["a"] == {"command": ["./run", f"{tmp_path}/a"], "cwd": str(tmp_path), "env": environment}


def test_names_are_made_valid_and_nothing_shares_one(tmp_path):
    names = ["my server", "my-server", "My/Server", "@acme/x.y", "日本", "taken", "mcp"]
    servers = {name: {"command": "a", "env": {"TOKEN": f"secret of {name}"}} for name in names}
    tables, notes = imported(tmp_path / "mcp.json", {"mcpServers": servers}, {"plugins": {"taken": {}}})
    assert list(tables) == ["my-server-2", "my-server", "My-Server", "acme-x.y", "server", "taken-2", "mcp"]
    assert len({table["env"]["TOKEN"]["env"] for table in tables.values()} - {"MCP_TOKEN"}) == len(names)
    assert "my-server-2: this is my server" in notes


def test_what_is_not_carried_over_is_said(tmp_path):
    servers = {
        "a": {"command": "a", "autoApprove": ["b"], "envFile": "absent.env"},
        "b": {"args": ["opensesame"]},
        "c": {"command": "c", "args": "opensesame"},
        "d": {"url": "ws://opensesame@a.example"},
    }
    tables, notes = imported(tmp_path / "mcp.json", {"mcpServers": servers})
    assert list(tables) == ["a"] and "opensesame" not in notes and "Set " not in notes
    for part in ("not carried over: autoApprove", "absent.env", "b is left out", "$.args", "d is left out: its URL"):
        assert part in notes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"mcpServers":\n\n {"a": opensesame}}', "not valid JSON, near line 3$"),
        (b"", "not valid JSON"),
        (b"[]", "lists no server"),
        (b"[" * 100_000, "nested more than"),
        ('{"é": 1}'.encode("latin-1"), "save it as UTF-8"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, cause):
    with pytest.raises(ConfigError, match=cause):
        imported(tmp_path / "mcp.json", content)


TEXTS = st.lists(
    st.text(max_size=5) | st.sampled_from(["${", "}", "{}", ":-", "env:", "'''", '"', "\\", "\n"]), max_size=5
).map("".join)


@settings(max_examples=150)
@given(name=TEXTS, arguments=st.lists(TEXTS, max_size=3), headers=st.dictionaries(TEXTS, TEXTS, max_size=2))
def test_any_text_gives_toml_that_loads(tmp_path_factory, name, arguments, headers):
    servers = {name: {"command": "a", "args": arguments}, "b": {"url": URL, "headers": headers}, "last": {"url": URL}}
    tables, notes = imported(tmp_path_factory.getbasetemp() / "any.json", {"mcpServers": servers})
    assert len(tables) + notes.count(" is left out: ") == len(servers)
