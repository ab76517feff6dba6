"""Who is calling, and what a scope covers."""

from collections.abc import Iterable

from msgspec import Struct

ALL_SCOPES = "*"
SCOPE_PATTERN = r"[\x21\x23-\x5b\x5d-\x7e]{1,200}"  # RFC 6749's scope-token


def covers(held: tuple[str, ...], scope: str) -> bool:
    """`a` covers `a:b`, and `*` covers everything."""
    while scope and scope not in held:
        scope = scope.rpartition(":")[0]
    return bool(scope) or ALL_SCOPES in held


class Principal(Struct, frozen=True):
    """The caller. `id` is unique across kinds of credential and survives rotation: key data on it, not on `name`."""

    id: str
    name: str
    scopes: tuple[str, ...]

    def has_scope(self, scope: str) -> bool:
        """`a` implies `a:b`, and `*` implies everything."""
        return covers(self.scopes, scope)

    def has_scopes(self, scopes: Iterable[str]) -> bool:
        return all(map(self.has_scope, scopes))
