import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from mcphost.sdk.conversion.exact_json import to_json
from mcphost.testing import PluginFailed
from tests.support.server import reply_of

SAMPLE = "results.py"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("text", "hé\n\0"),
        ("int", str(10**30 + 1)),
        ("float", "0.1"),
        ("bool", "true"),
        ("decimal", "1.10"),
        ("enum", "red"),
        ("date", "2026-01-02"),
    ],
)
def test_a_single_value_is_its_text(sample, name, text):
    reply = sample.call("give", {"name": name})
    assert (reply.result["content"], reply.structured) == ([{"type": "text", "text": text}], None)


def test_none_is_no_content(sample):
    assert sample.call("give", {"name": "none"}).result["content"] == []


@pytest.mark.parametrize(
    ("name", "structured"),
    [
        ("dict", {"big": 10**30 + 1, "word": "NaN", "none": None}),
        ("list", [1, "a"]),
        ("empty", []),
        ("tuple", [1, 2]),
        ("set", [1]),
        ("deque", [1]),
        ("counter", {"7": 2}),
        ("proxy", {"a": 1}),
        ("keys", {"2026-01-02": 1, "red": 2}),
        ("model", {"Value": 1.5, "doubled": 3.0}),
        ("root_model", [1]),
        ("dataclass", {"x": 1.5}),
        ("nan", [None, None, [None], {"x": None}, {"held": [None]}, {"Value": None, "doubled": None}]),
        ("principal", {"id": "a", "name": "b", "scopes": ["c"], "roles": []}),
    ],
)
def test_data_is_structured_content_with_a_text_copy(sample, name, structured):
    reply = sample.call("give", {"name": name})
    assert reply.structured == json.loads(reply.text) == structured


def test_content_comes_alone_or_in_a_list(sample):
    image = {"type": "image", "data": "/w==", "mimeType": "image/jpeg"}
    assert sample.call("give", {"name": "image"}).result["content"] == [image]
    assert sample.call("give", {"name": "content"}).result["content"] == [
        {"type": "text", "text": "look"},
        {"type": "image", "data": "iVBORw==", "mimeType": "image/png"},
        {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "notes://1", "mimeType": "text/plain", "text": "hi"}},
        {"type": "resource_link", "uri": "notes://2", "name": "notes://2"},
        {"type": "text", "text": '{"a":1}'},
    ]


INFINITE = {
    "infinity": "",
    "infinity_in_a_list": "at 1.0, ",
    "infinity_in_a_model": "at a.Value, ",
    "infinity_computed": "at doubled, ",
    "infinity_untyped": "at held.1, ",
    "infinity_in_a_dataclass": "at x, ",
    "infinity_in_a_set": "at 0, ",
    "infinity_in_an_enum": "",
    "infinity_decimal": "at 0, ",
    "infinity_beside_content": "",
}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, f"ValueError: {place}the value holds infinity") for name, place in INFINITE.items()),
        ("nan_as_a_key", "NaN or NaT as a key"),
        ("colliding_keys", "two keys"),
        ("colliding_keys_in_a_model", "two keys"),
        ("tuple_key", "key of type tuple"),
        ("none_key", "key of type NoneType"),
        ("surrogate", "surrogates not allowed"),
        ("surrogate_in_a_dict", "surrogates not allowed"),
        ("generator", "return a list"),
        ("endless", "return a list"),
        ("generator_in_a_model", "return a list"),
        ("bytes", "wrap them in Image"),
        ("nested_image", "Image is content"),
        ("object", "object, which JSON cannot"),
        ("cycle", "holds itself"),
    ],
)
def test_what_json_cannot_hold_fails_the_call(sample, name, cause):
    with pytest.raises(PluginFailed) as failed:
        sample.call("give", {"name": name})
    assert cause in str(failed.value).partition("\n")[0]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


class Box(BaseModel):
    held: object


@given(JSON)
def test_json_reads_back_the_same_or_is_refused(value):
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            to_json(Box(held=value))
    else:
        assert repr(json.loads(to_json(Box(held=value)))) == repr({"held": value})


def test_a_model_may_hold_a_set_of_models():
    class Tag(BaseModel, frozen=True):
        weight: float

    class Post(BaseModel):
        tags: set[Tag]

    assert to_json(Post(tags={Tag(weight=1)})) == b'{"tags":[{"weight":1.0}]}'
    with pytest.raises(ValueError, match="NaN"):
        to_json(Post(tags={Tag(weight=float("nan"))}))


def test_a_return_type_with_structure_gives_an_output_schema(sample):
    tools = sample.tools()
    assert {name for name in tools if "outputSchema" in tools[name]} == {"reading", "rows", "maybe", "tree", "fail"}
    assert tools["reading"]["outputSchema"]["required"] == list(sample.call("reading").structured)
    assert sample.call("tree").structured == {"children": [{"children": []}]}
    assert sample.call("maybe", {"found": False}).result["structuredContent"] is None
    assert sample.call("maybe", {"found": False}).text == "null"


def test_a_result_that_fails_its_schema_is_reported_without_the_value(sample):
    with pytest.raises(PluginFailed) as failed:
        sample.call("rows", {"wrong": True})
    assert str(failed.value).partition("\n")[0].endswith("the return type at 0.id: expected integer, found string")
    assert "s3cret" not in str(failed.value)


@pytest.mark.parametrize("tool", ["fail", "fail_in_a_task"])
def test_only_a_tool_errors_text_reaches_the_caller(sample, tool):
    reply = sample.call(tool, {"how": "tool"})
    assert (reply.is_error, reply.text, reply.structured) == (True, "no \\udcff", None)
    assert sample.call(tool, {"how": "missing"}).text == "Not found."
    with pytest.raises(PluginFailed, match="KeyError"):
        sample.call(tool, {"how": "other"})


@pytest.mark.parametrize(("how", "cause"), [("exit", "SystemExit"), ("stop", "StopIteration")])
def test_exceptions_that_stop_loops_fail_one_call_only(sample, how, cause):
    with pytest.raises(PluginFailed, match=cause):
        sample.call("fail", {"how": how})
    assert sample.call("number").text == "1"


def test_older_clients_get_objects_only_and_masked_failures(serve):
    client = serve({"results": Path(__file__).parents[1] / "samples" / SAMPLE}).client("session")
    rows = next(tool for tool in client.result("tools/list")["tools"] if tool["name"] == "rows")
    assert rows["outputSchema"]["properties"]["result"]["type"] == "array"
    assert reply_of(client.call("rows"))["result"]["structuredContent"] == {"result": [{"id": 1}]}
    assert reply_of(client.call("maybe", found=False))["result"]["structuredContent"] == {"result": None}
    failed = client.call("fail", how="other")
    assert "incident" in failed.text and "s3cret" not in failed.text


def test_typed_dicts_and_plain_dataclasses_are_written_by_alias(start_source):
    client = start_source("""
        from dataclasses import dataclass
        from typing import Annotated, TypedDict
        from pydantic import Field

        @dataclass
        class Leg:
            top_speed: Annotated[float, Field(serialization_alias="topSpeed")]

        class Trip(TypedDict):
            start: Annotated[str, Field(alias="from")]
            legs: list[Leg]

        @plugin.tool
        def trip(speed: str) -> Trip | None:
            return {"start": "here", "legs": [Leg(float(speed))]}

        @plugin.tool
        def leg() -> Leg:
            return Leg(2)
    """)
    assert client.call("trip", {"speed": "1.5"}).structured == {"from": "here", "legs": [{"topSpeed": 1.5}]}
    assert client.call("leg").structured == {"topSpeed": 2}
    with pytest.raises(PluginFailed, match="NaN"):
        client.call("trip", {"speed": "nan"})
