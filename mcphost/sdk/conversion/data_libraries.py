"""Plain Python for the values of numpy, pandas and SQLAlchemy. A library is used only once a plugin has imported it."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

_LIBRARIES = frozenset(["numpy", "pandas", "sqlalchemy"])


def library_of(kind: type) -> str | None:
    """Which of the three `kind` belongs to, also as a subclass or as a mapped class."""
    if hasattr(kind, "_sa_class_manager"):
        return "sqlalchemy"
    return next((name for base in kind.__mro__ if (name := base.__module__.partition(".")[0]) in _LIBRARIES), None)


def is_not_a_time(kind: type) -> bool:
    """pandas' NaT is a subclass of datetime, so pydantic would take it for one."""
    return kind.__name__ == "NaTType"


def as_plain(value: Any) -> Any:
    """One level of `value` as plain Python. Raises TypeError if it is not data."""
    if name := library_of(type(value)):
        return {"numpy": _from_numpy, "pandas": _from_pandas, "sqlalchemy": _from_sqlalchemy}[name](value)
    raise _not_data(value)


def is_labelled_sequence(value: Any) -> bool:
    """A row or a Series: an object by default, and an array where the return type asks for one."""
    return bool(library_of(type(value))) and type(value).__name__ in ("Row", "Series")


def is_pandas_table(kind: type) -> bool:
    """A Series or a DataFrame. Where a model is declared, pydantic would take one for a model with no fields."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and issubclass(kind, (pandas.Series, pandas.DataFrame))


def as_labelled(series: Any) -> dict[Any, Any]:
    return dict(zip(_distinct(series.index.tolist()), series.tolist(), strict=True))


def _not_data(value: Any) -> TypeError:
    return TypeError(f"the value holds a {type(value).__name__}, which JSON cannot")


def _from_numpy(value: Any) -> Any:
    numpy = sys.modules["numpy"]
    if not isinstance(value, numpy.ndarray | numpy.generic):
        raise _not_data(value)
    if names := value.dtype.names:
        return list(value) if value.ndim else {name: value[name] for name in names}
    if value.dtype.kind in "mM" and numpy.datetime_data(value.dtype)[0] in ("ns", "ps", "fs", "as"):
        value = value.astype(f"{value.dtype.kind}8[us]")  # A finer unit would come out as a bare integer.
    elif value.dtype.kind == "f":
        value = value.astype(float)  # A long double has no Python type.
    return value.tolist()


def _from_pandas(value: Any) -> Any:
    pandas = sys.modules["pandas"]
    if value is pandas.NA or value is pandas.NaT:
        return None
    if isinstance(value, pandas.Series) and value.index.nlevels > 1:  # JSON has no keys of several parts.
        value = value.to_frame("value" if value.name is None else value.name)
    if isinstance(value, pandas.DataFrame):
        if value.columns.nlevels > 1:
            raise TypeError("the value has columns of several levels, which JSON cannot: give each one name")
        table = value.reset_index(allow_duplicates=True) if _adds_labels(value) else value
        names = _distinct(table.columns.tolist())
        return [dict(zip(names, row, strict=True)) for row in table.itertuples(index=False, name=None)]
    if isinstance(value, pandas.Series) and _has_labels(value.index):
        return as_labelled(value)
    if isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return value.tolist()
    if isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    raise _not_data(value)


def _has_labels(index: Any) -> bool:
    """Unnamed integers only number the rows. Any other index is data, such as the keys of a groupby."""
    return any(name is not None for name in index.names) or (len(index) > 0 and index.dtype.kind not in "iu")


def _adds_labels(table: Any) -> bool:
    name = table.index.name
    is_also_a_column = name in table.columns and table[name].to_numpy().tolist() == table.index.to_numpy().tolist()
    return _has_labels(table.index) and not is_also_a_column


def _from_sqlalchemy(value: Any) -> Any:
    sqlalchemy = sys.modules["sqlalchemy"]
    if isinstance(value, sqlalchemy.Row):
        return dict(zip(_distinct(value._fields), value, strict=True))
    if mapper := sqlalchemy.inspect(type(value), raiseerr=False):
        return {column.key: getattr(value, column.key) for column in mapper.column_attrs}
    raise _not_data(value)


def _distinct(labels: Sequence[Any]) -> Sequence[Any]:
    if len(set(labels)) < len(labels):
        raise ValueError(f"the value has the label {Counter(labels).most_common(1)[0][0]!r} twice, which JSON cannot")
    return labels
