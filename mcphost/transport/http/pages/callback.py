"""Where a browser comes back from the provider, whichever page sent it there."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from mcphost.access.oauth.sign_in.records import Person
from mcphost.protocol.errors import shorten
from mcphost.transport.http.pages import accounts, consent
from mcphost.transport.http.pages.page import PageHandler

if TYPE_CHECKING:
    from mcphost.access.oauth.sign_in.provider import ProviderTokens


class Errand(NamedTuple):
    """Why a page has sent a browser to the provider. Both functions get the details that the page gave."""

    finish: Callable[[PageHandler, Any, Person, "ProviderTokens"], Awaitable[None]]  # for a person with a role
    way_back: Callable[[Any], str | None] = lambda details: None  # a link for somebody who is turned away


ERRANDS = {consent.ERRAND: Errand(consent.give_code, consent.way_back), accounts.ERRAND: Errand(accounts.begin_visit)}


class CallbackPage(PageHandler):
    async def get(self) -> None:
        answer, trips, log = self.fields(), self.authority.trips, self.site.host.log
        trip = await trips.end(self.browser, answer.get("state", ""))
        errand = ERRANDS[trip.errand]
        if "error" in answer:
            said = answer.get("error_description") or answer["error"]
            log.info("sign_in_refused", cause=shorten(said), address=self.address)
            self.set_status(403)
            self.show("not_signed_in.html", said=said[:500], way_back=errand.way_back(trip.details))
            return
        person, tokens = await trips.who_came(self.browser, self.callback_url, answer)
        if person.identity_under(self.site.host.gate.authenticator.roles):
            await errand.finish(self, trip.details, person, tokens)
            return
        log.info("sign_in_refused", cause="no role", caller=person.key, email=person.email, groups=person.groups)
        self.set_status(403)
        self.show("no_role.html", person=person, way_back=errand.way_back(trip.details))
