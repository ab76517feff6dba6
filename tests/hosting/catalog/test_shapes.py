"""What jsonschema has passed is remembered, and nothing else is."""

import contextlib

import pytest

from mcphost.hosting.catalog import shapes
from mcphost.hosting.catalog.shapes import ShapeChecks
from mcphost.protocol.channel import SCOPES_KEY

GOOD, BAD = {"minLength": 1}, {"minLength": True}


@pytest.fixture
def asked(monkeypatch):
    """The schemas that have gone to jsonschema."""
    schemas, check = [], shapes._require_valid_schema
    monkeypatch.setattr(shapes, "_require_valid_schema", lambda schema: (schemas.append(schema), check(schema)))
    return schemas


def load(file, *schemas):
    checks = ShapeChecks(file)
    for schema in schemas:
        with contextlib.suppress(ValueError):
            checks.require_schema(schema)
    checks.remember()


def test_a_schema_that_has_passed_is_not_checked_again_but_one_that_has_failed_is(tmp_path, asked):
    load(tmp_path / "passed", GOOD, GOOD, BAD)
    load(tmp_path / "passed", GOOD, BAD)
    assert asked == [GOOD, BAD, BAD]


def test_other_rules_or_a_damaged_file_have_it_checked_again(tmp_path, asked, monkeypatch):
    load(file := tmp_path / "passed", GOOD)
    file.write_bytes(file.read_bytes()[1:])
    load(file, GOOD)
    monkeypatch.setattr(shapes, "_rules", lambda: b"another version")
    load(file, GOOD)
    assert asked == [GOOD] * 3


def test_passing_as_a_schema_is_not_passing_as_an_item(tmp_path):
    load(tmp_path / "passed", GOOD)
    with pytest.raises(ValueError, match="is a required property"):
        ShapeChecks(tmp_path / "passed").require_item("tools", GOOD)


def test_the_file_does_not_grow_as_a_plugin_keeps_changing(tmp_path):
    for length in range(10):
        load(tmp_path / "passed", {"minLength": length})
    assert (tmp_path / "passed").stat().st_size == 3 * 32


@pytest.mark.parametrize("scope", ["read\n", "read\nwrite", "\nread", "two words", ""])
def test_a_scope_is_one_token(scope):
    tool = {"name": "one", "inputSchema": {"type": "object"}, "_meta": {SCOPES_KEY: [scope]}}
    with pytest.raises(ValueError, match="does not match"):
        ShapeChecks().require_item("tools", tool)
