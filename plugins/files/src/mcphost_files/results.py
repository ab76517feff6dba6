"""What the tools return."""

import os
import stat
from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from mcphost_files.searching import Match

Kind = Literal["file", "folder", "link", "other"]

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_YEAR_9999 = 253_370_764_800


class Entry(BaseModel):
    path: str
    kind: Kind
    size: int | None = Field(description="Of a file, in bytes")
    modified: datetime

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> Self:
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
        modified = datetime.fromtimestamp(max(-_YEAR_9999 // 10, min(int(status.st_mtime), _YEAR_9999)), UTC)
        return cls(path=path, kind=kind, size=status.st_size if kind == "file" else None, modified=modified)


class Partial(BaseModel):
    truncated: bool = Field(description="A limit was reached, so there may be more")
    notes: list[str] = Field(description="What was left out, and why")


class Listing(Partial):
    entries: list[Entry]


class Paths(Partial):
    paths: list[str]


class Matches(Partial):
    matches: list[Match]


class Position(BaseModel):
    line: int
    column: int


class Text(BaseModel):
    path: str
    text: str
    next: Position | None = Field(description="Pass its line and column to read on; null at the end of the file")
    notes: list[str] = Field(description="Why the text may not be what the file means")
