"""Adding the console to a site. Its pages are loaded only when the first is asked for."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from tornado import httputil
from tornado.routing import Matcher, Router, Rule
from tornado.web import Application

from mcphost.access.console_sessions import CONSOLE_PATH
from mcphost.access.oauth.sign_in.records import Person
from mcphost.operations.runner import HostRunner
from mcphost.transport.http.pages.callback import Errand
from mcphost.transport.http.pages.page import PageHandler
from mcphost.transport.http.site import Site

if TYPE_CHECKING:
    from mcphost.access.oauth.sign_in.provider import ProviderTokens


class _Console(Matcher, Router):
    def __init__(self, site: Site, runner: HostRunner) -> None:
        self._site, self._runner = site, runner
        self._home = site.prefix + CONSOLE_PATH

    def match(self, request: httputil.HTTPServerRequest) -> dict[str, Any] | None:
        is_inside = request.path == self._home or request.path.startswith(self._home + "/")
        return {} if is_inside and self._site.host.config.console.enabled else None

    def find_handler(self, request: httputil.HTTPServerRequest, **kwargs: Any) -> httputil.HTTPMessageDelegate:
        return self._application.find_handler(request)

    @cached_property
    def _application(self) -> Application:
        from mcphost.console.application import make_application

        return make_application(self._site, self._runner)


async def _admit(page: PageHandler, details: Any, person: Person, tokens: "ProviderTokens") -> None:
    from mcphost.console.entry.handlers import admit_person

    await admit_person(page, person, details)


def add_console(site: Site, runner: HostRunner) -> None:
    """Call it before the site's routes are made."""
    site.added_routes.append(Rule(console := _Console(site, runner), console))
    site.added_errands[CONSOLE_PATH] = Errand(_admit)
