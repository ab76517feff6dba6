"""One query on PostgreSQL: as a cursor, in a read-only transaction that is never committed, on a new connection."""

import math
from contextlib import closing
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.types.numeric import Int4
from psycopg.types.string import TextLoader

from mcphost_sql.worker.job import OUT_OF_MEMORY, Failed, Job, Unavailable, too_slow

_JSON_TYPES = {"bool", "int2", "int4", "int8", "float4", "float8", "bytea"}

# What acts outside the transaction, for the role or any that it can become (a query can call set_config('role')).
# Before version 16 a query can reset transaction_read_only: its writes are still rolled back, but not a sequence's.
_EXCESS_PRIVILEGES = """
WITH reachable AS (SELECT * FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(session_user, oid, 'MEMBER'))
SELECT 'role ' || rolname FROM reachable
WHERE rolsuper OR rolreplication
    OR rolname IN ('pg_execute_server_program', 'pg_read_server_files', 'pg_write_server_files', 'pg_signal_backend')
UNION
SELECT 'function ' || proname FROM pg_catalog.pg_proc AS function, reachable
WHERE proname ~ ('^(dblink(_connect|_connect_u|_exec|_open|_send_query)?|lo_(import|export)|pg_read_(binary_)?file'
        '|pg_(reload_conf|rotate_logfile|promote|switch_wal|create_restore_point|wal_replay_(pause|resume))'
        '|pg_(backup_start|start_backup|stat_(statements_)?reset.*|replication_origin_(advance|create|drop)))$')
    AND pg_catalog.has_function_privilege(reachable.oid, function.oid, 'EXECUTE')
    AND pg_catalog.has_schema_privilege(reachable.oid, pronamespace, 'USAGE')
UNION
SELECT 'write access to sequence ' || seqrelid::regclass FROM pg_catalog.pg_sequence, reachable
WHERE pg_catalog.current_setting('server_version_num')::int < 160000
    AND pg_catalog.has_sequence_privilege(reachable.oid, seqrelid, 'USAGE, UPDATE')
ORDER BY 1 DESC LIMIT 5
"""

# Through pg_settings, which leaves out what an older server lacks. The check interval ends an abandoned query.
_CONFIGURE = """
SELECT pg_catalog.set_config(name, value, true) FROM pg_catalog.pg_settings JOIN (VALUES
    ('statement_timeout', %s), ('client_connection_check_interval', '500'), ('extra_float_digits', '3'),
    ('DateStyle', 'ISO')
) AS wanted (name, value) USING (name)
"""

_TYPE_NAMES = "SELECT oid::int8, pg_catalog.format_type(oid, NULL) FROM pg_catalog.pg_type WHERE oid = ANY(%s::oid[])"
_HAS_WRITTEN = "SELECT 1 WHERE pg_catalog.txid_current_if_assigned() IS NOT NULL"


def run(job: Job) -> dict[str, Any]:
    with closing(_connect(job)) as connection:
        try:
            connection.read_only = True
            connection.execute(_CONFIGURE, [str(math.ceil(job.max_seconds * 1000))])
            _check_role(connection)
            return _query(connection, job)
        except psycopg.errors.QueryCanceled:
            raise Failed(too_slow(job.max_seconds)) from None
        except psycopg.Error as error:
            raise _explained(error) from None


def _connect(job: Job) -> psycopg.Connection[Any]:
    try:
        return psycopg.connect(
            job.location,
            context=_adapters(),
            client_encoding="utf8",
            connect_timeout=max(2, int(job.max_seconds / 2)),
            fallback_application_name="mcphost",
            prepare_threshold=None,
        )
    except psycopg.ProgrammingError:  # whose text quotes the string, password and all
        raise Unavailable("the connection string is malformed") from None
    except psycopg.Error as error:
        raise Unavailable(str(error)) from None


def _adapters() -> AdaptersMap:
    """Other types stay as the server writes them, since Python's would round or refuse some values."""
    adapters = AdaptersMap(psycopg.adapters)
    for kind in adapters.types:
        for oid in filter(None, [kind.array_oid, kind.name not in _JSON_TYPES and kind.oid]):
            adapters.register_loader(oid, TextLoader)
    return adapters


def _check_role(connection: psycopg.Connection[Any]) -> None:
    if excess := ", ".join(name for (name,) in connection.execute(_EXCESS_PRIVILEGES)):
        raise Unavailable(
            f"a read-only transaction cannot contain its role, which has {excess}: connect as one with SELECT alone",
            "The database is refused, because its role is too privileged. The server's log says what to change.",
        )


def _query(connection: psycopg.Connection[Any], job: Job) -> dict[str, Any]:
    # The server's grammar for a cursor takes one query: no COPY, SET, DO, COMMIT or writing CTE.
    with psycopg.RawServerCursor(connection, "result") as cursor:
        columns = cursor.execute(job.query, list(map(_typed_as_literal, job.bound_values()))).description or []
        names = dict(connection.execute(_TYPE_NAMES, [[column.type_code for column in columns]]).fetchall())
        # One FETCH, so one time limit, which the query cannot lift once it runs.
        fetch = psycopg.sql.SQL("FETCH FORWARD {} FROM result").format(job.max_rows + 1)
        with closing(connection.cursor().stream(fetch)) as rows:  # type: ignore[type-var]
            table = job.table([(column.name, names[column.type_code]) for column in columns], rows)
    is_usable = connection.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS
    if is_usable and connection.execute(_HAS_WRITTEN).fetchone():
        raise Failed("The database is read-only: the query tried to write, and was rolled back.")
    return table


def _typed_as_literal(value: Any) -> Any:
    """psycopg would send 1.1 as a float, which is inexact, and 24 as a smallint, which soon overflows."""
    if isinstance(value, float):
        return Decimal(repr(value))
    return Int4(value) if type(value) is int and -(2**31) <= value < 2**31 else value


def _explained(error: psycopg.Error) -> Exception:
    if "memory" in str(error) and not error.sqlstate:
        return Failed(OUT_OF_MEMORY)
    if isinstance(error, psycopg.OperationalError) and not error.sqlstate:  # the connection was lost
        return Unavailable(str(error))
    advice = "Send one SELECT, with parameters as $1, $2." if error.sqlstate in ("42601", "08P01") else None
    parts = [error.diag.message_primary or str(error), error.diag.message_hint, advice]
    return Failed("\n".join(filter(None, parts)))
