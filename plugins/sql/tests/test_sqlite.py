import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcphost_sql.worker import sqlite as reader
from mcphost_sql.worker.job import Job

from mcphost.testing import PluginClient, PluginFailed, Refused

COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
WAL = "PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (1);"


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def query(client, text, *parameters, **options):
    return client.call("query_database", {"database": "app", "query": text, "parameters": parameters, **options})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("sqlite") / "app ?#%.db"
    execute(
        path,
        """
        CREATE TABLE "odd / name" (id INTEGER PRIMARY KEY, name TEXT NOT NULL DEFAULT 'x');
        CREATE TABLE t (x); INSERT INTO t VALUES (1);
        CREATE VIEW legacy AS SELECT "a string" AS x;
        CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('hello world');
        CREATE VIRTUAL TABLE boxes USING rtree(id, low, high); INSERT INTO boxes VALUES (1, 0, 1);
        """,
    )
    return path


@pytest.fixture(scope="module")
def sql(path):
    """With no sandbox, so that only SQLite stands in the way of a write."""
    databases = {"app": str(path), "gone": str(path.parent / "gone.db")}
    with PluginClient("sql", {"databases": databases, "max_rows": 50, "max_seconds": 50}, sandbox=False) as client:
        yield client


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t VALUES (2) RETURNING x",
        "WITH a AS (SELECT 1) DELETE FROM t",
        "DROP TABLE t",
        "CREATE TEMP TABLE scratch (x)",
        "SELECT 1; DELETE FROM t",
        "ATTACH '{other}' AS other",
        "VACUUM INTO '{other}'",
        "VACUUM",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "SELECT file FROM pragma_database_list",
        "BEGIN EXCLUSIVE",
        "SELECT load_extension('{other}')",
        "SELECT fts3_tokenizer('simple')",
    ],
)
def test_nothing_but_reading_works(sql, path, statement):
    before = path.read_bytes()
    reply = query(sql, statement.format(other=path.parent / "other.db"))
    assert reply.is_error and any(cause in reply.text for cause in ("read-only", "authoriz", "one statement"))
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_values_are_exact(sql):
    result = query(sql, "SELECT 9007199254740993 a, 7 a, 0.1, -1e999, x'00ff', CAST(x'e9' AS TEXT), NULL").structured
    assert [column["name"] for column in result["columns"][:2]] == ["a", "a"]
    assert result["rows"] == [["9007199254740993", 7, 0.1, "-Infinity", {"hex": "00ff"}, {"hex": "e9"}, None]]


@settings(derandomize=True, deadline=None, database=None, max_examples=10)
@given(st.text(), st.integers(-(2**53) + 1, 2**53 - 1), st.floats(allow_nan=False, allow_infinity=False), st.binary())
def test_parameters_come_back_unchanged(sql, text, integer, real, data):
    values = [f"'; --{text}", integer, real, {"hex": data.hex()}, None]
    assert query(sql, "SELECT ?, ?, ?, ?, ?", *values).structured["rows"] == [values]


def test_a_misspelt_name_in_double_quotes_is_not_taken_for_a_string(sql):
    reply = query(sql, 'SELECT sum("prise") FROM t')
    assert reply.is_error and "no such column: prise" in reply.text
    result = query(sql, 'SELECT max("x") FROM legacy').structured
    assert (result["columns"][0]["name"], result["rows"]) == ('max("x")', [["a string"]])


def test_numbered_parameters_are_never_swapped(sql):
    assert query(sql, "SELECT ?2 AS a$1, ?1, ':a'", "one", "two").structured["rows"] == [["two", "one", ":a"]]
    reply = query(sql, "SELECT $2, $1", "one", "two")
    assert reply.is_error and "?1, ?2" in reply.text


def test_virtual_tables_can_be_read(sql):
    assert query(sql, "SELECT body, id FROM notes('hello'), boxes").structured["rows"] == [["hello world", 1]]


def test_rows_and_bytes_are_limited(sql):
    assert not query(sql, COUNTING + "SELECT i FROM n LIMIT 50").structured["truncated"]
    many = query(sql, COUNTING + "SELECT i FROM n", max_rows=10**9).structured
    assert many["truncated"] and many["rows"] == [[number] for number in range(1, 51)]
    wide = query(sql, COUNTING + "SELECT hex(zeroblob(45000)) FROM n").structured
    assert wide["truncated"] and [len(text) for (text,) in wide["rows"]] == [90_000] * 2
    assert "too much memory" in query(sql, "SELECT randomblob(900000000)").text


def test_time_is_limited_even_within_one_function(start_plugin, path):
    sql = start_plugin("sql", {"databases": {"app": str(path)}, "max_seconds": 0.1})
    assert "time limit" in query(sql, "SELECT instr(hex(zeroblob(9000000)), hex(zeroblob(4000000)) || 'x')").text


def test_schemas_are_resources_and_tools(sql):
    assert json.loads(sql.read("sql://databases").text)["databases"][0] == {"name": "app", "engine": "sqlite"}
    assert {"name": "odd / name", "kind": "table"} in json.loads(sql.read("sql://databases/app").text)["tables"]
    schema = json.loads(sql.read("sql://databases/app/odd%20%2F%20name").text)
    assert not schema["columns"][0]["nullable"]
    assert json.loads(sql.read("sql://databases/app/t").text)["columns"][0]["nullable"]
    assert schema["columns"][1] == {
        "name": "name",
        "type": "TEXT",
        "nullable": False,
        "default": "'x'",
        "comment": None,
    }
    assert sql.call("describe_table", {"database": "app", "table": "odd / name"}).structured == schema
    for uri in ("sql://databases/app/absent", "sql://databases/absent", "sql://databases/absent/t"):
        with pytest.raises(Refused):
            sql.read(uri)


def test_mistakes_are_explained(sql, path):
    assert "no such column: y" in query(sql, "SELECT y FROM t").text
    assert "bindings" in query(sql, "SELECT ?").text
    assert "64 bits" in query(sql, "SELECT ?", 2**64).text
    assert "one SELECT" in query(sql, "-- nothing").text
    assert "app, gone" in query(sql, "SELECT 1", database="ap").text
    missing = query(sql, "SELECT 1", database="gone").text
    assert "unavailable" in missing and "gone.db" not in missing and not (path.parent / "gone.db").exists()


def test_another_engines_url_is_refused_without_being_shown(start_plugin):
    with pytest.raises(PluginFailed, match="postgresql://") as failure:
        start_plugin("sql", {"databases": {"app": "mysql://me:hunter2@localhost/app"}})
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize("sandbox", [True, False])
def test_a_wal_database_is_read_idle_in_use_and_as_a_copy(start_plugin, tmp_path, sandbox):
    execute(tmp_path / "app.db", WAL)
    databases = {name: str(tmp_path / f"{name}.db") for name in ("app", "copy")}
    sql = start_plugin("sql", {"databases": databases}, sandbox=sandbox)
    assert query(sql, "SELECT x FROM t").structured["rows"] == [[1]]
    assert [file.name for file in tmp_path.iterdir()] == ["app.db"]
    with closing(sqlite3.connect(tmp_path / "app.db")) as writer:
        writer.executescript("INSERT INTO t VALUES (2); BEGIN; INSERT INTO t VALUES (3);")
        assert query(sql, "SELECT x FROM t").structured["rows"] == [[1], [2]]
        for suffix in ("db", "db-wal"):
            shutil.copy(tmp_path / f"app.{suffix}", tmp_path / f"copy.{suffix}")
    assert query(sql, "SELECT x FROM t", database="copy").structured["rows"] == [[1], [2]]
    assert sorted(file.name for file in tmp_path.glob("copy*")) == ["copy.db", "copy.db-wal"]
    (tmp_path / "copy.db-wal").write_bytes(b"")
    assert query(sql, "SELECT x FROM t", database="copy").structured["rows"] == [[1]]
    assert (tmp_path / "copy.db-wal").exists()


def test_a_read_of_an_idle_wal_database_is_redone_if_a_writer_comes_and_goes(tmp_path):

    path, reads = tmp_path / "app.db", []
    execute(path, WAL)
    write = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript('UPDATE t SET x = 2'); c.close()"

    class Interrupted(Job):
        def table(self, columns, rows):
            reads.append(super().table(columns, rows))
            if len(reads) == 1:
                subprocess.run([sys.executable, "-c", write, path], check=True)
            return reads[-1]

    assert reader.run(Interrupted("sqlite", str(path), "SELECT x FROM t", [], 9, 999, 50))["rows"] == [[2]]
    assert reads[0]["rows"] == [[1]]
