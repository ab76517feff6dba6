"""Which roles a caller has, and the rights and limits that follow from them."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from mcphost.access.identity import Identity
from mcphost.access.policy import ALL_RIGHTS, Rights, Rule, any_of, rights_from_scopes
from mcphost.config import Config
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
        if not (names := tuple(sorted(held & self.rules.keys()))):
            return replace(bare, rights=own)
        rules, roles = [self.rules[name] for name in names], [self._config.roles[name] for name in names]
        ceiling = None if bare.asked_scopes is None else Rule("", bare.asked_scopes)
        rights = own if own is ALL_RIGHTS else Rights((*own.grants, *rules), ceiling)
        # A handler that tests a scope may write, so it is not shown those of a read-only role.
        lent = [scope for rule in rules if not rule.is_read_only for scope in rule.scopes]
        scopes = (*principal.scopes, *(lent if bare.asked_scopes is None else common_scopes(lent, bare.asked_scopes)))
        tools = max(role.tools_per_minute or 0 for role in roles)
        requests = max(role.requests_per_minute or 0 for role in roles)
        if not requests and tools > self._config.limits.requests_per_minute:
            requests = tools  # A tool call is a request too.
        return replace(
            bare,
            principal=replace(principal, scopes=tuple(dict.fromkeys(scopes)), roles=names),
            rights=rights,
            requests_per_minute=bare.requests_per_minute or requests or None,
            tools_per_minute=bare.tools_per_minute or tools or None,
            without_roles=bare,
        )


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


def verified_email(claims: Mapping[str, Any]) -> str | None:
    """Some providers let people type any address, and some send the flag as a string. `xms_edov` is Entra's."""
    email, flag = claims.get("email"), claims.get("email_verified", claims.get("xms_edov"))
    is_address = isinstance(email, str) and len(email) <= 320 and email.isprintable()
    return email if is_address and (flag is True or flag == "true") else None


def _email_pattern(pattern: str) -> re.Pattern[str]:
    """Only ASCII letters lose their case, or the Kelvin sign in somebody else's domain would pass for a k."""
    return re.compile("[^@]*".join(map(re.escape, pattern.split("*"))), re.ASCII | re.IGNORECASE)
