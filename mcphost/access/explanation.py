"""What somebody may use, and by which rule. The verdicts are those of `may_use`; only the wording is made here."""

import asyncio
import fnmatch
import time
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mcphost.access.credentials import CredentialError
from mcphost.access.identity import Identity
from mcphost.access.policy import Rights, Rule, may_use
from mcphost.access.roles import Roles, tool_set_rules
from mcphost.config import Config
from mcphost.protocol.errors import shorten
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.principal import ALL_SCOPES, Principal
from mcphost.store import Credential, Store
from mcphost.store.records import CredentialQuery

_MOST_NAMED = 10


class Verdict(Struct):
    kind: str
    item: str  # PLUGIN/NAME
    allowed: bool
    reasons: list[str]
    toolsets: list[str]  # those through which it may be used too


class Explanation(Struct):
    principal: str
    name: str
    scopes: tuple[str, ...]  # its own
    roles: dict[str, str]  # each with what gives it
    requests_per_minute: int | None
    tools_per_minute: int | None
    notes: list[str]
    items: list[Verdict]


class _Subject(Struct):
    identity: Identity
    note: str | None = None
    is_ended: bool = False


async def explain_access(
    config: Config, store: Store, items: Sequence[tuple[str, ItemFacts]], who: str, wanted: str | None
) -> Explanation:
    """`items` has each item's kind. With no `wanted` item, all that may be used are given. Raises CredentialError."""
    return await asyncio.to_thread(_explain, config, await _find(config, store, who), items, wanted)


def _explain(
    config: Config, subject: _Subject, items: Sequence[tuple[str, ItemFacts]], wanted: str | None
) -> Explanation:
    """Thousands of items take too long for the event loop."""
    roles, tool_sets = Roles(config), tool_set_rules(config)
    bare, identity = subject.identity, roles.apply(subject.identity)
    rights = identity.rights
    chosen = [each for each in items if wanted in (None, each[1].path, each[1].path.partition("/")[2])]
    if wanted is not None and not chosen:
        raise CredentialError(f"nothing is called {shorten(wanted)}; see `mcphost plugins list`")
    verdicts = []
    for kind, item in chosen:
        obstacle = subject.note if subject.is_ended else _lack_of_account(config, bare.principal, rights, item)
        if (allowed := not obstacle and may_use(rights, item)) or wanted:
            reasons = [obstacle] if obstacle else list(_reasons(config, rights, item, allowed=allowed))
            sets = [name for name, rule in tool_sets.items() if allowed and rule.picks(item)]
            verdicts.append(Verdict(kind, item.path, allowed, reasons, sets))
    sources = roles.memberships(bare.principal.id, bare.groups, bare.email)
    notes = [f"the configuration has no role {name}" for name in bare.given_roles if name not in config.roles]
    notes += [
        f"{pattern} in roles.{name}.tools matches nothing"
        for name in identity.principal.roles
        for pattern in config.roles[name].tools
        if not any(fnmatch.fnmatchcase(item.path, pattern) for _, item in items)
    ]
    return Explanation(
        bare.principal.id,
        bare.principal.name,
        bare.principal.scopes,
        {name: sources.get(name, "given by name") for name in identity.principal.roles},
        identity.requests_per_minute,
        identity.tools_per_minute,
        [subject.note, *notes] if subject.note else notes,
        verdicts,
    )


def _lack_of_account(config: Config, caller: Principal, rights: Rights, item: ItemFacts) -> str | None:
    """A role, a group or an address may stand for a person, but a credential never does."""
    table = config.plugins.get(plugin := item.path.partition("/")[0])
    is_program = caller.id.startswith(("token:", "client:", "jwt:", "env:", "hash:"))
    if is_program and table and table.auth and may_use(rights, item):
        return f"{plugin} acts as each person's own account, so it serves only people who have signed in"
    return None


def _reasons(config: Config, rights: Rights, item: ItemFacts, *, allowed: bool) -> Iterator[str]:
    needed = " ".join(item.scopes)
    for rule in rights.grants:
        if rule.picks(item):
            yield f"role {rule.name}: {_entry_of(config, rule, item)}" if rule.name else f"its scopes cover {needed}"
        elif not allowed and replace(rule, is_read_only=False).picks(item):
            yield f"role {rule.name} is read_only, and the tool is not marked with readOnlyHint"
    if not allowed:
        yield f"it needs the scopes {needed}, or a role that grants {item.path}"


def _entry_of(config: Config, rule: Rule, item: ItemFacts) -> str:
    patterns = [each for each in config.roles[rule.name].tools if fnmatch.fnmatchcase(item.path, each)]
    return f"tools has {patterns[0]}" if patterns else f"scopes cover {' '.join(item.scopes)}"


async def _find(config: Config, store: Store, who: str) -> _Subject:
    """Every reading of `who` is tried, so that a name with two meanings is never taken for one of them."""
    kind, _, rest = who.partition(":")
    found = list(map(_stored, await _credentials(store, who)))
    found = [each for each in found if not each.is_ended] or found
    if (role := who.removeprefix("role:")) in config.roles:
        found.append(_Subject(Identity(Principal(f"role:{role}", role, ()), given_roles=(role,))))
    found += await _people(config, store, who)
    if len(found) > 1:
        ids = ", ".join(each.identity.principal.id for each in found[:_MOST_NAMED])
        raise CredentialError(f"{shorten(who)} can mean several; give one of these: {ids}")
    if found:
        return found[0]
    anyone, hashes = Principal(who, who, ()), [each.removeprefix("sha256:")[:16] for each in config.auth.token_hashes]
    if (kind == "env" and rest in config.auth.token_env) or (kind == "hash" and rest in hashes):
        return _Subject(Identity(Principal(who, rest, (ALL_SCOPES,))))
    if kind == "group":
        return _Subject(Identity(anyone, groups=(rest,)))
    if kind == "jwt":
        return _Subject(Identity(anyone), "a JWT's own scopes, groups and address can give more")
    if "@" in who:
        note = "nobody has signed in with this address, so their groups are not known"
        return _Subject(Identity(anyone, email=who.removeprefix("email:")), note)
    raise CredentialError(f"no credential, person or role is called {shorten(who)}; a group is written group:NAME")


async def _credentials(store: Store, who: str) -> list[Credential]:
    """Those with this id or name, oldest first. The search ends once it has enough live ones to name."""
    by_id = await store.credential(who.rpartition(":")[2]) if who.isascii() else None
    found = {by_id.id: by_id} if by_id and who in (by_id.id, by_id.principal_id) else {}
    query, before, live = CredentialQuery(text=who, is_whole_name=True), None, 0
    while live < _MOST_NAMED:
        page = await store.find_credentials(query, 500, before)
        named = {each.id: each for each in page.credentials if each.name == who}
        found |= named
        live += sum(each.is_live(time.time()) for each in named.values())
        if (before := page.before) is None:
            break
    return sorted(found.values(), key=lambda each: each.created)


def _stored(credential: Credential) -> _Subject:
    identity = Identity.of_credential(credential)
    if credential.is_live(time.time()):
        return _Subject(identity)
    return _Subject(identity, f"the {credential.kind} is {credential.status(time.time())}", True)


async def _people(config: Config, store: Store, who: str) -> list[_Subject]:
    if config.oauth.sign_in is None:
        return []
    from mcphost.access.oauth.sign_in.people import search_people

    return [
        _Subject(
            Identity(Principal(each.key, each.name, ()), groups=each.groups, email=each.email),
            each.unverified_email and f"the provider has not verified {each.unverified_email}, so it gives no role",
        )
        for each in await search_people(store, who)
    ]
