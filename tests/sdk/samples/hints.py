"""Handlers that answer with the repr of what they were given."""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from mcphost import Plugin, ToolError

if TYPE_CHECKING:
    from mcphost import Context

plugin = Plugin()
T = TypeVar("T")


@plugin.tool
def model(person: Person) -> str:  # defined further down
    return repr(person)


class Person(BaseModel):
    full_name: str = Field(alias="fullName", description="As on the passport")
    age: int = Field(default=0, ge=0)

    @field_validator("full_name")
    @classmethod
    def is_capitalised(cls, name):
        if name == "root":
            raise ToolError("root is reserved")
        if not name[0].isupper():
            raise ValueError("must start with a capital")
        return name


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    known: int = 0


class Tree(BaseModel):
    name: str
    children: list[Tree] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str]


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0


class Movie(TypedDict):
    title: str
    year: NotRequired[int]


class Pair(NamedTuple):
    left: int
    right: str


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


def declare(name, hint):
    def echo(value):
        return repr(value)

    echo.__annotations__["value"] = hint
    plugin.tool(echo, name=name)


for name, hint in {
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "optional": int | None,
    "union": int | str,
    "ints": list[int],
    "optional_ints": list[int] | None,
    "set": set[int],
    "tuple": tuple[int, str],
    "named_tuple": Pair,
    "map": dict[str, int],
    "int_keys": dict[int, str],
    "date": date,
    "dates": list[date],
    "datetime": datetime,
    "timedelta": timedelta,
    "decimal": Decimal,
    "uuid": UUID,
    "path": Path,
    "enum": Colour,
    "int_enum": Level,
    "literal": Literal["a", 2],
    "dataclass": Point,
    "typed_dict": Movie,
    "open": Open,
    "tree": Tree,
    "generic": Page[date],
    "pet": Annotated[Cat | Dog, Field(discriminator="kind")],
    "stripped": Annotated[str, Field(max_length=5), AfterValidator(str.strip)],
}.items():
    declare(name, hint)


@plugin.tool
def defaults(
    plain: Annotated[int, "How many"] = 3,
    field: int = Field(5, ge=1, description="At least one"),
    made: list[int] = Field(default_factory=list),  # noqa: B008
    shared: list[int] = [],  # noqa: B006
    limit: float = math.inf,
    start: Annotated[str, Field(alias="from")] = "here",
) -> str:
    shared.append(1)
    return repr((plain, field, made, shared, limit, start))


@plugin.tool
def awkward_names(json: int, schema: int, model_config: int, _hidden: int, properties: int, title: int) -> int:
    return json + schema + model_config + _hidden + properties + title


@plugin.tool
def untyped(anything, ctx):
    return f"{anything!r} {ctx.principal.name}"


@plugin.tool
def checked_only(context: Context) -> str:
    return context.principal.name


class Counter:
    """Counts on."""

    def __init__(self, start):
        self.count = start

    def method(self, by: int) -> int:
        """Add to the count."""
        return self.count + by

    @classmethod
    def class_method(cls, by: int) -> int:
        return by

    async def __call__(self, by: int) -> int:
        return self.count + by


plugin.tool(Counter(10).method)
plugin.tool(Counter.class_method)
plugin.tool(Counter(20), name="instance")


def fetch(base: int, by: int, *, key: str) -> int:
    """Fetch with a key."""
    return base + by + len(key)


plugin.tool(functools.partial(fetch, 30, key="s3cret"))


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)

    return wrapper


@plugin.tool
@logged
async def wrapped(by: int) -> int:
    return 40 + by


@plugin.tool
@functools.cache
def cached(by: int) -> int:
    return 50 + by


def factory():
    class Step(BaseModel):
        by: int

    @plugin.tool
    def local_type(step: Step) -> Step:
        return step


factory()


@plugin.tool(
    title="Search",
    annotations={"readOnlyHint": True},
    input_schema={
        "type": "object",
        "$defs": {"term": {"type": "string"}},
        "properties": {"q": {"$ref": "#/$defs/term"}},
    },
    output_schema={"type": "object", "required": ["q"]},
)
async def declared(arguments: dict) -> dict:
    return arguments
