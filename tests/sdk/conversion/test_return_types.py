"""A result is written by its handler's return type."""

import json
import subprocess
import sys
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from numpy.typing import NDArray
from pydantic import BaseModel, Field, PlainSerializer, SerializeAsAny, model_serializer
from sqlalchemy import orm

from mcphost import Audio, Image, Plugin

NAN, GIF = float("nan"), Image(b"GIF89a")
ADA = {"name": "Ada"}


class User(BaseModel):
    name: str


class StoredUser(User):
    password_hash: Any = "s3cret"


class Team(BaseModel):
    members: list[User]
    parts: list["Team"] = []


class Tagged(User):
    @model_serializer(mode="wrap")
    def tag(self, write):
        return {**write(self), "tag": 1}


class Card(BaseModel, ser_json_inf_nan="constants"):
    number: Annotated[str, PlainSerializer(lambda number: f"*{number[-1]}", when_used="json")]
    limit: float | None = Field(serialization_alias="Limit")


@dataclass(frozen=True)
class Visit:
    when: datetime | None
    price: float = 1


class Table(orm.DeclarativeBase):
    pass


class Account(Table):
    __tablename__ = "accounts"
    name: orm.Mapped[str] = orm.mapped_column(primary_key=True)
    password_hash: orm.Mapped[str]


def rows(query):
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
        return connection.execute(sqlalchemy.text(query)).all()


def declared(hint, group="tools"):
    def f() -> hint: ...

    plugin = Plugin()
    (plugin.tool if group == "tools" else plugin.resource)(f)
    return plugin.items[group]["f"]


def sent(hint, value):
    return json.loads(declared(hint).result(value, "").content[-1].text)


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (User, StoredUser(name="Ada"), ADA),
        (User, StoredUser(name="Ada", password_hash=float("inf")), ADA),
        (User, {"name": "Ada", "password_hash": "s3cret"}, ADA),
        (User, Account(name="Ada", password_hash="s3cret"), ADA),
        (User | str, StoredUser(name="Ada"), ADA),
        (list[User], (StoredUser(name="Ada"),), [ADA]),
        (list[User], [ADA, {"name": "Ada", "password_hash": "s3cret"}], [ADA, ADA]),
        (list[User], [ADA, StoredUser(name="Ada")], [ADA, ADA]),
        (Iterable[User], [StoredUser(name="Ada")], [ADA]),
        (list[User], pd.DataFrame({"name": ["Ada"], "password_hash": ["s3cret"]}), [ADA]),
        (list[User], rows("select 'Ada' name, 's3cret' password_hash"), [ADA]),
        (list[Image | User], [GIF, StoredUser(name="Ada")], ADA),
        (list[Image | User], [StoredUser(name="Ada")], [ADA]),
        (Team, {"members": [], "parts": [{"members": [ADA], "x": 1}]}, {"members": [], "parts": [{"members": [ADA]}]}),
    ],
)
def test_only_declared_fields_are_sent(hint, value, expected):
    assert sent(hint, value) == expected


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (User, StoredUser(name="Ada"), ADA),
        (Collection[User], [StoredUser(name="Ada")], [ADA]),
        (Collection[User], deque([StoredUser(name="Ada")]), [ADA]),
        (Collection[int], {1}, [1]),
    ],
)
def test_a_resource_sends_only_declared_fields(hint, value, expected):
    [contents] = declared(hint, "resources").result(value, "f").contents
    assert json.loads(json.loads(bytes(contents.text))) == expected


@pytest.mark.parametrize("hint", [Any, dict, dict[str, Any], BaseModel, SerializeAsAny[User], User | StoredUser])
@pytest.mark.parametrize(("held", "expected"), [("x", "x"), (NAN, None)])
def test_a_type_that_leaves_the_fields_open_sends_them_all(hint, held, expected):
    assert sent(hint, StoredUser(name="Ada", password_hash=held)) == {"name": "Ada", "password_hash": expected}


@pytest.mark.parametrize("hint", [Any, tuple[Card, Tagged]])
def test_an_authors_serializers_hold_beside_a_nan(hint):
    value = Card(number="1234", limit=NAN), Tagged(name="Ada")
    assert sent(hint, value) == [{"number": "*4", "Limit": None}, {"name": "Ada", "tag": 1}]


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (int, "oops", "expected integer, found string"),
        (bool, 1, "expected boolean, found integer"),
        (list[date], [datetime(2026, 1, 2, 3)], "at 0: expected a date"),
        (int, 1.5, "expected integer, found number"),
        (str, None, "expected string, found None"),
        (str, ADA, "expected string, found object"),
        (str, GIF, "names no Image"),
        (None, "oops", "expected null, found string"),
        (Image, None, "found None"),
        (Image, Audio(b"OggS"), "names no Audio"),
        (int | None, "oops", "expected integer or null, found string"),
        (Literal["a", "b"], "oops", "expected 'a' or 'b'"),
        (float, NAN, "expected number, found None or NaN"),
        (float, float("inf"), "holds infinity"),
        (list[date], ["oops"], "at 0: expected a date"),
        (User, {}, "expected the field name"),
        (list[Visit] | None, [Visit(None), Visit(None, NAN)], "at 1.price: expected number, found None or NaN"),
        (dict[str, datetime], {"a": pd.NaT}, "at a: expected string, found None or NaN"),
        (list[int], [1, pd.NA], "at 1: expected integer, found None or NaN"),
        (list[Visit], [Visit(None, float("inf"))], "at 0.price, the value holds infinity"),
        (Any, pd.DataFrame({"a": [1, np.inf]}), "at 1.a, the value holds infinity"),
        (Any, {"a": np.array([np.inf], "float32")}, "at a.0, the value holds infinity"),
        (Any, rows("select 1 id, 2 id"), "at 0, the value has the label 'id' twice"),
        (Any, pd.DataFrame([[1, 2]], columns=["a", "a"]), "the label 'a' twice"),
        (Any, pd.DataFrame({("a", "sum"): [1]}), "columns of several levels"),
        (dict[str, int], pd.Series({("a,b", "c"): 1, ("a", "b,c"): 2}), "expected object, found array"),
        (User, pd.DataFrame([ADA]), "expected object, found array"),
        (Any, {np.int64(1): 1, "1": 2}, "two keys"),
    ],
)
def test_a_result_that_breaks_its_type_fails_with_the_place_and_without_the_value(hint, value, cause):
    with pytest.raises((TypeError, ValueError)) as failed:
        sent(hint, value)
    assert cause in str(failed.value)
    assert "oops" not in str(failed.value)


class Sale(BaseModel):
    shop: str | None = None


SALES = pd.DataFrame({"shop": ["a", "b", "b"], "count": [1, 2, 3]})


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (int, np.int64(2**62 + 1), 2**62 + 1),
        (float, np.longdouble(1.5), 1.5),
        (float | None, NAN, None),
        (Any, [np.True_, np.float16(0.5), pd.NA, pd.NaT, Decimal("NaN")], [True, 0.5, None, None, None]),
        (Any, Visit(pd.NaT), {"when": None, "price": 1}),
        (np.ndarray, np.array([[1, NAN]]), [[1, None]]),
        (NDArray[np.int64], np.arange(2), [0, 1]),
        (Any, np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (Any, np.array([(1, 0.5)], [("a", int), ("b", float)]), [{"a": 1, "b": 0.5}]),
        (Any, np.array(["2026-01-02", "NaT"], "datetime64[ns]"), ["2026-01-02T00:00:00", None]),
        (Any, [pd.Timestamp("2026-01-02 03:04", tz="Europe/Paris")], ["2026-01-02T03:04:00+01:00"]),
        (Any, [pd.Period("2026-01"), pd.Timedelta(days=-1, seconds=1.5)], ["2026-01", "-PT23H59M58.5S"]),
        (pd.DataFrame, SALES[SALES["count"] > 2], [{"shop": "b", "count": 3}]),
        (Any, SALES.groupby("shop").sum(), [{"shop": "a", "count": 1}, {"shop": "b", "count": 5}]),
        (Any, SALES[:1].set_index("shop", drop=False), [{"shop": "a", "count": 1}]),
        (Any, pd.DataFrame({"n": pd.array([None], "Int64"), "t": pd.to_datetime([None])}), [{"n": None, "t": None}]),
        (dict[str, int], SALES["shop"].value_counts(), {"b": 2, "a": 1}),
        (list[int], SALES["shop"].value_counts(), [2, 1]),
        (dict[int, int], pd.Series({2023: 5}), {"2023": 5}),
        (Any, SALES[:1].groupby(["shop", "count"]).size(), [{"shop": "a", "count": 1, "value": 1}]),
        (Sale, SALES.iloc[0], {"shop": "a"}),
        (Sale, pd.Series({"shop": pd.NaT, "other": 1}), {"shop": None}),
        (Annotated[pd.DataFrame, PlainSerializer(lambda table: list(table))], SALES, ["shop", "count"]),
        (
            tuple[User, Team, list[int]],
            (StoredUser(name="Ada"), Team(members=[]), SALES["count"][:1]),
            [ADA, {"members": [], "parts": []}, [1]],
        ),
        (list[int | User | Sale], [StoredUser(name="Ada"), SALES.iloc[0], 1], [ADA, {"shop": "a"}, 1]),
        (Sale | None, SALES.iloc[0], {"shop": "a"}),
        (
            dict[str, list[Sale]],
            {"all": [row for _, row in SALES[:2].iterrows()]},
            {"all": [{"shop": "a"}, {"shop": "b"}]},
        ),
        (Any, [SALES["count"], SALES.columns, SALES["shop"].unique()], [[1, 2, 3], ["shop", "count"], ["a", "b"]]),
        (list[sqlalchemy.Row], rows("select 1 a, null b"), [{"a": 1, "b": None}]),
        (list[tuple[int, str]], rows("select 1 a, 'x' b"), [[1, "x"]]),
        (Any, rows("select 1 a")[0]._mapping, {"a": 1}),
        (Any, Account(name="Ada"), {"name": "Ada", "password_hash": None}),
    ],
)
def test_the_values_of_data_libraries_become_their_json(hint, value, expected):
    assert sent(hint, value) == expected


def test_a_plugin_that_uses_no_data_library_imports_none():
    script = """if True:
        import sys
        import mcphost.sdk.isolation.forkserver
        from mcphost import Plugin

        plugin = Plugin()

        @plugin.tool
        def f() -> list[float | None]: ...

        for value in [1.5], (float("nan"),), [object()]:
            try:
                print(plugin.items["tools"]["f"].result(value, "").content[0].text)
            except (TypeError, ValueError):
                print("refused")
        print({"numpy", "pandas", "sqlalchemy"} & sys.modules.keys())
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1.5]\n[null]\nrefused\nset()\n"


def test_a_whole_float_is_written_as_the_integer_that_is_declared():
    assert [repr(sent(hint, np.float64(12))) for hint in (int, int | None, float)] == ["12", "12", "12.0"]
