"""What clients are told of a handler's parameters."""

from typing import Annotated, NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from mcphost import Plugin
from mcphost.sdk.handlers.docstrings import parameter_descriptions

GOOGLE = """Find trains.

Args:
    city (dict(str, int), optional): Where to go,
        such as: Lyon.

    days: How long.

Returns:
    other: Not a parameter.
"""
NUMPY = """Find trains.

Parameters
----------
city : str
    Where to go,
    such as: Lyon.
days
    How long.

Returns
-------
other : int
    Not a parameter.
"""
SPHINX = """Find trains.

:param str city: Where to go,
    such as: Lyon.
:type city: str
:param days: How long.
:returns: other
"""


def listed(function, group="tool"):
    plugin = Plugin()
    getattr(plugin, group)(function, name="f")
    return plugin.items[f"{group}s"]["f"].listing


def descriptions(function):
    return {name: each.get("description") for name, each in listed(function)["inputSchema"]["properties"].items()}


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX])
def test_a_docstring_describes_the_parameters(docstring):
    def f(city: str, other: int, days: int = Field(1, ge=1)): ...

    f.__doc__ = docstring
    expected = {"city": "Where to go, such as: Lyon.", "other": None, "days": "How long."}
    assert descriptions(f) == expected
    assert {each["name"]: each.get("description") for each in listed(f, "prompt")["arguments"]} == expected


def test_a_description_in_the_signature_wins():
    def f(city: Annotated[str, "Own"], days: int = Field(1, description="Also own")): ...

    f.__doc__ = GOOGLE
    assert descriptions(f) == {"city": "Own", "days": "Also own"}


@given(st.lists(st.sampled_from((GOOGLE + NUMPY + SPHINX).splitlines()) | st.text(max_size=9)))
def test_any_docstring_gives_only_its_own_words(lines):
    docstring = "\n".join(lines)
    for name, text in parameter_descriptions(docstring).items():
        assert text and all(word in docstring for word in [name, *text.split()])


@pytest.mark.parametrize(
    ("hint", "items"),
    [
        (tuple[float, float], {"type": "number"}),
        (NamedTuple("Pair", [("a", int), ("b", int)]), {"type": "integer"}),
        (tuple[int, str], {"anyOf": [{"type": "integer"}, {"type": "string"}]}),
        (tuple[()], {}),
        (tuple, {}),
    ],
)
def test_every_array_has_items(hint, items):
    def f(value: hint): ...

    assert listed(f)["inputSchema"]["properties"]["value"]["items"] == items
