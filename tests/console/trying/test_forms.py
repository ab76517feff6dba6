"""From a schema to fields, and from what was typed to arguments."""

import random

import jsonschema
import pytest

from mcphost.console.trying.entries import MAX_ENTRIES, FormReader, texts_for
from mcphost.console.trying.fields import MAX_FIELDS, form_of

NAMES = ["a", "b/c", "d.e", "<i>", "é ü", "0", "x:rows", "%2F", "\u202e", ""]
TEXTS = ["x", " padded ", "two\nlines", "null", "<script>", "12", "😀"]


def having(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def filled(schema, posted):
    return FormReader(posted).read(form_of(schema), "a")


def errors_of(entry):
    return {".".join(each.path): each.error for each in entry.walk() if each.error}


def random_case(chance, definitions, depth=0):
    """A schema, and a value that fits it."""
    kind = chance.choice(["leaf"] * 3 + ["object", "array", "nullable", "ref"] * (depth < 3)) if depth else "object"
    if kind == "leaf":
        return chance.choice(
            [
                ({"type": "string"}, chance.choice(TEXTS)),
                ({"type": "integer"}, chance.randint(-(2**80), 2**80)),
                ({"type": "number"}, chance.uniform(-1, 1) * 10 ** chance.randint(-30, 30)),
                ({"type": "boolean"}, chance.random() < 0.5),
                ({"enum": [*TEXTS, 1, ""]}, chance.choice([*TEXTS, 1, ""])),
                ({"type": ["string", "integer"]}, chance.choice(["7", 7])),
                ({}, chance.choice([None, [], {"k": [2**70]}])),
            ]
        )
    if kind == "object":
        cases = {name: random_case(chance, definitions, depth + 1) for name in chance.sample(NAMES, 3)}
        given = list(cases)[: chance.randint(1, 3)]
        schema = having(given[: chance.randint(0, 3)], **{name: case[0] for name, case in cases.items()})
        return schema, {name: cases[name][1] for name in given}
    schema, value = random_case(chance, definitions, depth + 1)
    if kind == "array":
        return {"type": "array", "items": schema}, [value] * chance.randint(1, 3)
    if kind == "nullable":
        return {"anyOf": [schema, {"type": "null"}]}, chance.choice([value, None])
    definitions[name := f"d/{len(definitions)}"] = schema
    return {"$ref": "#/$defs/" + name.replace("/", "~1")}, value


def test_random_values_come_back_from_their_forms_exactly():
    for seed in range(300):
        schema, value = random_case(random.Random(seed), definitions := {})
        schema["$defs"] = definitions
        assert jsonschema.Draft202012Validator(schema).is_valid(value), seed
        entry = filled(schema, texts_for(form_of(schema), "a", value))
        assert (errors_of(entry), entry.value) == ({}, value), seed


def test_any_schema_and_any_text_give_a_form():
    keywords = [
        "type",
        "properties",
        "items",
        "$ref",
        "anyOf",
        "allOf",
        "oneOf",
        "enum",
        "const",
        "required",
        "default",
    ]
    leaves = ["object", "array", "string", "null", "integer", "#", "#/properties", None, True, 3, [], {}]

    def junk(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice(leaves)
        if chance.random() < 0.25:
            return [junk(depth - 1) for _ in range(chance.randint(1, 2))]
        return {key: junk(depth - 1) for key in chance.sample(keywords, 3)}

    for seed in range(1500):
        chance = random.Random(seed)
        schema = having(p=junk(4), q=junk(3))
        keys = [each.key + end for each in filled(schema, {}).walk() for end in ("", ":rows")]
        entry = filled(schema, {key: chance.choice([*TEXTS, "0 1", "[" * 5000, "1e999"]) for key in keys})
        assert [each.field.name for each in entry.members] == ["p", "q"], seed


def test_an_empty_optional_field_is_left_out_and_an_empty_required_one_is_named():
    inner = having(["city"], city={"type": "string"}, floor={"type": "integer", "default": 0})
    schema = having(["name"], name={"type": "string"}, home=inner, tags={"type": "array", "items": {"type": "string"}})
    assert filled(schema, {"a/name": "x\r\ny", "a/home/floor": " "}).value == {"name": "x\ny"}
    assert list(errors_of(filled(schema, {"a/home/floor": "2"}))) == ["name", "home.city"]


@pytest.mark.parametrize(
    ("kind", "text"),
    [("integer", "1.5"), ("integer", "1_0"), ("number", "nan"), ("number", "1e999"), ("boolean", "1"), (None, "{")],
)
def test_a_mistake_keeps_its_text(kind, text):
    [entry] = filled(having(x={"type": kind} if kind else {}), {"a/x": text}).members
    assert entry.error
    assert entry.text == text


def test_rows_are_added_and_removed_within_a_bound():
    schema = having(n={"type": "array", "items": {"type": "integer"}})
    posted = {"a/n:rows": "0 1 2", "a/n/0": "5", "a/n/1": "6", "a/n/2": "7"}
    assert filled(schema, posted | {"remove": "a/n/1"}).value == {"n": [5, 7]}
    assert filled(schema, posted | {"add": "a/n"}).members[0].text == "0 1 2 3"
    crowded = filled(schema, {"a/n:rows": " ".join(map(str, range(10**5)))})
    assert len(list(crowded.walk())) == MAX_ENTRIES
    assert "no room" in errors_of(crowded)["n"]


def test_circular_and_huge_schemas_end_in_json():
    tree = having(name={"type": "string"}, children={"type": "array", "items": {"$ref": "#"}})
    assert form_of(tree).members[1].members[0].kind == "json"
    assert form_of(having(x={"$ref": "#/properties/x"})).members[0].kind == "json"
    assert form_of(having(**{f"p{n}": {} for n in range(MAX_FIELDS + 1)})).kind == "json"
    levels = {str(n): having(**{f"p{m}": {"$ref": f"#/$defs/{n + 1}"} for m in range(30)}) for n in range(30)}
    assert len(list(filled(levels["0"] | {"$defs": levels}, {}).walk())) <= MAX_FIELDS + 1


def test_the_hosts_problems_go_beside_the_nearest_field():
    entry = filled(having(age={"type": "integer"}, extra={}), {})
    entry.place_errors("age: too low; extra.deep.0: not a string; something else")
    assert errors_of(entry) == {"age": "too low", "extra": "extra.deep.0: not a string", "": "something else"}
