"""The people who have signed in: keeping their records, finding them, and ending their access."""

from msgspec.structs import replace

from mcphost.access.oauth.accounts.records import Visit, disconnect
from mcphost.access.oauth.sign_in.records import Code, ConsoleSession, Grant, Person
from mcphost.store import Store
from mcphost.store.records import deadline


async def update_person(store: Store, person: Person, *, may_add: bool) -> bool:
    """Returns whether what gives them roles has changed. Every host then drops what it has cached."""
    people = store.records(Person)
    while (before := await people.get(person.key)) or may_add:
        # An older grant may have been given a longer lifetime than a new one gets.
        expires = max(deadline(person.expires), deadline(before.expires)) if before else person.expires
        if await people.swap(person.key, before, replace(person, expires=expires)):
            has_changed = before is not None and (before.groups, before.email) != (person.groups, person.email)
            if has_changed:
                await store.change_revocation_mark()
            return has_changed
    return False


async def keep_person_until(store: Store, person_id: str, expires: float) -> None:
    people = store.records(Person)
    while (person := await people.get(person_id)) and deadline(person.expires) < expires:
        if await people.swap(person_id, person, replace(person, expires=expires)):
            return


async def find_people(store: Store, who: str) -> list[Person]:
    """`who` is a principal's id or a verified address, which several accounts at the provider may share."""
    return [each for each in await store.records(Person).list() if is_named(each, who)]


async def search_people(store: Store, who: str) -> list[Person]:
    """Also by an address that is not verified. Anybody may claim one, so this is for operators and gives no access."""
    people, name = store.records(Person), _as_compared(who)
    if name.isascii() and (person := await people.get(name)):  # An id needs no look at everybody.
        return [person]
    return [
        each for each in await people.list() if name and name == (each.email or each.unverified_email or "").lower()
    ]


def is_named(person: Person, who: str) -> bool:
    name = _as_compared(who)
    return name == person.key or (bool(name) and name == (person.email or "").lower())


def _as_compared(who: str) -> str:
    return who.strip().lower().removeprefix("email:")


async def grants_of(store: Store, person_id: str) -> list[Grant]:
    """Those in force, oldest first."""
    found = [each for each in await store.records(Grant).list(person_id) if not await store.is_revoked(each)]
    return sorted(found, key=lambda each: each.created)


async def is_signed_in(store: Store, person_id: str) -> bool:
    """From any client, or to the console."""
    for kind in (Grant, ConsoleSession):
        for record in await store.records(kind).list(person_id):
            if not await store.is_revoked(record):
                return True
    return False


async def revoke_person(store: Store, person_id: str) -> int:
    """Returns how many sign-ins it ended. Codes go first, so that none becomes a grant after the grants are listed."""
    for code in await store.records(Code).list(person_id):
        await store.revoke_record(code)
    grants = await grants_of(store, person_id)
    for grant in grants:
        await store.revoke_record(grant)
    for session in await store.records(ConsoleSession).list(person_id):
        await store.revoke_record(session)
    visits = store.records(Visit)  # These go before the accounts, so that no open page connects another.
    await visits.write({each.key: None for each in await visits.list(person_id)})
    await disconnect(store, person_id)
    return len(grants)
