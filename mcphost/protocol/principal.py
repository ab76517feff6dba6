"""Who is calling, and what a scope covers."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

ALL_SCOPES = "*"
SCOPE_PATTERN = r"[\x21\x23-\x5b\x5d-\x7e]{1,200}"  # RFC 6749's scope-token


def covers(held: tuple[str, ...], scope: str) -> bool:
    """`a` covers `a:b`, and `*` covers everything."""
    while scope and scope not in held:
        scope = scope.rpartition(":")[0]
    return bool(scope) or ALL_SCOPES in held


def common_scopes(some: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """What both cover, where `a` on either side covers `a:b` on the other."""
    first, second = tuple(some), tuple(others)
    common = [*(each for each in second if covers(first, each)), *(each for each in first if covers(second, each))]
    return tuple(dict.fromkeys(common))


def check_scope(scope: str) -> str:
    """For a scope that an operator grants. Raises ValueError."""
    if "," in scope or not re.fullmatch(SCOPE_PATTERN, scope) or (ALL_SCOPES in scope and scope != ALL_SCOPES):
        raise ValueError(f"{scope!r} is not a scope: give each by itself; `a` already covers `a:b`")
    return scope


class Principal(Struct, frozen=True, omit_defaults=True):
    """The caller. `id` is unique across kinds of credential and survives rotation: key data on it, not on `name`."""

    id: str
    name: str
    scopes: tuple[str, ...]
    roles: tuple[str, ...] = ()

    def has_scope(self, scope: str) -> bool:
        """`a` implies `a:b`, and `*` implies everything."""
        return covers(self.scopes, scope)

    def has_scopes(self, scopes: Iterable[str]) -> bool:
        return all(map(self.has_scope, scopes))
