"""The section's routes, the list of people, and the answer to "what can this caller use, and why?"."""

from mcphost.console.access.connections import end_connection
from mcphost.console.access.credentials import CredentialPage, CredentialsPage, NewCredentialPage
from mcphost.console.frame.page import ConsolePage, Problem
from mcphost.console.frame.section import Section
from mcphost.operations.access import ExplainAccess
from mcphost.operations.control import ControlError
from mcphost.operations.people import ListPeople, PersonReport, RevokePeople, ShowPerson

_PER_PAGE = 50


class PeoplePage(ConsolePage):
    async def get(self) -> None:
        text, start = self.get_query_argument("q", ""), self.page_start(_PER_PAGE)
        found = await self.run(ListPeople(text, start, _PER_PAGE))
        paged = self.paged_part(found.people, start, found.total, _PER_PAGE)
        self.show("access/people.html", tab="people", text=text, paged=paged)


class PersonPage(ConsolePage):
    async def _report(self, person_id: str) -> PersonReport:
        if report := await self.run(ShowPerson(person_id)):
            return report
        raise Problem("Nobody with that id has signed in lately.", 404)

    async def get(self, person_id: str) -> None:
        self.show("access/person.html", tab="people", report=await self._report(person_id))

    async def post(self, person_id: str) -> None:
        person = (await self._report(person_id)).person
        if self.get_body_argument("do", "") == "revoke":
            await self.run(RevokePeople(person.key))
            notice = f"Revoked {person.name}. They can sign in again while the provider and a role let them."
        else:
            notice = await end_connection(self, person.key)
        await self.done(self.url("access", "person", person.key), notice)


class ExplainPage(ConsolePage):
    async def get(self) -> None:
        who, item = self.get_query_argument("who", ""), self.get_query_argument("item", "")
        found, mistake = None, None
        try:
            found = await self.run(ExplainAccess(who, item or None)) if who else None
        except ControlError as error:
            mistake = str(error).partition("; see `")[0]
        paged = self.paged(found.items if found else [])
        self.show("access/explain.html", tab="explain", who=who, item=item, found=found, mistake=mistake, paged=paged)


SECTION = Section(
    "access",
    "Access",
    70,
    {
        "": CredentialsPage,
        "/(token|client)s": CredentialsPage,
        "/(token|client)s/new": NewCredentialPage,
        "/(token|client)/([^/]+)": CredentialPage,
        "/people": PeoplePage,
        "/person/([^/]+)": PersonPage,
        "/explain": ExplainPage,
    },
)
