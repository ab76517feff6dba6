"""The plugin's tools and resources."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field

from mcphost import Context, NotFound, Plugin, Setup, ToolError
from mcphost_sql.database import Database
from mcphost_sql.models import DatabaseName, Databases, Result, Schema, Settings, Tables, Value

plugin = Plugin(settings=Settings)
tool = plugin.tool(annotations={"readOnlyHint": True, "openWorldHint": False})

Name = Annotated[str, Field(max_length=200, description="From list_databases")]


@plugin.lifespan
def prepare(setup: Setup) -> Iterator[dict[str, Database]]:
    yield {name: Database(name, setup) for name in setup.settings.databases}


def _named(ctx: Context, name: str) -> Database:
    databases: dict[str, Database] = ctx.lifespan
    if name not in databases:
        raise ToolError(f"Unknown database {name!r}. Use one of: {', '.join(databases)}.")
    return databases[name]


@tool
@plugin.resource("sql://databases", mime_type="application/json")
async def list_databases(ctx: Context) -> Databases:
    """The databases that can be queried, and each one's engine, which decides its SQL dialect."""
    return Databases(databases=[DatabaseName(name=name, engine=each.engine) for name, each in ctx.lifespan.items()])


@tool
async def list_tables(database: Name, ctx: Context) -> Tables:
    """List the tables and views that can be read in a database."""
    return await _named(ctx, database).tables()


@tool
async def describe_table(database: Name, table: Annotated[str, Field(max_length=500)], ctx: Context) -> Schema:
    """Get a table's columns, keys and indexes. Spell `table` as list_tables does."""
    if schema := await _named(ctx, database).schema(table):
        return schema
    raise ToolError(f"There is no readable table {table!r}. Spell it as list_tables does.")


@tool
async def query_database(
    database: Name,
    query: Annotated[str, Field(min_length=1, max_length=100_000)],
    ctx: Context,
    parameters: Annotated[Sequence[Value], Field(description="For ? in SQLite, or $1, $2 in PostgreSQL")] = (),
    max_rows: Annotated[int, Field(ge=1)] = 200,
) -> Result:
    """Run one read-only SELECT. Pass values as `parameters` and not in the SQL. Rows are lists in column order.

    Values are exact: decimals, integers past 2^53, NaN and Infinity come as strings, and bytes as {"hex": "..."}.
    """
    return await _named(ctx, database).query(query, parameters, max_rows)


@plugin.resource("sql://databases/{database}", name="tables", mime_type="application/json")
async def tables(database: str, ctx: Context) -> Tables:
    """The tables and views of a database."""
    if database not in ctx.lifespan:
        raise NotFound
    return await _named(ctx, database).tables()


@plugin.resource("sql://databases/{database}/{+table}", name="table schema", mime_type="application/json")
async def table_schema(database: str, table: str, ctx: Context) -> Schema:
    """A table's columns, keys and indexes."""
    if database in ctx.lifespan and (schema := await _named(ctx, database).schema(table)):
        return schema
    raise NotFound
