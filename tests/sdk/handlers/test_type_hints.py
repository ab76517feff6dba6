import json

import pytest

from mcphost.testing import PluginFailed, Refused

SAMPLE = "hints.py"
ZEROS = "00000000-0000-0000-0000-000000000000"


@pytest.mark.parametrize(
    ("tool", "sent", "received"),
    [
        ("int", 10**30 + 1, str(10**30 + 1)),
        ("int", 2.0, "2"),
        ("int", "7", "7"),
        ("float", 1, "1.0"),
        ("bool", "false", "False"),
        ("str", "7", "'7'"),
        ("optional", None, "None"),
        ("union", "7", "'7'"),
        ("union", 7, "7"),
        ("ints", "[1, 2]", "[1, 2]"),
        ("set", [1], "{1}"),
        ("tuple", [1, "a"], "(1, 'a')"),
        ("named_tuple", [1, "a"], "Pair(left=1, right='a')"),
        ("int_keys", {"1": "a"}, "{1: 'a'}"),
        ("date", "2026-02-28", "datetime.date(2026, 2, 28)"),
        ("datetime", "2026-02-28T10:30", "datetime.datetime(2026, 2, 28, 10, 30)"),
        ("timedelta", "P1D", "datetime.timedelta(days=1)"),
        ("decimal", "0.100000000000000000000001", "Decimal('0.100000000000000000000001')"),
        ("decimal", 19.99, "Decimal('19.99')"),
        ("uuid", ZEROS, f"UUID('{ZEROS}')"),
        ("path", "a/b", "PosixPath('a/b')"),
        ("enum", "red", "<Colour.RED: 'red'>"),
        ("int_enum", "2", "<Level.HIGH: 2>"),
        ("literal", 2, "2"),
        ("dataclass", {"x": 1, "y": None}, "Point(x=1.0, y=0)"),
        ("typed_dict", {"title": "Up"}, "{'title': 'Up'}"),
        ("open", {"other": 1}, "Open(known=0, other=1)"),
        ("tree", {"name": "a", "children": [{"name": "b"}]}, "Tree(name='a', children=[Tree(name='b', children=[])])"),
        ("generic", {"items": ["2026-01-02"]}, "Page[date](items=[datetime.date(2026, 1, 2)])"),
        ("pet", {"kind": "cat", "lives": "9"}, "Cat(kind='cat', lives=9)"),
        ("stripped", " a ", "'a'"),
    ],
)
def test_an_argument_arrives_as_its_type(sample, tool, sent, received):
    assert sample.call(tool, {"value": sent}).text == received


@pytest.mark.parametrize(
    ("tool", "sent", "named"),
    [
        ("int", 1.5, "value"),
        ("int", True, "value"),
        ("float", 10**400, "value"),
        ("float", "NaN", "value"),
        ("str", 7, "value"),
        ("set", [1, 1], "value"),
        ("map", {"a": None}, "value.a"),
        ("int_keys", {"one": "a"}, "value.one"),
        ("date", "2026-02-30", "value"),
        ("datetime", "20260228", "value"),
        ("decimal", "NaN", "value"),
        ("uuid", "1", "value"),
        ("enum", "green", "red"),
        ("dataclass", {"x": 1, "z": 1}, "'z'"),
        ("typed_dict", {"year": 1}, "title"),
        ("tree", {"name": "a", "children": [{"name": "b", "childs": []}]}, "childs"),
        ("pet", {"kind": "dog", "tricks": [1]}, "value.tricks.0"),
        ("pet", {"kind": "fox"}, "value.kind"),
        ("stripped", "too long", "value"),
    ],
)
def test_an_argument_that_does_not_fit_is_the_callers_error(sample, tool, sent, named):
    with pytest.raises(Refused, match=named) as refused:
        sample.call(tool, {"value": sent})
    assert refused.value.reason == "invalid_arguments"


def test_a_model_has_its_aliases_descriptions_and_validators(sample):
    person = sample.tools()["model"]["inputSchema"]["properties"]["person"]
    assert person["properties"]["fullName"] == {"type": "string", "description": "As on the passport"}
    assert sample.call("model", {"person": {"fullName": "Ada"}}).text == "Person(full_name='Ada', age=0)"
    with pytest.raises(Refused, match=r"person\.fullName: .*must start with a capital"):
        sample.call("model", {"person": {"fullName": "ada"}})
    reserved = sample.call("model", {"person": {"fullName": "root"}})
    assert (reserved.is_error, reserved.text) == (True, "root is reserved")


def test_references_are_inlined_unless_recursive_or_declared(sample):
    assert {name for name, tool in sample.tools().items() if "$ref" in json.dumps(tool)} == {"tree", "declared"}


def test_defaults_are_listed_and_never_shared_between_calls(sample):
    schema = sample.tools()["defaults"]["inputSchema"]
    assert "required" not in schema
    assert schema["properties"]["plain"] == {"type": "integer", "default": 3, "description": "How many"}
    assert schema["properties"]["field"]["minimum"] == 1
    assert schema["properties"]["limit"] == {"type": "number"}
    assert sample.call("defaults").text == "(3, 5, [], [1], inf, 'here')"
    assert sample.call("defaults", {"from": "there"}).text == "(3, 5, [], [1], inf, 'there')"


def test_a_misspelt_argument_is_refused_by_name(sample):
    with pytest.raises(Refused, match="plian"):
        sample.call("defaults", {"plian": 1})


def test_any_name_can_be_a_parameter(sample):
    names = ["json", "schema", "model_config", "_hidden", "properties", "title"]
    assert sample.call("awkward_names", dict.fromkeys(names, 1)).text == "6"


def test_the_context_is_found_by_type_or_by_name_and_is_no_argument(sample):
    assert sample.call("untyped", {"anything": [1]}).text == "[1] local"
    assert sample.call("checked_only").text == "local"
    assert sample.tools()["checked_only"]["inputSchema"]["properties"] == {}


@pytest.mark.parametrize(
    ("tool", "result", "description"),
    [
        ("method", "11", "Add to the count."),
        ("class_method", "1", "Class method"),
        ("instance", "21", "Counts on."),
        ("fetch", "37", "Fetch with a key."),
        ("wrapped", "41", "Wrapped"),
        ("cached", "51", "Cached"),
    ],
)
def test_any_callable_is_a_handler(sample, tool, result, description):
    listed = sample.tools()[tool]
    assert (listed["description"], listed["inputSchema"]["properties"]) == (description, {"by": {"type": "integer"}})
    assert sample.call(tool, {"by": 1}).text == result


def test_a_caller_cannot_replace_what_a_partial_filled_in(sample):
    with pytest.raises(Refused, match="key"):
        sample.call("fetch", {"by": 1, "key": "mine"})


def test_a_type_defined_inside_a_function_is_found(sample):
    assert sample.call("local_type", {"step": {"by": 2}}).structured == {"by": 2}


def test_declared_schemas_are_listed_untouched_and_enforced(sample):
    tool = sample.tools()["declared"]
    assert tool["inputSchema"].keys() == {"type", "$defs", "properties"}
    assert (tool["title"], tool["annotations"]) == ("Search", {"readOnlyHint": True})
    assert sample.call("declared", {"q": "a", "more": 10**30}).structured == {"q": "a", "more": 10**30}
    with pytest.raises(Refused, match="q: "):
        sample.call("declared", {"q": 1})
    with pytest.raises(PluginFailed, match="fails its output schema at the root: required"):
        sample.call("declared")


@pytest.mark.parametrize(("tool", "item"), [("ints", "a"), ("optional_ints", "a"), ("dates", "2026-02-30")])
def test_four_megabytes_of_wrong_items_get_a_short_refusal(sample, tool, item):
    with pytest.raises(Refused, match=r"value\.0: ") as refused:
        sample.call(tool, {"value": [item] * (4_000_000 // (len(item) + 3))})
    assert len(str(refused.value)) < 5000
