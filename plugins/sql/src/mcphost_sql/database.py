"""A configured database. It holds no connection: each query gets a process of its own."""

from collections.abc import Sequence
from typing import TypeVar

from pydantic import BaseModel

from mcphost import Setup, ToolError
from mcphost_sql.catalog import CATALOGS
from mcphost_sql.models import Bytes, Column, Result, Schema, TableName, Tables, Value, engine_of
from mcphost_sql.worker.job import Job
from mcphost_sql.workers import Workers

M = TypeVar("M", bound=BaseModel)

_CATALOG_LIMITS = {"max_rows": 5000, "max_bytes": 1_000_000}


class Database:
    def __init__(self, name: str, setup: Setup) -> None:
        self.name = name
        self.engine = engine_of(setup.settings.databases[name])
        self._setup = setup
        self._catalog = CATALOGS[self.engine]
        self._workers = Workers()

    async def query(self, query: str, parameters: Sequence[Value], max_rows: int) -> Result:
        if "\0" in query:
            raise ToolError("A query cannot hold a NUL character.")
        settings = self._setup.settings
        return await self._run(query, parameters, min(max_rows, settings.max_rows), settings.max_bytes)

    async def tables(self) -> Tables:
        result = await self._run(self._catalog.tables, [], **_CATALOG_LIMITS)
        return Tables(tables=_records(TableName, result), truncated=result.truncated)

    async def schema(self, table: str) -> Schema | None:
        columns = await self._run(self._catalog.columns, [table], **_CATALOG_LIMITS)
        if not columns.rows:
            return None
        definitions = await self._run(self._catalog.definitions, [table], **_CATALOG_LIMITS)
        return Schema(columns=_records(Column, columns), definitions=[str(text) for (text,) in definitions.rows])

    async def _run(self, query: str, parameters: Sequence[Value], max_rows: int, max_bytes: int) -> Result:
        settings = self._setup.settings
        values = [value.model_dump() if isinstance(value, Bytes) else value for value in parameters]
        location = settings.databases[self.name].get_secret_value()
        job = Job(self.engine, location, query, values, max_rows, max_bytes, settings.max_seconds)
        outcome = await self._workers.run(job)
        if "private" in outcome:
            self._setup.log.error("database unavailable", database=self.name, cause=outcome["private"])
        if "error" in outcome:
            raise ToolError(outcome["error"])
        return Result(**outcome["table"])


def _records(model: type[M], result: Result) -> list[M]:
    return [model(**dict(zip(model.model_fields, row, strict=True))) for row in result.rows]
