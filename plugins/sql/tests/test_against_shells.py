"""Seeded queries, sent to the plugin with parameters and to the engine's own shell with literals."""

import json
import random
import subprocess

import pytest

from mcphost.testing import PluginClient

TABLE = """
CREATE TABLE sales (id integer, net numeric(9, 2), gross numeric(9, 2), rate real, "the ""name" text);
INSERT INTO sales VALUES (1, 100.00, 110.00, 1.1, 'café'), (2, 0.10, 0.30, 0.5, 'it''s "x"'), (3, NULL, -7, 24, '24');
"""
NUMBERS = [0, 3, -7, 24, 3600, 32767, 2**31 - 1, -(2**31), 2**31, 2**53 + 1, 1.1, 0.1, 0.2, 3.0, -2.5, 1e-7, 1e22]
TEXTS = ["café", 'it\'s "x"', "24", "", "%", "$1 ?1 -- /*"]
NAME = '"the ""name"'


def literal(value):
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else f"({value!r})"


def expressions(seed, columns, numbers):
    """Each is SQL with {} for its values, and those values."""
    chance = random.Random(seed)
    for _ in range(150):
        column, operator = chance.choice(columns), chance.choice("+-*/")
        text = chance.choice(
            [
                f"{{}} {operator} {{}}",
                f"{column} {operator} {{}}",
                f"gross <> {column} {operator} {{}}",
                f"{column} = {{}} {operator} {{}}",
                f"round({column} {operator} {{}}, 2)",
                f'coalesce({column}, {{}}) /* "x" */ {operator} length(\'"y"\')',
                f"{NAME} = {{}}",
                f"{NAME} || {{}}",
            ]
        )
        yield text, chance.choices(TEXTS if NAME in text else numbers, k=text.count("{}"))


def with_literals(text, values):
    return text.format(*map(literal, values))


def ask(sql, cases, mark):
    """All the cases as the columns of one query, since each query costs a process."""
    values = [value for _, own in cases for value in own]
    columns = ", ".join(text for text, _ in cases).format(*(f"{mark}{n + 1}" for n in range(len(values))))
    query = f"SELECT {columns} FROM sales ORDER BY id"
    return sql.call("query_database", {"database": "app", "query": query, "parameters": values})


def run(command, script):
    return subprocess.run(command, input=script, capture_output=True, encoding="utf-8")


def answers(command, cases, label):
    """The shell's lines for each case that it does not refuse."""
    script = "".join(
        f"SELECT {number}, {label % with_literals(*case)} FROM sales ORDER BY id;\n"
        for number, case in enumerate(cases)
    )
    found = {}
    for line in run(command, script).stdout.splitlines():
        number, _, value = line.partition("|")
        found.setdefault(int(number), []).append(value)
    return {number: values for number, values in found.items() if len(values) == 3}


@pytest.fixture(scope="module")
def psql(postgres_port, program):
    command = [program("psql"), "-XAt", "-P", "null=NULL", f"postgresql://admin@127.0.0.1:{postgres_port}/postgres"]
    assert not run(command, f"{TABLE} CREATE ROLE reader LOGIN; GRANT SELECT ON sales TO reader;").stderr
    return command


@pytest.fixture(scope="module")
def sqlite3(tmp_path_factory, program):
    command = [program("sqlite3"), "-init", "/dev/null", str(tmp_path_factory.mktemp("shell") / "sales.db")]
    assert not run(command, TABLE).returncode
    return command


def test_postgresql_answers_as_psql_does(psql):
    cases = list(expressions(1, ["id", "net", "rate"], [*NUMBERS, 2**63]))
    expected = answers(psql, cases, "%s")
    types = answers(psql, cases, "pg_typeof(%s)")
    refused = [case for number, case in enumerate(cases) if number not in expected]
    assert len(expected) > 100 and len(refused) > 3
    with PluginClient("sql", {"databases": {"app": psql[-1].replace("admin", "reader")}, "max_seconds": 50}) as sql:
        result = ask(sql, [cases[number] for number in expected], "$").structured
        for number, column, *values in zip(expected, result["columns"], *result["rows"], strict=True):
            read = {"boolean": "t".__eq__, "real": float, "double precision": float}.get(column["type"], str)
            wanted = [None if text == "NULL" else read(text) for text in expected[number]]
            got = [str(value) if type(value) is int and read is str else value for value in values]
            assert (column["type"], got) == (types[number][0], wanted), cases[number]
        for case in refused[:4]:
            reply = ask(sql, [case], "$")
            assert reply.is_error
            assert reply.text.splitlines()[0] in run(psql, f"SELECT {with_literals(*case)} FROM sales").stderr


def test_sqlite_answers_as_its_shell_does(sqlite3):
    cases = list(expressions(2, ["id", '"net"', "[rate]", 'sales."gross"'], NUMBERS))
    expected = answers(sqlite3, cases, "json_quote(%s)")
    assert len(expected) == len(cases)
    with PluginClient("sql", {"databases": {"app": sqlite3[-1]}, "max_seconds": 50}) as sql:
        rows = ask(sql, cases, "?").structured["rows"]
    for number, *values in zip(expected, *rows, strict=True):
        for got, wanted in zip(values, map(json.loads, expected[number]), strict=True):
            if isinstance(wanted, float):  # The shell prints 15 digits.
                assert got == pytest.approx(wanted, rel=1e-14, abs=0), cases[number]
            else:
                assert got == (str(wanted) if isinstance(wanted, int) and abs(wanted) >= 2**53 else wanted)


def test_sqlite_refuses_the_names_that_its_shell_does_when_strict(sqlite3):
    shapes = [
        "SELECT sum({}) FROM sales",
        "; /* ' */ SELECT id -- '\nFROM sales WHERE {} > 1;",
        'SELECT 1 ["], {} FROM sales',
    ]
    queries = [shape.format(name) for shape in shapes for name in ['"nett"', NAME, '"a`b"']]
    with PluginClient("sql", {"databases": {"app": sqlite3[-1]}, "max_seconds": 50}) as sql:
        for query in queries:
            shell = run(sqlite3, f".dbconfig dqs_dml off\n{query}")
            reply = sql.call("query_database", {"database": "app", "query": query})
            assert reply.is_error == ("no such column" in reply.text) == ("no such column" in shell.stderr), query
            assert reply.is_error == (NAME not in query)
