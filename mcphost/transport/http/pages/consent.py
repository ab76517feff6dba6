"""The authorization endpoint: a person allows a client, goes to the provider, and comes back to give it a code."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from mcphost.access.oauth.grants import choose_resource
from mcphost.access.oauth.sign_in.records import Consent, Person
from mcphost.access.oauth.sign_in.redirects import destination_of, is_on_own_computer, reply_url
from mcphost.transport.http.pages.page import PageHandler

if TYPE_CHECKING:
    from mcphost.access.oauth.sign_in.provider import ProviderTokens

ERRAND = "consent"


class ConsentPage(PageHandler):
    """It asks each time, since the provider sees one client behind all of ours and may let the person straight through.

    A bad request gets a page and never a redirect: anybody can register an address to be redirected to.
    """

    async def get(self) -> None:
        asked = [value for name, value in self.pairs() if name == "resource"]
        resource = choose_resource(asked, [self.origin + path for path in self.site.resource_paths()])
        consent = await self.authority.check(self.fields(), resource, self.origin + self.site.prefix)
        self.show(
            "consent.html",
            consent=consent,
            publisher=urlsplit(consent.client_id).netloc,
            destination=destination_of(consent.redirect_uri),
            is_local=is_on_own_computer(consent.redirect_uri),
            provider=self.authority.provider.name,
            action=self.request.path,
            form=await self.authority.form_for(consent, self.browser),
        )

    async def post(self) -> None:
        fields = self.fields()
        consent = await self.authority.consent_in(fields.get("form", ""), self.browser)
        if fields.get("decision") == "allow":
            await self.go_to_provider(ERRAND, consent, is_lasting=True)
        else:
            self.redirect(reply_url(consent, error="access_denied"), status=303)


async def give_code(page: PageHandler, details: Any, person: Person, tokens: "ProviderTokens") -> None:
    consent = msgspec.convert(details, Consent)
    code = await page.authority.tokens.issue_code(consent, person, tokens)
    page.site.host.log.info(
        "signed_in", caller=person.key, name=person.name, client=consent.client_name, address=page.address
    )
    page.redirect(reply_url(consent, code=code), status=303)


def way_back(details: Any) -> str:
    return reply_url(msgspec.convert(details, Consent), error="access_denied")
