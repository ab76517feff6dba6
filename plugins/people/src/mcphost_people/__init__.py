"""A small directory of people, kept in SQLite in the plugin's data folder."""

import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field

from mcphost import Context, Plugin, ToolError

plugin = Plugin()

_CONTROLS_AND_LINE_BREAKS = {"Cc", "Zl", "Zp"}


@contextmanager
def _directory(data_dir: Path) -> Iterator[sqlite3.Connection]:
    """One transaction, on a connection of its own: handlers run in several threads and processes."""
    with closing(sqlite3.connect(data_dir / "people.db", timeout=30)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS users (id INTEGER PRIMARY KEY, name TEXT NOT NULL)")
        yield database


@plugin.resource("users", mime_type="text/plain")
def users(ctx: Context) -> str:
    """Everyone in the directory, one name a line, oldest first."""
    with _directory(ctx.data_dir) as database:
        return "\n".join(name for (name,) in database.execute("SELECT name FROM users ORDER BY id"))


@plugin.tool(annotations={"destructiveHint": False, "idempotentHint": False, "openWorldHint": False})
def create_user(name: Annotated[str, Field(max_length=200, description="The person's name")], ctx: Context) -> str:
    """Add a person to the directory. Two people may share a name, so each call adds an entry."""
    name = name.strip()
    if not name:
        raise ToolError("name is blank")
    if any(unicodedata.category(character) in _CONTROLS_AND_LINE_BREAKS for character in name):
        raise ToolError("name must be one line, with no control characters")
    with _directory(ctx.data_dir) as database:
        database.execute("INSERT INTO users (name) VALUES (?)", (name,))
    return f"Created user: {name}"
