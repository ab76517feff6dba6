"""What the SDK relies on although pydantic does not promise it. A failure here means that pydantic has changed."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import pytest
from pydantic import (
    BaseModel,
    Field,
    PlainSerializer,
    PydanticUndefinedAnnotation,
    SerializeAsAny,
    TypeAdapter,
    ValidationError,
    computed_field,
    field_serializer,
    model_serializer,
)
from typing_extensions import TypedDict

from mcphost.sdk.conversion import pydantic_internals as internals


class Row(BaseModel):
    a: int = 1


class FieldSerialized(Row):
    @field_serializer("a")
    def write(self, value):
        return 2


class InheritsSerializer(FieldSerialized):
    pass


class ModelSerialized(Row):
    @model_serializer
    def write(self):
        return {"a": 2}


class Computed(Row):
    @computed_field
    def b(self) -> int:
        return 2


class Marked(BaseModel):
    a: Annotated[int, PlainSerializer(str)] = 1


class Excluded(BaseModel):
    a: int = Field(1, exclude=True)


class SometimesExcluded(BaseModel):
    a: int = Field(1, exclude_if=bool)


class Open(Row, extra="allow"):
    pass


def test_the_bare_validator_does_what_the_public_method_does():
    adapter = TypeAdapter(list[Row])
    validate = internals.json_validator(adapter)
    assert validate(b'[{"a": "2"}]') == adapter.validate_json(b'[{"a": "2"}]') == [Row(a=2)]
    with pytest.raises(ValidationError, match=r"0\.a"):
        validate(b'[{"a": "x"}]')


@pytest.mark.parametrize(
    "model",
    [Row, FieldSerialized, InheritsSerializer, ModelSerialized, Computed, Marked, Excluded, SometimesExcluded, Open],
)
def test_a_model_counts_as_written_as_stored_only_if_its_dump_agrees(model):
    value = model(other=1)
    assert internals.is_written_as_stored(model) == (value.model_dump() == vars(value)) == (model is Row)


def test_local_types_that_name_each_other_are_resolved():
    @dataclass
    class Outer:
        inner: "Inner"

    @dataclass
    class Inner:
        a: int

    with pytest.raises(PydanticUndefinedAnnotation):
        internals.resolved_adapter(Outer, {})
    assert internals.resolved_adapter(Outer, {"Inner": Inner}).validate_python({"inner": {"a": 1}}) == Outer(Inner(1))


def test_a_bare_base_model_is_found_in_the_core_schema_and_stands_for_any_model():
    class Pair(TypedDict):
        left: BaseModel
        right: list[BaseModel]

    written = internals.serializer_of(TypeAdapter(Pair)).to_json({"left": Row(), "right": [Row()]})
    assert written == b'{"left":{"a":1},"right":[{"a":1}]}'


@pytest.mark.parametrize(
    ("hint", "expected"),
    [(SerializeAsAny[int], True), (Annotated[int, PlainSerializer(str)], True), (Sequence[int], False)],
)
def test_an_authors_serializer_is_told_from_pydantics(hint, expected):
    assert internals.is_authors_serializer(TypeAdapter(hint).core_schema["serialization"]) is expected


def test_the_standard_typed_dict_works_and_is_replaced_only_where_pydantic_refuses_it():
    script = """if True:
        import typing, pydantic
        from mcphost.sdk.conversion.pydantic_internals import accept_standard_typed_dicts

        def works():
            class Row(typing.TypedDict):
                a: int
            try:
                return typing.is_typeddict(Row) and pydantic.TypeAdapter(Row).validate_python({"a": "1"}) == {"a": 1}
            except pydantic.PydanticUserError:
                return False

        original, was_refused = typing.TypedDict, not works()
        accept_standard_typed_dicts()
        print(works(), (typing.TypedDict is not original) == was_refused)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True True\n"


def test_a_named_tuple_is_distrusted_just_where_pydantic_ignores_its_members_types():
    class Pair(NamedTuple):
        row: Row

    adapter = TypeAdapter(list[Pair])
    assert internals.ignores_member_types(adapter) == (b'"b"' in adapter.dump_json([Pair(Computed())]))
