"""Which checks may run on the event loop."""

import pytest

from mcphost.hosting.catalog.check_cost import MAX_LOOP_BYTES
from mcphost.hosting.catalog.validation import Checker
from mcphost.workers.jobs import NeedsWorker

ROW = {"type": "object", "properties": {name: {"type": "integer"} for name in "abcd"}, "required": list("abcd")}


def loop_bytes(member, **root):
    return Checker({"type": "object", "properties": {"x": member}, **root}).loop_bytes


def doubling(levels):
    """Each definition applies the next one twice."""
    definitions = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$defs": definitions | {f"d{levels}": {}}}


def test_ordinary_schemas_stay_on_the_loop():
    assert loop_bytes({"type": "array", "items": ROW}) == MAX_LOOP_BYTES
    assert loop_bytes({"$ref": "#/$defs/row"}, **{"$defs": {"row": ROW}}) == MAX_LOOP_BYTES
    assert loop_bytes({"pattern": r"^\d{4}-\d{2}-\d{2}"}) > 50_000


@pytest.mark.parametrize(
    ("member", "root"),
    [
        ({"pattern": "(?=.*[0-9])(?=.*[A-Z]).{8,}"}, {}),
        ({"pattern": r"(a)\1"}, {}),
        ({"pattern": "((a{1,100}){1,100}){100}"}, {}),
        ({"patternProperties": {"(?!a)": {}}}, {}),
        ({"propertyNames": {"pattern": "(?<!a)b"}}, {}),
        ({"$ref": "#"}, {}),
        ({"items": {"$ref": "#/properties/x"}}, {}),
        ({"$ref": "#/$defs/d0"}, doubling(40)),
        ({"$ref": "#named"}, {"$defs": {"a": {"$anchor": "named"}}}),
        ({"$ref": "#/elsewhere"}, {"elsewhere": {"pattern": "(?=a)"}}),
        ({"$id": "urn:other"}, {}),
        ({"unevaluatedProperties": False}, {}),
        ({"enum": list(range(10_000))}, {}),
    ],
)
def test_a_schema_with_no_bound_on_its_cost_never_runs_there(member, root):
    assert loop_bytes(member, **root) == 0


def test_only_a_short_value_is_checked_there_for_unique_items():
    assert 100 < loop_bytes({"uniqueItems": True}) < 2000
    assert loop_bytes({"allOf": [{"uniqueItems": True}] * 100}) < 20


def test_only_a_mismatch_with_few_possible_errors_is_explained_there():
    checker = Checker({"properties": {"n": {"type": "integer"}, "rows": {"items": {"required": list("abcdefghij")}}}})
    assert checker.accept({"n": "1"}, 300) == {"n": 1}
    with pytest.raises(NeedsWorker):
        checker.accept({"n": "1", "rows": [{}] * 900}, 2800)
