"""Who is calling, and the one scope policy."""

from collections.abc import Iterable

from msgspec import Struct

ALL_SCOPES = "*"
SCOPE_PATTERN = r"[\x21\x23-\x5b\x5d-\x7e]{1,200}"  # RFC 6749's scope-token


class Principal(Struct, frozen=True):
    """The caller. `id` is unique across kinds of credential and survives rotation: key data on it, not on `name`."""

    id: str
    name: str
    scopes: tuple[str, ...]

    def has_scope(self, scope: str) -> bool:
        """`a` implies `a:b`, and `*` implies everything."""
        held = self.scopes
        if ALL_SCOPES in held:
            return True
        while scope:
            if scope in held:
                return True
            scope = scope.rpartition(":")[0]
        return False

    def has_scopes(self, scopes: Iterable[str]) -> bool:
        return ALL_SCOPES in self.scopes or all(map(self.has_scope, scopes))
