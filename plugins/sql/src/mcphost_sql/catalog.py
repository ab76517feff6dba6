"""Each engine's queries about its own tables. Those that take a parameter take a name as `tables` gives it."""

from typing import NamedTuple


class Catalog(NamedTuple):
    tables: str
    """name, kind"""
    columns: str
    """name, type, nullable, default, comment"""
    definitions: str
    """Keys, constraints and indexes, as SQL."""


_SQLITE = Catalog(
    tables="""
        SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY name
    """,
    # A primary key with no index is the row's id, which is never null.
    columns="""
        SELECT name, type, NOT ("notnull" OR pk AND 'pk' NOT IN (SELECT origin FROM pragma_index_list(?1))),
            dflt_value, NULL
        FROM pragma_table_xinfo(?1) WHERE hidden != 1
    """,
    definitions="SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql NOT NULL ORDER BY rowid",
)

_READABLE = """
    WITH readable AS (
        SELECT relation.oid, relation.oid::regclass::text AS name, relkind
        FROM pg_class AS relation JOIN pg_namespace AS namespace ON namespace.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND nspname !~ '^(pg_|information_schema$)'
            AND has_schema_privilege(namespace.oid, 'USAGE') AND has_any_column_privilege(relation.oid, 'SELECT')
    )
"""

_POSTGRESQL = Catalog(
    tables=f"""{_READABLE}
        SELECT name, CASE WHEN relkind IN ('v', 'm') THEN 'view' ELSE 'table' END FROM readable ORDER BY name
    """,
    columns=f"""{_READABLE}
        SELECT attname, format_type(atttypid, atttypmod), NOT attnotnull, pg_get_expr(adbin, adrelid),
            col_description(attrelid, attnum)
        FROM readable JOIN pg_attribute ON attrelid = readable.oid
            LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE name = $1 AND attnum > 0 AND NOT attisdropped AND has_column_privilege(attrelid, attnum, 'SELECT')
        ORDER BY attnum
    """,
    definitions=f"""{_READABLE}
        SELECT pg_get_constraintdef(pg_constraint.oid)
        FROM readable JOIN pg_constraint ON conrelid = readable.oid WHERE name = $1
        UNION ALL
        SELECT pg_get_indexdef(indexrelid)
        FROM readable JOIN pg_index ON indrelid = readable.oid WHERE name = $1 AND NOT indisprimary
    """,
)

CATALOGS = {"sqlite": _SQLITE, "postgresql": _POSTGRESQL}
