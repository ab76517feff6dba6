"""Finding the people who have signed in, and ending their access."""

from mcphost.access.oauth.accounts.records import Visit, disconnect
from mcphost.access.oauth.sign_in.records import Code, Grant, Person
from mcphost.store import Store


async def find_people(store: Store, who: str) -> list[Person]:
    """`who` is a principal's id or a verified address, which several accounts at the provider may share."""
    return [each for each in await store.records(Person).list() if is_named(each, who)]


def is_named(person: Person, who: str) -> bool:
    return who.strip().lower().removeprefix("email:") in (person.key, (person.email or "").lower())


async def grants_of(store: Store, person_id: str) -> list[Grant]:
    """Those in force, oldest first."""
    found = [each for each in await store.records(Grant).list(person_id) if not await store.is_revoked(each)]
    return sorted(found, key=lambda each: each.created)


async def revoke_person(store: Store, person_id: str) -> int:
    """Returns how many sign-ins it ended. Codes go first, so that none becomes a grant after the grants are listed."""
    for code in await store.records(Code).list(person_id):
        await store.revoke_record(code)
    grants = await grants_of(store, person_id)
    for grant in grants:
        await store.revoke_record(grant)
    visits = store.records(Visit)  # These go before the accounts, so that no open page connects another.
    await visits.write({each.key: None for each in await visits.list(person_id)})
    await disconnect(store, person_id)
    return len(grants)
