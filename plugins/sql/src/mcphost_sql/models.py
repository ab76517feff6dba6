"""The settings, and what the tools take and return."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, SecretStr, StringConstraints

Engine = Literal["sqlite", "postgresql"]


def engine_of(location: SecretStr) -> Engine:
    return "postgresql" if re.match(r"postgres(ql)?://|\s*\w+\s*=", location.get_secret_value()) else "sqlite"


def _supported(location: SecretStr) -> SecretStr:
    if engine_of(location) == "sqlite" and "://" in location.get_secret_value():
        raise ValueError("give a SQLite file's path or a postgresql:// URL")
    return location


class Settings(BaseModel):
    databases: dict[
        Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")], Annotated[SecretStr, AfterValidator(_supported)]
    ] = Field(min_length=1, description="By name, a SQLite file's path or a PostgreSQL connection string")
    max_rows: int = Field(1000, ge=1)
    max_bytes: int = Field(200_000, ge=1, description="Of the rows in one reply, as JSON")
    max_seconds: float = Field(10, gt=0, le=86_400)


class Bytes(BaseModel):
    hex: str = Field(pattern=r"^([0-9a-fA-F]{2})*$")


Value = str | bool | int | float | Bytes | None


class ResultColumn(BaseModel):
    name: str
    type: str | None = Field(description="Null for SQLite, where types belong to values")


class Result(BaseModel):
    columns: list[ResultColumn]
    rows: list[list[Value]]
    truncated: bool
    note: str | None = Field(description="Which limit cut the rows short")


class DatabaseName(BaseModel):
    name: str
    engine: Engine


class Databases(BaseModel):
    databases: list[DatabaseName]


class TableName(BaseModel):
    name: str
    kind: Literal["table", "view"]


class Tables(BaseModel):
    tables: list[TableName]
    truncated: bool


class Column(BaseModel):
    name: str
    type: str
    nullable: bool
    default: str | None
    comment: str | None


class Schema(BaseModel):
    columns: list[Column]
    definitions: list[str] = Field(description="Keys, constraints and indexes, as SQL")
