"""Tools with random return types. Each case is a hint, and a function that draws a value and the JSON meant by it.

The JSON is written out by hand here, so that it does not depend on pydantic or on the SDK.
"""

import dataclasses
import enum
import itertools
import random
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
from pydantic import AnyUrl, Field, create_model
from typing_extensions import TypedDict

from mcphost import Plugin

SEED, TOOLS, VALUES = 1, 150, 6
NAN = float("nan")
chance = random.Random(SEED)
numbers = itertools.count()


class Level(enum.IntEnum):
    LOW = 1


class Colour(enum.Enum):
    RED = "red"


NOON, ZEROS, URL = datetime(2026, 1, 2, 12), "00000000-0000-0000-0000-000000000000", "https://example.com/?a[b]=|"
NOONS = [NOON, pd.Timestamp(NOON), np.datetime64(NOON, "ns")]
LEAVES = [
    (int, [(0, 0), (10**30 + 1, 10**30 + 1), (np.int64(-3), -3)]),
    (float, [(0.1, 0.1), (2, 2), (np.float32(1.5), 1.5), (np.float64(1e300), 1e300)]),
    (bool, [(True, True), (np.False_, False)]),
    (str, [("", ""), ("é\n😀", "é\n😀"), (np.str_("a"), "a")]),
    (float | None, [(1.5, 1.5), (None, None), (NAN, None), (np.float32(NAN), None), (pd.NA, None)]),
    (int | str, [(1, 1), ("1", "1"), (np.uint8(1), 1)]),
    (Decimal, [(Decimal("1.10"), "1.10"), (Decimal("1E+3"), "1E+3")]),
    (date, [(NOON.date(), "2026-01-02"), (np.datetime64("2026-01-02"), "2026-01-02")]),
    (
        datetime,
        [*((each, "2026-01-02T12:00:00") for each in NOONS), (NOON.replace(tzinfo=UTC), "2026-01-02T12:00:00Z")],
    ),
    (datetime | None, [(NOON, "2026-01-02T12:00:00"), (pd.NaT, None), (np.datetime64("NaT", "ns"), None)]),
    (time, [(time(9), "09:00:00"), (time(9, tzinfo=UTC), "09:00:00Z")]),
    (timedelta, [(timedelta(seconds=1.5), "PT1.5S"), (timedelta(days=-1), "-P1D"), (pd.Timedelta("90s"), "PT1M30S")]),
    (UUID, [(UUID(ZEROS), ZEROS)]),
    (AnyUrl, [(AnyUrl(URL), URL)]),
    (IPv6Address, [(IPv6Address("fe80::1%eth0"), "fe80::1%eth0")]),
    (Path, [(Path("a/b"), "a/b")]),
    (Colour, [(Colour.RED, "red")]),
    (Literal["a", 2], [("a", "a"), (2, 2)]),
    (Annotated[str, Field(pattern=r"(?i)^\w+$")], [("Köln", "Köln")]),
    (Annotated[float, Field(multiple_of=0.1, ge=0)], [(0.3, 0.3)]),
    (set[int], [({7}, [7]), (np.array([1, 2]), [1, 2]), (pd.Series([1, 2]), [1, 2])]),
    (Any, [([NAN, np.int8(1)], [None, 1]), (pd.DataFrame({"a": [1.5, NAN]}), [{"a": 1.5}, {"a": None}])]),
]
KEYS = [(str, "k", "k"), (int, 1, "1"), (int, np.int64(1), "1"), (Level, Level.LOW, "1"), (Colour, Colour.RED, "red")]
KEYS += [(date, NOON.date(), "2026-01-02"), (datetime, NOON, "2026-01-02T12:00:00")]


def case(depth):
    if depth == 0 or chance.random() < 0.2:
        hint, pairs = chance.choice(LEAVES)
        return hint, lambda: chance.choice(pairs)
    return chance.choice([sequence, fixed_tuple, mapping, optional, record, record, either_record])(depth - 1)


def sequence(depth):
    hint, draw = case(depth)

    def draw_all():
        pairs = [draw() for _ in range(chance.randrange(3))]
        return chance.choice([list, list, tuple, deque])(value for value, _ in pairs), [meant for _, meant in pairs]

    return chance.choice([list[hint], Sequence[hint], tuple[hint, ...]]), draw_all


def fixed_tuple(depth):
    (left, draw_left), (right, draw_right) = case(depth), case(depth)
    named = NamedTuple(f"Pair{next(numbers)}", [("left", left), ("right", right)])  # noqa: UP014
    hint, make = chance.choice([(tuple[left, right], tuple), (named, named._make)])

    def draw():
        values, meant = zip(draw_left(), draw_right(), strict=True)
        return make(values), list(meant)

    return hint, draw


def mapping(depth):
    (hint, draw), (key_hint, key, text) = case(depth), chance.choice(KEYS)

    def draw_one():
        value, meant = draw()
        return {key: value}, {text: meant}

    return chance.choice([dict, Mapping])[key_hint, hint], draw_one


def optional(depth):
    hint, draw = case(depth)
    return hint | None, lambda: (None, None) if chance.random() < 0.3 else draw()


def record(depth):
    """A model, dataclass or TypedDict. A value may be of a subclass, or a dict, with a field that must not be sent."""
    name = f"Record{next(numbers)}"
    fields = {f"field{next(numbers)}": case(depth) for _ in range(chance.randint(1, 3))}
    hints = {field: hint for field, (hint, _) in fields.items()}
    makers = [dict, lambda **values: values | {"password_hash": "s3cret"}]
    match chance.randrange(3):
        case 0:
            hint = create_model(name, **{field: (each, ...) for field, each in hints.items()})
            subclass = create_model(f"Stored{name}", __base__=hint, password_hash=(str, "s3cret"))
            makers += [hint.model_construct, subclass.model_construct] * 2
        case 1:
            hint = dataclasses.make_dataclass(name, hints.items())
            subclass = dataclasses.make_dataclass(f"Stored{name}", [("password_hash", str, "s3cret")], bases=(hint,))
            makers += [hint, subclass] * 2
        case _:
            hint = TypedDict(name, hints)

    def draw():
        pairs = {field: draw_field() for field, (_, draw_field) in fields.items()}
        value = chance.choice(makers)(**{field: value for field, (value, _) in pairs.items()})
        return value, {field: meant for field, (_, meant) in pairs.items()}

    return hint, draw


def either_record(depth):
    (first, draw_first), (second, draw_second) = record(depth), record(depth)
    return first | second, lambda: chance.choice([draw_first, draw_second])()


def declare(name, hint, values):
    async def give(number: int):
        return values[number]

    give.__annotations__["return"] = hint
    plugin.tool(give, name=name)


plugin = Plugin()
MEANT = {}
for number in range(TOOLS):
    hint, draw = chance.choice([sequence, fixed_tuple, mapping, record, either_record])(chance.randrange(3))
    values, MEANT[f"t{number}"] = zip(*(draw() for _ in range(VALUES)), strict=True)
    declare(f"t{number}", hint, values)


@plugin.tool
def meant():
    return MEANT
