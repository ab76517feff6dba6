"""The published servers, and what each is asked.

Every client uses the same folder and the same hosted process, so a server's requests leave its data as they found it.
"""

import base64
import os
import subprocess
from dataclasses import dataclass, field

from tests.support.programs import npm_server, pypi_server

LISTS = [(f"{kind}/list", {}) for kind in ("tools", "resources", "resources/templates", "prompts")]
TEXT = 'Köln 東京 🦊 "quoted" \\ \t<&>'


@dataclass
class PublishedServer:
    command: list
    succeeding: list
    failing: list = field(default_factory=list)
    env: dict = field(default_factory=dict)
    is_stateless: bool = False
    pass_errors: bool = False
    unsteady: str | None = None  # a pattern for what differs between two direct runs too, such as the time of day

    @property
    def requests(self):
        return LISTS + self.succeeding + self.failing


def call(name, /, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


def read(uri):
    return "resources/read", {"uri": uri}


def prompt(name, /, **arguments):
    return "prompts/get", {"name": name, "arguments": arguments}


def complete(name, argument, value):
    ref = {"type": "ref/prompt", "name": name}
    return "completion/complete", {"ref": ref, "argument": {"name": argument, "value": value}}


def app(folder):
    return PublishedServer(
        [*npm_server("mcp-server-basic-vanillajs"), "--stdio"],
        [call("get-time"), read("ui://get-time/mcp-app.html")],
        unsteady=r"\d{4}-\d\d-\d\dT[\d:.]+Z",
    )


def everything(folder):
    return PublishedServer(
        npm_server("mcp-server-everything"),
        [
            call("echo", message=TEXT + "\x85\u2028\u2029"),
            call("echo", message="hello", undeclared=True),
            call("get-sum", a=0.1, b=1e21),
            call("get-annotated-message", messageType="error", includeImage=True),
            call("get-resource-links", count=2),
            call("get-resource-reference", resourceType="Text", resourceId=3),
            call("get-structured-content", location="Chicago"),
            call("get-tiny-image"),
            read("demo://resource/static/document/features.md"),
            read("demo://resource/dynamic/text/2"),
            prompt("simple-prompt"),
            prompt("args-prompt", city=TEXT),
            prompt("args-prompt", city="Oslo", undeclared="yes"),
            prompt("resource-prompt", resourceType="Text", resourceId="1"),
            complete("completable-prompt", "department", "S"),
        ],
        failing=[
            call("get-sum", a="one", b=2),
            read("demo://resource/dynamic/text/x"),
            prompt("args-prompt"),
            prompt("resource-prompt", resourceType="?", resourceId="1"),
        ],
        unsteady=r"\d+:\d\d:\d\d(\s[AP]M)?",
    )


def filesystem(folder):
    note, picture = str(folder / "thé.txt"), folder / "dot.gif"
    picture.write_bytes(base64.b64decode("R0lGODlhAQABAAAAACw="))
    (folder / "latin1.txt").write_bytes(b"caf\xe9\0\r\n")
    return PublishedServer(
        [*npm_server("mcp-server-filesystem"), str(folder)],
        [
            call("write_file", path=note, content=f"{TEXT}\n" * 5000 + "last\n"),
            call("edit_file", path=note, edits=[{"oldText": "last", "newText": "final"}]),
            call("read_text_file", path=note),
            call("read_multiple_files", paths=[str(folder / "latin1.txt"), str(folder / "absent")]),
            call("read_media_file", path=str(picture)),
            call("directory_tree", path=str(folder)),
            call("search_files", path=str(folder), pattern="*.gif"),
        ],
        failing=[call("read_text_file", path=str(folder / "absent"))],
        pass_errors=True,
    )


def memory(folder):
    entities = [{"name": name, "entityType": "person", "observations": [TEXT]} for name in ("Ada", "Grace")]
    return PublishedServer(
        npm_server("mcp-server-memory"),
        [
            call("create_entities", entities=entities),
            call("create_relations", relations=[{"from": "Ada", "to": "Grace", "relationType": "knows"}]),
            call("search_nodes", query="東京"),
            read("memory://knowledge-graph"),
            call("delete_entities", entityNames=["Ada", "Grace"]),
            call("read_graph"),
        ],
        failing=[call("add_observations", observations=[{"entityName": "Nobody", "contents": ["x"]}])],
        env={"MEMORY_FILE_PATH": str(folder / "memory.jsonl")},
    )


def thinking(folder):
    return PublishedServer(
        npm_server("mcp-server-sequential-thinking"),
        [
            call("sequentialthinking", thought=TEXT, nextThoughtNeeded=False, thoughtNumber=2, totalThoughts=1),
            call("sequentialthinking", thought="x", nextThoughtNeeded="false", thoughtNumber="2", totalThoughts=3),
        ],
        # It counts the calls of all clients, and nothing resets the count.
        unsteady=r'(?<=thoughtHistoryLength": )\d+|(?<=thoughtHistoryLength\\": )\d+',
    )


def calculator(folder):
    return PublishedServer(
        pypi_server("servers1", "mcp-server-calculator"),
        [call("calculate", expression="2**70"), call("calculate", expression="1/3")],
        failing=[call("calculate", expression="1/0")],
    )


def sqlite(folder):
    return PublishedServer(
        [*pypi_server("servers1", "mcp-server-sqlite"), "--db-path", str(folder / "towns.db")],
        [
            call("create_table", query="CREATE TABLE towns (name TEXT, area REAL, flag BLOB)"),
            call("write_query", query="INSERT INTO towns VALUES ('Köln', 405.02, x'00ff'), (NULL, NULL, NULL)"),
            call("read_query", query="SELECT * FROM towns"),
            call("describe_table", table_name="towns"),
            call("write_query", query="DROP TABLE towns"),
            read("memo://insights"),
            prompt("mcp-demo", topic=TEXT),
        ],
    )


def excel(folder):
    book = str(folder / "book.xlsx")
    sheet = {"path": book, "sheet": "Data"}
    return PublishedServer(
        [*pypi_server("servers2", "excel-mcp-server"), "stdio", "--allow-dir", str(folder)],
        [
            call("create_workbook", path=book, sheets=["Data"], overwrite=True),
            call("write_range", **sheet, at="A1", rows=[[TEXT, None, True], [1.5, 2, "=A2*B2"]]),
            call("write_range", **sheet, at="A3", rows='[["sent as a string"]]'),
            call("read_range", **sheet),
            call("find_cells", path=book, query="Köln"),
        ],
        failing=[call("read_range", path=book, sheet="Absent")],
        is_stateless=True,
        pass_errors=True,
    )


def git(folder):
    (folder / "thé.txt").write_text("first\n")
    for arguments in ("init -b main", "add .", "-c user.name=Ada -c user.email=ada@example.com commit -m First"):
        env = {"PATH": os.environ["PATH"]}
        subprocess.run(["git", *arguments.split()], cwd=folder, env=env, check=True, capture_output=True)
    (folder / "thé.txt").write_text(f"{TEXT}\n")
    repository = {"repo_path": str(folder)}
    return PublishedServer(
        pypi_server("servers2", "mcp-server-git"),
        [
            call("git_add", **repository, files=["thé.txt"]),
            call("git_status", **repository),
            call("git_diff_staged", **repository),
            call("git_reset", **repository),
            call("git_log", **repository, start_timestamp=None),
            call("git_branch", **repository, branch_type="local"),
        ],
        failing=[call("git_show", **repository, revision="absent")],
        is_stateless=True,
    )


def time(folder):
    zones = {"source_timezone": "Asia/Tokyo", "target_timezone": "Asia/Kathmandu"}
    return PublishedServer(
        [*pypi_server("servers2", "mcp-server-time"), "--local-timezone", "UTC"],
        [call("convert_time", time="16:30", **zones)],
        failing=[call("get_current_time", timezone="Mars/Olympus")],
        is_stateless=True,
        pass_errors=True,
        unsteady=r"\d{4}-\d\d-\d\d(?=T)|[A-Z][a-z]+day",
    )


# Each function fills the server's folder, and describes the server.
SERVERS = {
    each.__name__: each
    for each in (app, everything, filesystem, memory, thinking, calculator, sqlite, excel, git, time)
}
