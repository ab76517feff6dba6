"""The people who have signed in: what they have, and ending it."""

import asyncio

from msgspec import Struct

from mcphost.access.credentials import CredentialError
from mcphost.access.oauth.accounts.records import StoredAccount, disconnect
from mcphost.access.oauth.sign_in.people import grants_of, revoke_person, search_people
from mcphost.access.oauth.sign_in.records import Person
from mcphost.access.roles import Roles
from mcphost.operations.stored import StoreContext, StoreOperation


class SignedInClient(Struct):
    key: str  # of its grant; it opens nothing
    client_id: str
    name: str
    destination: str
    resource: str
    signed_in: float
    expires: float | None


class ConnectedAccount(Struct):
    plugin: str
    connected: float
    was_refused: bool


class PersonReport(Struct):
    person: Person
    roles: tuple[str, ...]
    clients: list[SignedInClient]
    accounts: list[ConnectedAccount]


class PeoplePage(Struct):
    people: list[PersonReport]  # by name
    total: int  # of those who match


class ListPeople(StoreOperation[PeoplePage], tag="list_people"):
    """`text` is a part of somebody's id, name or address."""

    answer_type = PeoplePage
    text: str = ""
    start: int = 0
    limit: int | None = None

    async def run_on(self, context: StoreContext) -> PeoplePage:
        found = await asyncio.to_thread(self._matching, await context.store.records(Person).list())
        roles = Roles(context.config)
        return PeoplePage(
            [await _report(context, roles, each) for each in found[self.start :][: self.limit]], len(found)
        )

    def _matching(self, everybody: list[Person]) -> list[Person]:
        text = self.text.casefold()
        found = (
            each
            for each in everybody
            if text in f"{each.key}\n{each.name}\n{each.email or each.unverified_email or ''}".casefold()
        )
        return sorted(found, key=lambda each: each.name.casefold())


class ShowPerson(StoreOperation[PersonReport | None], tag="show_person"):
    answer_type = PersonReport | None
    id: str

    async def run_on(self, context: StoreContext) -> PersonReport | None:
        person = await context.store.records(Person).get(self.id)
        return await _report(context, Roles(context.config), person) if person else None


async def _report(context: StoreContext, roles: Roles, person: Person) -> PersonReport:
    grants = await grants_of(context.store, person.key)
    accounts = await context.store.records(StoredAccount).list(person.key)
    return PersonReport(
        person,
        roles.names_for(person.key, person.groups, person.email),
        [
            SignedInClient(
                each.key, each.client_id, each.client_name, each.destination, each.resource, each.created, each.expires
            )
            for each in grants
        ],
        [ConnectedAccount(each.plugin, each.connected, each.was_refused) for each in accounts],
    )


class RevokedPerson(Struct):
    id: str
    name: str
    ended: int  # sign-ins


class RevokePeople(StoreOperation[list[RevokedPerson]], tag="revoke_people"):
    """`who` is an id, or an address, which several people may share."""

    answer_type = list[RevokedPerson]
    who: str

    async def run_on(self, context: StoreContext) -> list[RevokedPerson]:
        revoked = []
        for person in await _named(context, self.who):
            ended = await revoke_person(context.store, person.key)
            context.record("person.revoked", person.key, name=person.name, sign_ins=ended)
            revoked.append(RevokedPerson(person.key, person.name, ended))
        return revoked


class DroppedAccount(Struct):
    id: str
    name: str
    plugin: str


class DisconnectAccounts(StoreOperation[list[DroppedAccount]], tag="disconnect_accounts"):
    answer_type = list[DroppedAccount]
    who: str
    plugin: str | None = None  # None is all

    async def run_on(self, context: StoreContext) -> list[DroppedAccount]:
        dropped = []
        for person in await _named(context, self.who):
            for plugin in await disconnect(context.store, person.key, self.plugin):
                context.record("account.disconnected", person.key, plugin=plugin, name=person.name)
                dropped.append(DroppedAccount(person.key, person.name, plugin))
        return dropped


class EndSignIn(StoreOperation[bool], tag="end_sign_in"):
    """End one client's access as one person. The answer is whether it had any."""

    answer_type = bool
    person_id: str
    key: str

    async def run_on(self, context: StoreContext) -> bool:
        grants = await grants_of(context.store, self.person_id)
        if grant := next((each for each in grants if each.key == self.key), None):
            await context.store.revoke_record(grant)
            context.record("sign_in.ended", self.person_id, client=grant.client_name, cause="ended in the console")
        return grant is not None


async def _named(context: StoreContext, who: str) -> list[Person]:
    if not (found := await search_people(context.store, who)):
        raise CredentialError("nobody with that id or address has signed in; see `mcphost people list`")
    return found
