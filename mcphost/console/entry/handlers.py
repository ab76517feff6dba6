"""The console's first page, its one-time links, and signing in and out."""

import re

from tornado.web import HTTPError, RequestHandler

from mcphost.access.console_sessions import CONSOLE_PATH, ConsoleSessions, SessionSecrets
from mcphost.access.identity import LOCAL_PRINCIPAL
from mcphost.access.oauth.sign_in.records import Person
from mcphost.audit import Actor
from mcphost.console.frame.cookies import ConsoleCookie
from mcphost.console.frame.page import ConsolePage, OpenPage, Problem
from mcphost.transport.http.handlers import GuardedHandler
from mcphost.transport.http.pages.page import PageHandler
from mcphost.transport.http.site import Site

_WAY_BACK = re.compile(r"(?:/[\w%~:@-][\w%~:@.-]*)+(?:\?[\w%~:@.=&+*/-]*)?", re.ASCII)
_LONGEST_WAY_BACK = 1000  # It travels in a cookie.


def _admit(page: GuardedHandler, made: SessionSecrets, who: Actor, way_back: str = "") -> None:
    """The form key goes in the fragment, which no server sees. The page's script keeps it for this origin alone."""
    page.site.host.audit.record("sign_in.console", who)
    home = page.site.prefix + CONSOLE_PATH
    ConsoleCookie(page, page.origin, home).set(made.cookie)
    page.redirect(f"{home}{way_back}#key={made.form_key}", status=303)


async def admit_person(page: PageHandler, person: Person, way_back: str) -> None:
    host = page.site.host
    if not host.config.console.enabled:
        raise HTTPError(404)
    made = await ConsoleSessions(host.store).begin_for_person(person, host.config)
    _admit(page, made, Actor(person.key, person.name, page.address, "console"), way_back)


class HomePage(ConsolePage):
    def get(self) -> None:
        if first := next((each for each in self.sections if each.audience.includes(self.viewer)), None):
            self.redirect(self.url(first.path), status=303)
        else:
            raise Problem("None of your roles opens a page here.", 403)


class MissingPage(ConsolePage):
    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare()
        raise Problem("The console has no such page.", 404)


class LinkPage(OpenPage):
    """Only its button uses a link up, since chat previews and mail scanners fetch what they see."""

    async def get(self) -> None:
        if link := await self.sessions.find_link(self.get_query_argument("code", "")):
            self.show("entry/link.html", link=link)
        elif self.cookie_owner and self.cookie_owner.is_operator:  # as after Back, from the page that it led to
            self.redirect(self.home, status=303)
        else:
            self._refuse()

    head = get

    async def post(self) -> None:
        if link := await self.sessions.use_link(self.get_query_argument("code", "")):
            who = Actor(LOCAL_PRINCIPAL.id, link.name, self.address, "console")
            _admit(self, await self.sessions.begin_for_link(link), who)
        else:
            self.host.audit.record("sign_in.refused", Actor.stranger(self.address, client="console"), None, "bad_link")
            self._refuse()

    def _refuse(self) -> None:
        self.set_status(403)
        self.show("entry/stale_link.html")


class SignInPage(PageHandler):
    def initialize(self, site: Site, **unused: object) -> None:
        super().initialize(site)

    async def get(self) -> None:
        asked = self.fields().get("next", "")
        is_ours = len(asked) <= _LONGEST_WAY_BACK and _WAY_BACK.fullmatch(asked)
        await self.go_to_provider(CONSOLE_PATH, asked if is_ours else "")


class SignOutPage(ConsolePage):
    async def post(self) -> None:
        await self.sessions.end(self.viewer.session)
        self.host.audit.record("sign_in.ended", self.actor, self.viewer.id)
        self.cookie.clear()
        self.redirect(self.url("signed-out"), status=303)


class SignedOutPage(OpenPage):
    def get(self) -> None:
        if self.cookie_owner:
            self.redirect(self.home, status=303)
        else:
            self.show("entry/signed_out.html", way_back=None, cause="You have signed out.")


ENTRY_ROUTES: dict[str, type[RequestHandler]] = {
    "/?": HomePage,
    "/enter": LinkPage,
    "/sign-in": SignInPage,
    "/sign-out": SignOutPage,
    "/signed-out": SignedOutPage,
}
