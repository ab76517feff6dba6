"""The authorization endpoint: a person allows a client, goes to the provider, and comes back to give it a code."""

import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote_plus, unquote_plus, urlsplit

import msgspec
from msgspec.structs import replace

from mcphost.access.oauth.grants import choose_resource
from mcphost.access.oauth.sign_in.records import Consent, Person
from mcphost.access.oauth.sign_in.redirects import destination_of, is_on_own_computer, reply_url
from mcphost.access.oauth.sign_in.trips import TRIP_SECONDS, not_this_browsers
from mcphost.access.secrets import digest_of
from mcphost.audit import Actor
from mcphost.transport.http.pages.page import PageHandler

if TYPE_CHECKING:
    from mcphost.access.oauth.sign_in.provider import ProviderTokens

ERRAND = "consent"
_LONGEST_STATE_IN_A_TRIP = 256


class _Carried(msgspec.Struct, frozen=True, array_like=True):
    """A consent as the browser carries it.

    A response's headers must fit the 4 KiB that nginx has for them, and a trip with a long `state` would not. So the
    consent page gives that a cookie of its own, `state_label`, and `consent` holds its digest in its place.
    """

    consent: Consent
    state_label: str | None = None


def _hand_over(page: PageHandler, consent: Consent) -> _Carried:
    if len(encoded := quote_plus(consent.state)) <= _LONGEST_STATE_IN_A_TRIP:
        return _Carried(consent)
    page.jar.keep(label := secrets.token_urlsafe(9), encoded, 2 * TRIP_SECONDS)  # for this page, and then the trip
    return _Carried(replace(consent, state=digest_of(consent.state)), label)


def _consent_in(details: Any, read_cookie: Callable[[str], str]) -> Consent:
    carried = msgspec.convert(details, _Carried)
    if carried.state_label is None:
        return carried.consent
    state = unquote_plus(read_cookie(carried.state_label))
    if digest_of(state) != carried.consent.state:
        raise not_this_browsers()
    return replace(carried.consent, state=state)


class ConsentPage(PageHandler):
    """It asks each time, since the provider sees one client behind all of ours and may let the person straight through.

    A bad request gets a page and never a redirect: anybody can register an address to be redirected to.
    """

    async def get(self) -> None:
        asked = [value for name, value in self.pairs() if name == "resource"]
        resource = choose_resource(asked, [self.origin + path for path in self.site.resource_paths()])
        query = self.fields()
        consent = await self.authority.check(query, resource, self.origin + self.site.prefix, self.address)
        self.show(
            "consent.html",
            consent=consent,
            publisher=urlsplit(query["client_id"]).netloc,
            destination=destination_of(consent.redirect_uri),
            is_local=is_on_own_computer(consent.redirect_uri),
            provider=self.authority.provider.name,
            action=self.request.path,
            form=await self.authority.trips.pack(_hand_over(self, consent), self.browser, ERRAND),
        )

    async def post(self) -> None:
        fields = self.fields()
        carried = await self.authority.trips.unpack(fields.get("form", ""), _Carried, self.browser, ERRAND)
        if fields.get("decision") == "allow":
            await self.go_to_provider(ERRAND, carried, is_lasting=True)
        else:
            self.redirect(way_back(self, carried), status=303)


async def give_code(page: PageHandler, details: Any, person: Person, tokens: "ProviderTokens") -> None:
    consent = _consent_in(details, page.jar.take)
    code = await page.authority.tokens.issue_code(consent, person, tokens)
    page.site.host.log.info(
        "signed_in", caller=person.key, name=person.name, client=consent.client_name, address=page.address
    )
    page.site.host.audit.record("sign_in.client", Actor(person.key, person.name, page.address, consent.client_name))
    page.redirect(reply_url(consent, code=code), status=303)


def way_back(page: PageHandler, details: Any) -> str:
    return reply_url(_consent_in(details, page.jar.kept), error="access_denied")
