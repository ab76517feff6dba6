"""Which roles a caller has, and the rights and limits that follow from them."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from mcphost.access.identity import Identity
from mcphost.access.policy import ALL_RIGHTS, Rights, Rule, any_of, rights_from_scopes
from mcphost.config import Config
from mcphost.config.roles import RoleConfig
from mcphost.protocol.principal import common_scopes


class Roles:
    """The roles of one configuration."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.rules = {
            name: Rule(name, tuple(role.scopes), any_of(role.tools), role.read_only)
            for name, role in config.roles.items()
        }
        self._by_member: dict[str, list[str]] = {}
        self._by_email: list[tuple[re.Pattern[str], str, str]] = []
        for name, role in config.roles.items():
            for member in role.members:
                if member.startswith("email:"):
                    self._by_email.append((_email_pattern(member.removeprefix("email:")), member, name))
                else:
                    self._by_member.setdefault(member, []).append(name)

    def names_for(self, principal_id: str, groups: Collection[str] = (), email: str | None = None) -> tuple[str, ...]:
        """The roles that have such a member. `email` must be one that the provider has verified."""
        return tuple(self.memberships(principal_id, groups, email))

    def memberships(self, principal_id: str, groups: Collection[str], email: str | None) -> dict[str, str]:
        """Those roles, each with an entry of its `members` that matches."""
        members = [principal_id, *(f"group:{group}" for group in groups)]
        found = {name: member for member in members for name in self._by_member.get(member, ())}
        found |= {name: member for pattern, member, name in self._by_email if email and pattern.fullmatch(email)}
        return dict(sorted(found.items()))

    def apply(self, identity: Identity) -> Identity:
        """The identity with its rights under these roles, whatever other roles were applied to it before."""
        bare = identity.without_roles or identity
        principal = bare.principal
        own = rights_from_scopes(principal.scopes)
        held = {*bare.given_roles, *self.names_for(principal.id, bare.groups, bare.email)}
        if not (bare.may_have_roles and (names := tuple(sorted(held & self.rules.keys())))):
            return replace(bare, rights=own)
        rules, roles = [self.rules[name] for name in names], [self._config.roles[name] for name in names]
        ceiling = None if bare.asked_scopes is None else Rule("", bare.asked_scopes)
        rights = own if own is ALL_RIGHTS else Rights((*own.grants, *rules), ceiling)
        # A handler that tests a scope may write, so it is not shown those of a read-only role.
        lent = [scope for rule in rules if not rule.is_read_only for scope in rule.scopes]
        scopes = (*principal.scopes, *(lent if bare.asked_scopes is None else common_scopes(lent, bare.asked_scopes)))
        requests, tools = self._limits_of(roles, has_own_scopes=bool(principal.scopes))
        return replace(
            bare,
            principal=replace(principal, scopes=tuple(dict.fromkeys(scopes)), roles=names),
            rights=rights,
            requests_per_minute=bare.requests_per_minute or requests,
            tools_per_minute=bare.tools_per_minute or tools,
            without_roles=bare,
        )

    def _limits_of(self, roles: list[RoleConfig], *, has_own_scopes: bool) -> tuple[int | None, int | None]:
        """On requests and on tool calls; None is the host's. One more role never lowers either."""
        usual = self._config.limits
        requests: list[int | None] = [None] if has_own_scopes else []
        tools = requests.copy()
        for role in roles:
            needs_more = (role.tools_per_minute or 0) > usual.requests_per_minute  # A tool call is a request too.
            requests.append(role.requests_per_minute or (role.tools_per_minute if needs_more else None))
            tools.append(role.tools_per_minute)
        return _highest(requests, usual.requests_per_minute), _highest(tools, usual.tools_per_minute)


def _highest(limits: list[int | None], usual: int) -> int | None:
    """None stands for `usual`, and wins a tie, since it counts each address by itself."""
    return max(limits, key=lambda limit: (limit or usual, limit is None))


def tool_set_rules(config: Config) -> dict[str, Rule]:
    return {name: Rule(name, (), any_of(each.tools), each.read_only) for name, each in config.toolsets.items()}


def groups_in(claims: Mapping[str, Any], path: str) -> tuple[str, ...]:
    """The groups at a dotted path. A claim's own name may hold dots, as a URL does."""
    if path in claims:
        found = claims[path]
        return tuple(each for each in (found if isinstance(found, list) else [found]) if isinstance(each, str))
    for name, inner in claims.items():
        is_on_path = isinstance(inner, dict) and path.startswith(name + ".")
        if is_on_path and (groups := groups_in(inner, path.removeprefix(name + "."))):
            return groups
    return ()


def claimed_email(claims: Mapping[str, Any]) -> str | None:
    email = claims.get("email")
    return email if isinstance(email, str) and len(email) <= 320 and email.isprintable() else None


def verified_email(claims: Mapping[str, Any]) -> str | None:
    """Some providers let people type any address, and some send the flag as a string. `xms_edov` is Entra's."""
    flag = claims.get("email_verified", claims.get("xms_edov"))
    return claimed_email(claims) if flag is True or flag == "true" else None


def _email_pattern(pattern: str) -> re.Pattern[str]:
    """Only ASCII letters lose their case, or the Kelvin sign in somebody else's domain would pass for a k."""
    return re.compile("[^@]*".join(map(re.escape, pattern.split("*"))), re.ASCII | re.IGNORECASE)
