"""Who may use what. Listing, calling, completing, subscribing and hearing a notice all ask `may_use`."""

from msgspec import Struct

from mcphost.protocol.errors import insufficient_scope
from mcphost.protocol.principal import ALL_SCOPES, Principal, covers


class Rights(Struct, frozen=True):
    """All that `may_use` knows of a caller. Equal rights see equal lists, so lists are cached by this."""

    scopes: tuple[str, ...]


def rights_of(principal: Principal | None) -> Rights:
    """With no principal, the rights of a public list, which shows every item. Nothing else is served without one."""
    return Rights(principal.scopes if principal else (ALL_SCOPES,))


def may_use(rights: Rights, needed: tuple[str, ...]) -> bool:
    """`needed` holds the scopes of an item."""
    return ALL_SCOPES in rights.scopes or all(covers(rights.scopes, scope) for scope in needed)


def require_access(principal: Principal, needed: tuple[str, ...]) -> None:
    if not may_use(rights_of(principal), needed):
        raise insufficient_scope(needed)
