"""Taking type hints apart."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin


def alternatives(hint: Any) -> tuple[Any, ...]:
    hint = unannotated(hint)
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def without(hint: Any, unwanted: type) -> Any:
    """The union `hint` less one member."""
    if not any(member is unwanted for member in alternatives(hint)):
        return hint  # Built again, `list[B | A]` could come out of typing's cache as `list[A | B]`.
    if get_origin(hint) is Annotated:
        return Annotated[without(unannotated(hint), unwanted), *get_args(hint)[1:]]
    kept = tuple(member for member in alternatives(hint) if member is not unwanted)
    return Union[kept] if kept else NoneType  # noqa: UP007


def unannotated(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def mentioned_types(hint: Any) -> Iterator[Any]:
    yield hint
    for argument in get_args(hint):
        yield from mentioned_types(argument)
