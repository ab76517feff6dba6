"""Who may use what. Listing, searching, calling, completing, subscribing and hearing a notice all ask `may_use`."""

import fnmatch
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mcphost.protocol.errors import Refusal, insufficient_scope
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.principal import ALL_SCOPES, covers

METRICS_SCOPE = "metrics"


class Rule(Struct, frozen=True):
    """Picks items: those whose scopes it covers, and those whose PLUGIN/NAME it matches."""

    name: str  # of its role or tool set; empty for a caller's own scopes
    scopes: tuple[str, ...] = ()
    paths: re.Pattern[str] | None = None
    is_read_only: bool = False

    def picks(self, item: ItemFacts) -> bool:
        if self.is_read_only and not item.is_read_only:
            return False
        if self.paths is not None and item.path and self.paths.match(item.path):
            return True
        return bool(self.scopes) and all(covers(self.scopes, scope) for scope in item.scopes)


class Rights(Struct, frozen=True):
    """All that `may_use` knows of a caller. Equal rights see equal lists, so lists are cached by this."""

    grants: tuple[Rule, ...] = ()  # one of them must pick the item
    ceiling: Rule | None = None  # the scopes that an access token was asked for, which must cover it too
    tool_set: Rule | None = None  # and so must the tool set that the request came to


ALL_RIGHTS = Rights((Rule("", (ALL_SCOPES,)),))  # Callers compare with this by identity, to skip the check.
NO_RIGHTS = Rights()


def may_use(rights: Rights, item: ItemFacts) -> bool:
    if (rights.tool_set and not rights.tool_set.picks(item)) or (rights.ceiling and not rights.ceiling.picks(item)):
        return False
    for grant in rights.grants:  # noqa: SIM110 - calls come this way, and a generator would double the cost
        if grant.picks(item):
            return True
    return False


def is_offered(rights: Rights, item: ItemFacts) -> bool:
    """What is outside the request's tool set is treated as unknown, since no scope or role would open it there."""
    return rights.tool_set is None or rights.tool_set.picks(item)


def require_use(rights: Rights, item: ItemFacts) -> None:
    if not may_use(rights, item):
        raise refusal_of(rights, item)


def refusal_of(rights: Rights, item: ItemFacts) -> Refusal:
    """Why `may_use` has said no."""
    refusal = insufficient_scope(item.scopes)
    for rule in rights.grants:
        if not rule.picks(item) and replace(rule, is_read_only=False).picks(item):
            message = f"Forbidden: the role {rule.name} is read-only, and this tool is not marked as read-only"
            return Refusal(refusal.fault, message, refusal.data, scopes=refusal.scopes)
    return refusal


def rights_from_scopes(scopes: tuple[str, ...]) -> Rights:
    return ALL_RIGHTS if ALL_SCOPES in scopes else Rights((Rule("", scopes),) if scopes else ())


def any_of(patterns: Sequence[str]) -> re.Pattern[str] | None:
    """One expression for several shell patterns."""
    return re.compile("|".join(map(fnmatch.translate, patterns))) if patterns else None
