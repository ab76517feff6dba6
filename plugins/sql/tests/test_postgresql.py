import json
import socket
import time

import psycopg
import pytest

from mcphost.testing import PluginClient

PRIVILEGED = {
    "admin": None,
    "heir": "CREATE ROLE heir LOGIN NOINHERIT IN ROLE admin",
    "runner": "CREATE ROLE runner LOGIN IN ROLE pg_execute_server_program",
    "replica": "CREATE ROLE replica LOGIN REPLICATION",
    "exporter": "CREATE ROLE exporter LOGIN; GRANT EXECUTE ON FUNCTION lo_export TO exporter",
    "linker": "CREATE ROLE linker LOGIN; CREATE SCHEMA own AUTHORIZATION linker; CREATE EXTENSION dblink SCHEMA own",
}
SETUP = """
CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app; CREATE TABLE hidden (x int);
CREATE SEQUENCE counter; CREATE ROLE counting LOGIN; GRANT UPDATE ON counter TO counting;
SET ROLE app;
CREATE TABLE t (id int DEFAULT 1 PRIMARY KEY, price numeric(9, 2) NOT NULL); INSERT INTO t (price) VALUES (1);
COMMENT ON COLUMN t.price IS 'In euros';
CREATE VIEW "Odd view" AS SELECT 1 AS one;
CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM t';
RESET ROLE;
"""


def url(port, role):
    return f"postgresql://{role}:hunter2@127.0.0.1:{port}/postgres"


def query(client, text, *parameters, **options):
    return client.call("query_database", {"database": "app", "query": text, "parameters": parameters, **options})


@pytest.fixture(scope="module")
def admin(postgres_port):
    with psycopg.connect(url(postgres_port, "admin"), autocommit=True) as connection:
        connection.execute(";".join([SETUP, *filter(None, PRIVILEGED.values())]))
        yield connection


@pytest.fixture(scope="module")
def sql(admin, postgres_port):
    """`app` owns its tables, so that only the transaction stands in the way of a write."""
    databases = {role: url(postgres_port, role) for role in ["app", "counting", *PRIVILEGED]}
    with PluginClient("sql", {"databases": databases, "max_seconds": 50}) as client:
        yield client


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM t RETURNING id",
        "WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone",
        "SELECT * INTO copied FROM t",
        "SELECT 1; COMMIT; DELETE FROM t",
        "SET TRANSACTION READ WRITE",
        "DO $$ BEGIN DELETE FROM t; END $$",
        "COPY t TO PROGRAM 'true'",
        "SELECT wipe()",
        "SELECT set_config('transaction_read_only', 'off', false), wipe()",
        "SELECT set_config('transaction_read_only', NULL, true), wipe()",
        "SELECT set_config('role', 'admin', false)",
        "SELECT lo_create(0)",
    ],
)
def test_nothing_but_reading_works(sql, admin, statement):
    reply = query(sql, statement)
    state = "SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM pg_largeobject_metadata)"
    assert admin.execute(state).fetchone() == (1, 0)
    assert reply.is_error and "unavailable" not in reply.text


@pytest.mark.parametrize("role", PRIVILEGED)
def test_a_role_that_reaches_beyond_the_transaction_is_refused(sql, role):
    reply = query(sql, "SELECT 1", database=role)
    assert reply.is_error and "too privileged" in reply.text


@pytest.mark.parametrize("lift", ["1", "set_config('transaction_read_only', NULL, true)"])
def test_a_sequence_cannot_be_moved_although_rollback_would_not_undo_it(sql, admin, lift):
    assert query(sql, f"SELECT {lift}, setval('counter', 99)", database="counting").is_error
    assert admin.execute("SELECT last_value FROM counter").fetchone() == (1,)


def test_a_query_leaves_no_state_for_the_next(sql):
    assert query(sql, "SELECT set_config('my.note', 'x', false)").structured["rows"] == [["x"]]
    assert query(sql, "SELECT current_setting('my.note', true)").structured["rows"] == [[None]]


def test_values_are_exact(sql):
    values = {
        "9007199254740993": "9007199254740993",
        "7": 7,
        "123456789012345678901234567890.10": "123456789012345678901234567890.10",
        "'NaN'::float8": "NaN",
        "0.1::float8 + 0.2": 0.1 + 0.2,
        r"'\x00ff'::bytea": {"hex": "00ff"},
        "'infinity'::timestamp": "infinity",
        "'1 month'::interval": "1 mon",
        """'{"a": 0.10000000000000000001}'::jsonb""": '{"a": 0.10000000000000000001}',
        "ARRAY[1.10, NULL]": "{1.10,NULL}",
        "true": True,
        "NULL": None,
    }
    result = query(sql, "SELECT " + ", ".join(f"{value} AS a" for value in values)).structured
    assert result["rows"] == [list(values.values())]
    assert result["columns"][:3] == [{"name": "a", "type": kind} for kind in ("bigint", "integer", "numeric")]


def test_parameters_are_bound(sql):
    values = ["'; DELETE FROM t; --é", 5, {"hex": "00"}, True]
    reply = query(sql, "SELECT $1, $2, $3, $4 FROM t WHERE price = $5 AND 'a%' LIKE 'a%';", *values, "1.00")
    assert reply.structured["rows"] == [values]


def test_a_parameter_means_what_its_literal_would(sql):
    mispriced = "SELECT * FROM (VALUES (100.00, 110.00)) AS sales (net, gross) WHERE gross <> net * $1"
    assert query(sql, mispriced, 1.1).structured["rows"] == []
    assert query(sql, "SELECT $1 * $2", 24, 3600).structured["rows"] == [[86400]]


def test_rows_and_bytes_are_limited(sql):
    assert query(sql, "SELECT id FROM t WHERE false").structured["columns"] == [{"name": "id", "type": "integer"}]
    many = query(sql, "SELECT generate_series(1, 1000000000000)", max_rows=3).structured
    assert many["truncated"] and many["rows"] == [[1], [2], [3]]
    wide = query(sql, "SELECT repeat('x', 90000) FROM generate_series(1, 500)").structured
    assert wide["truncated"] and len(wide["rows"]) == 2
    assert "too much memory" in query(sql, "SELECT a, a, a, a, a, a FROM repeat(repeat('x', 10000), 5000) AS a").text


def test_a_query_cannot_lift_its_time_limit(start_plugin, admin, postgres_port):
    sql = start_plugin("sql", {"databases": {"app": url(postgres_port, "app")}, "max_seconds": 0.5})
    assert "time limit" in query(sql, "SELECT set_config('statement_timeout', '0', false), pg_sleep(999)").text
    while admin.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchone():
        time.sleep(0.05)


def test_schemas_show_what_the_role_may_read(sql):
    tables = sql.call("list_tables", {"database": "app"}).structured["tables"]
    assert tables == [{"name": '"Odd view"', "kind": "view"}, {"name": "t", "kind": "table"}]
    schema = json.loads(sql.read("sql://databases/app/t").text)
    assert list(schema["columns"][1].values()) == ["price", "numeric(9,2)", False, None, "In euros"]
    assert schema["definitions"] == ["PRIMARY KEY (id)"]
    assert "list_tables" in sql.call("describe_table", {"database": "app", "table": "hidden"}).text


@pytest.mark.parametrize(
    ("text", "parameters", "advice"),
    [("SELECT prise FROM t", [], '"t.price"'), ("SELECT $1::int", [], "$1"), ("SELECT $1", ["\0"], "NUL")],
)
def test_mistakes_are_explained(sql, text, parameters, advice):
    reply = query(sql, text, *parameters)
    assert reply.is_error and advice in reply.text


def test_a_database_that_is_down_hides_its_address_and_spares_the_others(admin, postgres_port):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        broken = {
            "down": url(closed.getsockname()[1], "app"),
            "stranger": url(postgres_port, "nobody"),
            "malformed": url(postgres_port, "app").replace("hunter2", "hunter2%zz"),
        }
        with PluginClient("sql", {"databases": broken | {"app": url(postgres_port, "app")}}) as sql:
            replies = {query(sql, "SELECT 1", database=name).text for name in broken}
            assert replies == {"The database is unavailable. The server's log says why."}
            assert query(sql, "SELECT 1").structured["rows"] == [[1]]
    assert "Connection refused" in str(sql.log) and "hunter2" not in str(sql.log)
