"""Where a browser comes back from the provider, whichever page sent it there."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from mcphost.access.oauth.sign_in.records import Person
from mcphost.audit import Actor
from mcphost.protocol.errors import shorten
from mcphost.transport.http.pages import accounts, consent
from mcphost.transport.http.pages.page import PageHandler

if TYPE_CHECKING:
    from mcphost.access.oauth.sign_in.provider import ProviderTokens


class Errand(NamedTuple):
    """Why a page has sent a browser to the provider. Both functions get the details that the page gave."""

    finish: Callable[[PageHandler, Any, Person, "ProviderTokens"], Awaitable[None]]  # for a person with a role
    way_back: Callable[[PageHandler, Any], str | None] = lambda page, details: None  # a link for the turned away


ERRANDS = {consent.ERRAND: Errand(consent.give_code, consent.way_back), accounts.ERRAND: Errand(accounts.begin_visit)}


class CallbackPage(PageHandler):
    async def get(self) -> None:
        answer, trips, log = self.fields(), self.authority.trips, self.site.host.log
        state = answer.get("state", "")
        trip = await trips.resume(self.browser, state, self.jar.take(state))
        errand: Errand = (ERRANDS | self.site.added_errands)[trip.errand]
        if "error" in answer:
            said = answer.get("error_description") or answer["error"]
            log.info("sign_in_refused", cause=shorten(said), address=self.address)
            self.site.host.audit.record("sign_in.refused", Actor.stranger(self.address), None, "by_provider")
            self.set_status(403)
            self.show("not_signed_in.html", said=said[:500], way_back=errand.way_back(self, trip.details))
            return
        person, tokens = await trips.who_came(self.browser, self.callback_url, answer)
        if await self.authority.tokens.note(person):
            await trips.end(self.browser, state)
            await errand.finish(self, trip.details, person, tokens)
            return
        log.info(
            "sign_in_refused",
            cause="no role",
            caller=person.key,
            email=person.email,
            unverified_email=person.unverified_email,
            groups=person.groups,
            claims=person.claim_names,
        )
        self.site.host.audit.record("sign_in.refused", Actor.stranger(self.address, person.name), person.key, "no_role")
        way_back, switch = errand.way_back(self, trip.details), await self.provider_url_for(trip, may_switch=True)
        self.set_status(403)
        self.show("no_role.html", person=person, way_back=way_back, switch=switch)
