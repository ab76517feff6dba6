"""Schemas that share work between equal hints are what pydantic gives for each handler alone."""

import enum
import inspect
import json
import random
import typing
from datetime import date
from typing import Annotated, Any, Literal, NotRequired

import pytest
from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import SkipJsonSchema

from mcphost import Plugin
from mcphost.sdk.handlers.arguments import Argument, input_schema, whole_schema

NO_DEFAULT = inspect.Parameter.empty


class Colour(enum.Enum):
    RED = "red"


class Tree(BaseModel):
    """A node."""

    children: list["Tree"] = []


PLAIN = [str, int, float, bool, Any, type(None), list, dict, list[str], dict[str, Any], dict[int, list[float]]]
PLAIN += [int | str, str | int, str | None, None | str, list[int | str], list[str | int]]
PLAIN += [typing.Optional[bool], typing.List[int], Annotated[int, "Said."], Annotated[str, "One.", "Two."]]  # noqa: UP006, UP045
OTHERS = [Colour, Tree, list[Tree] | None, date, Literal["a", "b"], set[int], list[Annotated[int, Field(gt=0)]]]
OTHERS += [Annotated[int, Field(le=3)], Annotated[str, ""], NotRequired[int], SkipJsonSchema[int]]
OTHERS += [Annotated[int, Field(alias="other")], Annotated[int, Field(alias="a")]]
DEFAULTS = [None, True, 0, 2**70, 1.5, 1e300, float("inf"), "", "text", "é", [], ..., Field(3, description="Own.")]


@pytest.mark.parametrize("seed", range(4))
def test_an_input_schema_is_the_one_that_pydantic_gives(seed):
    pick = random.Random(seed)
    for _ in range(150):
        arguments = {
            name: Argument(
                pick.choice(pick.choice([PLAIN, PLAIN, OTHERS])),
                pick.choice([NO_DEFAULT, pick.choice(DEFAULTS)]),
                pick.choice([None, "From the docstring."]),
            )
            for name in pick.sample(["a", "z", "title", "default", "_hidden", "properties"], pick.randrange(5))
        }
        merged, whole = input_schema(arguments, {}), whole_schema(arguments, {})
        assert json.dumps(merged, sort_keys=True) == json.dumps(whole, sort_keys=True), arguments
        assert list(merged["properties"]) == list(whole["properties"])


@pytest.mark.parametrize("hint", PLAIN, ids=repr)
def test_a_plain_hint_needs_no_adapter_of_its_own(hint):
    assert Argument(hint, None, None).plain_schema()["default"] is None


def tools_returning(*hints):
    """They are declared as at the top of a module, where there are no local names."""
    names = {"plugin": Plugin()}
    for number, hint in enumerate(hints):
        exec(f"@plugin.tool\ndef tool_{number}() -> hint: ...", names | {"hint": hint})
    return list(names["plugin"].items["tools"].values())


def test_tools_share_a_return_type_only_if_it_is_the_same():
    first, same, other = tools_returning(list[Literal[1]], list[Literal[1]], list[Literal[True]])
    assert first.return_type is same.return_type
    assert first.listing["outputSchema"]["items"]["type"] == "integer"
    assert other.listing["outputSchema"]["items"]["type"] == "boolean"


def row_with(field):
    """Every one has the same name, so they print alike."""
    return create_model("Row", **{field: (int, 0)})


def test_each_tool_keeps_its_own_order_of_a_union():
    a, b = row_with("a"), row_with("b")
    first, second = tools_returning(a | b, b | a)
    fits_both = {"a": 1, "b": 2}
    assert first.return_type.to_json(fits_both) == b'{"a":1}'
    assert second.return_type.to_json(fits_both) == b'{"b":2}'
    assert [list(each["properties"]) for each in second.listing["outputSchema"]["anyOf"]] == [["b"], ["a"]]


def test_each_tool_keeps_its_own_order_of_a_union_in_a_list():
    a, b = row_with("a"), row_with("b")
    tools = tools_returning(list[a | b], list[b | a])
    assert [each.return_type.to_json([{"a": 1, "b": 2}]) for each in tools] == [b'[{"a":1}]', b'[{"b":2}]']


def test_parameters_that_swap_names_keep_their_order():
    hints = {"a": Annotated[int, Field(alias="b")], "plain": int, "b": Annotated[str, Field(alias="a")]}
    schema = input_schema({name: Argument(hint, NO_DEFAULT, None) for name, hint in hints.items()}, {})
    assert list(schema["properties"]) == schema["required"] == ["b", "plain", "a"]


def test_a_return_type_may_be_unhashable():
    [tool] = tools_returning(Annotated[list[int], {"a": "note"}])
    assert tool.listing["outputSchema"] == {"items": {"type": "integer"}, "type": "array"}
