"""The handlers that every Python server is given. peers/typescript.mjs has the same ones."""

from pydantic import BaseModel
from typing_extensions import TypedDict


class Row(BaseModel):
    id: int
    name: str
    price: float
    active: bool


class RowDict(TypedDict):
    id: int
    name: str
    price: float
    active: bool


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def add_sync(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def total(rows: list[Row]) -> int:
    """Sum the ids of the rows."""
    return sum(row.id for row in rows)


async def make_rows(count: int) -> list[Row]:
    """Make rows."""
    return [Row(id=index, name=f"row {index}", price=index / 4, active=index % 2 == 0) for index in range(count)]


async def make_dicts(count: int) -> list[RowDict]:
    """Make rows, as the plain objects that the TypeScript server makes."""
    return [{"id": n, "name": f"row {n}", "price": n / 4, "active": n % 2 == 0} for n in range(count)]


async def document() -> str:
    """A megabyte of text."""
    return 'A line of "text", forty bytes in length\n' * 25_000 + "THE END"


def register(server, workload):
    """`server` is a mcphost Plugin, the SDK's MCPServer or a FastMCP."""
    if workload == "small":
        server.tool()(add)
        server.tool()(add_sync)
    elif workload == "large":
        server.tool()(total)
        server.tool()(make_rows)
        server.tool()(make_dicts)
        server.resource("bench://document")(document)
    elif workload == "many":
        for index in range(500):
            server.tool(name=f"tool_{index}")(add)
