"""The quick way to write rows gives what the general way does, or leaves the rows to it."""

import json
import math
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, computed_field, field_serializer, model_serializer
from typing_extensions import TypedDict

from mcphost.sdk.conversion.return_types import ReturnType


class Row(BaseModel):
    id: int
    price: float | None = None


class RowDict(TypedDict):
    id: int
    price: float | None


class WithSecret(Row):
    secret: str = "s"


class Aliased(Row):
    id: int = Field(alias="key")


class Hidden(Row):
    id: int = Field(exclude=True)


class HiddenAtTimes(Row):
    id: int = Field(exclude_if=bool)


class Doubled(Row):
    id: Annotated[int, PlainSerializer(lambda number: 2 * number)]


class Rounded(Row):
    @field_serializer("price")
    def rounded(self, price) -> int:
        return round(price)


class Computed(Row):
    @computed_field
    def total(self) -> int:
        return 1


class Whole(Row):
    @model_serializer
    def whole(self) -> int:
        return 1


class Open(Row):
    model_config = ConfigDict(extra="allow")


def written(returns, rows):
    try:
        return json.dumps(json.loads(returns.to_json(rows)), sort_keys=True)
    except (TypeError, ValueError, OverflowError) as error:
        return repr(error)


@pytest.mark.parametrize("row_type", [Row, RowDict])
@pytest.mark.parametrize("make", [dict, Row.model_construct, WithSecret.model_construct])
def test_it_agrees_with_the_general_way(row_type, make):
    quick, general = ReturnType(list[row_type], {}), ReturnType(list[row_type], {})
    general._flat_rows = None
    assert quick._flat_rows.to_json([{"id": 1, "price": None}]) == b'[{"id":1,"price":null}]'
    values = [1, 2**70, 10**400, -math.inf, 0.0, 1e308, None, True, "1", "\ud800", Decimal(1), math.nan, math.inf, [1]]
    last_rows = [{"id": 1, "price": 0.5, name: value} for name in ("id", "price", "secret") for value in values]
    for last in (*last_rows, {"price": 0.5, "id": 1}, {"id": 1}):
        rows = [make(id=0, price=1e308), make(**last)]
        assert written(quick, rows) == written(general, rows), last


@pytest.mark.parametrize("row_type", [Aliased, Hidden, HiddenAtTimes, Doubled, Rounded, Computed, Whole, Open, int])
def test_rows_that_are_not_written_as_stored_are_left_alone(row_type):
    assert ReturnType(list[row_type], {})._flat_rows is None


def test_a_field_that_msgspec_cannot_name_is_written_in_the_general_way():
    returns = ReturnType(list[TypedDict("Quoted", {'a"b': int})], {})
    assert json.loads(returns.to_json([{'a"b': 1}])) == [{'a"b': 1}]
