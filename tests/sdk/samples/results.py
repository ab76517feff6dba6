"""Every kind of return value. `give` returns the one that it is asked for."""

import asyncio
import enum
import sys
from collections import Counter, deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from types import MappingProxyType
from typing import Any, TypedDict

from pydantic import BaseModel, Field, RootModel, computed_field

from mcphost import Audio, EmbeddedResource, Image, Link, NotFound, Plugin, Principal, ToolError

plugin = Plugin()
NAN, INFINITY = float("nan"), float("inf")


class Reading(BaseModel, frozen=True):
    value: float = Field(serialization_alias="Value")
    scratch: float = Field(default=NAN, exclude=True)

    @computed_field
    def doubled(self) -> float:
        return self.value * 2


class Box(BaseModel):
    held: Any


class Tree(BaseModel):
    children: list["Tree"] = []


@dataclass
class Point:
    x: float


class Row(TypedDict):
    id: int


class Colour(enum.Enum):
    RED = "red"
    ODD = INFINITY


def cycle():
    looped = []
    looped += [looped, looped]
    return looped


VALUES = {
    "text": lambda: "hé\n\0",
    "none": lambda: None,
    "int": lambda: 10**30 + 1,
    "float": lambda: 0.1,
    "bool": lambda: True,
    "decimal": lambda: Decimal("1.10"),
    "enum": lambda: Colour.RED,
    "date": lambda: date(2026, 1, 2),
    "dict": lambda: {"big": 10**30 + 1, "word": "NaN", "none": None},
    "list": lambda: [1, "a"],
    "empty": list,
    "tuple": lambda: (1, 2),
    "set": lambda: {1},
    "deque": lambda: deque([1]),
    "counter": lambda: Counter([7, 7]),
    "proxy": lambda: MappingProxyType({"a": 1}),
    "keys": lambda: {date(2026, 1, 2): 1, Colour.RED: 2},
    "model": lambda: Reading(value=1.5),
    "root_model": lambda: RootModel[list[int]]([1]),
    "dataclass": lambda: Point(1.5),
    "principal": lambda: Principal("a", "b", ("c",)),
    "content": lambda: [
        "look",
        Image(b"\x89PNG"),
        Audio(b"RIFF", "audio/wav"),
        EmbeddedResource("notes://1", "hi"),
        Link("notes://2"),
        {"a": 1},
    ],
    "image": lambda: Image(b"\xff", "image/jpeg"),
    "nan": lambda: [NAN, Decimal("NaN"), {NAN}, Point(NAN), Box(held=[NAN]), Reading(value=NAN)],
    "infinity": lambda: INFINITY,
    "infinity_in_a_list": lambda: [1, [-INFINITY]],
    "infinity_in_a_model": lambda: {"a": Reading(value=INFINITY)},
    "infinity_computed": lambda: Reading(value=1e308),
    "infinity_untyped": lambda: Box(held=[NAN, INFINITY]),
    "infinity_in_a_dataclass": lambda: Point(INFINITY),
    "infinity_in_a_set": lambda: {INFINITY},
    "infinity_in_an_enum": lambda: Colour.ODD,
    "infinity_decimal": lambda: [Decimal("Infinity")],
    "infinity_beside_content": lambda: [Image(b"GIF89a"), INFINITY],
    "nan_as_a_key": lambda: {NAN: 1},
    "colliding_keys": lambda: {1: "a", "1": "b"},
    "colliding_keys_in_a_model": lambda: Box(held={1: "a", "1": "b"}),
    "tuple_key": lambda: {(1, 2): 3},
    "none_key": lambda: {None: 3},
    "surrogate": lambda: "\ud800",
    "surrogate_in_a_dict": lambda: {"a": "\udcff"},
    "generator": lambda: (number for number in [None, NAN]),
    "endless": lambda: {"a": iter(int, 1)},
    "generator_in_a_model": lambda: Box(held=iter([1])),
    "bytes": lambda: b"abc",
    "nested_image": lambda: {"picture": Image(b"GIF89a")},
    "object": lambda: {"a": object()},
    "cycle": cycle,
}


@plugin.tool
def give(name: str):
    return VALUES[name]()


@plugin.tool
def reading() -> Reading:
    return Reading(value=1)


@plugin.tool
def rows(wrong: bool = False) -> list[Row]:
    return [{"id": "s3cret" if wrong else 1}]


@plugin.tool
def maybe(found: bool) -> Point | None:
    return Point(1) if found else None


@plugin.tool
def tree() -> Tree:
    return Tree(children=[Tree()])


@plugin.tool
def number() -> int:
    return 1


@plugin.tool
def pictures() -> list[Image | str]:
    return ["none today"]


ERRORS = {"tool": ToolError("no \udcff"), "missing": NotFound("s3cret"), "other": KeyError("s3cret")}


@plugin.tool
def fail(how: str) -> Point:
    if how == "exit":
        sys.exit(3)
    raise ERRORS.get(how, StopIteration)


@plugin.tool
async def fail_in_a_task(how: str) -> None:
    async def work():
        raise ERRORS[how]

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(work())
