"""The handler that every page of the console extends."""

import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar
from urllib.parse import quote, urlencode

from tornado.web import Finish, HTTPError

from mcphost.access.console_sessions import CONSOLE_PATH, ConsoleSessions, Viewer
from mcphost.access.credentials import CredentialError
from mcphost.access.limits import RateLimited, Traffic
from mcphost.access.sealing import seal, unseal
from mcphost.config import ConfigError
from mcphost.console.frame.assets import asset_path
from mcphost.console.frame.cookies import ConsoleCookie
from mcphost.console.frame.section import Section
from mcphost.console.frame.templates import loader
from mcphost.host import Host
from mcphost.operations.base import Actor, Operation, OperationContext
from mcphost.operations.control import ControlError
from mcphost.operations.runner import HostRunner
from mcphost.protocol.errors import Refusal, shorten
from mcphost.serving.exchange import RequestRecord
from mcphost.store import StoreError
from mcphost.transport.http.pages.page import BrowserHandler
from mcphost.transport.http.site import Site

A = TypeVar("A")

_GUARD_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_KEY_HEADER = "x-console-key"
_ANSWER_SECONDS = 3600  # A reload, a tool or an export may take longer than a stranger is given.
_NOTICE_SECONDS = 60
_TITLES = {
    400: "That cannot be done",
    403: "Not allowed",
    404: "Not found",
    409: "That did not work",
    429: "Too many requests",
}


class Problem(HTTPError):
    """Raise it to show the error page, with `message` as its text. `way_on` is its button's name and URL."""

    def __init__(self, message: str, status: int = 400, way_on: tuple[str, str] | None = None) -> None:
        super().__init__(status)
        self.message, self.way_on = message, way_on


class Paged(NamedTuple, Generic[A]):
    rows: Sequence[A]
    summary: str
    before: str | None  # This and the next are URLs.
    after: str | None


class OpenPage(BrowserHandler):
    """A page that needs no sign-in. Whatever is raised in it becomes a page that says what went wrong."""

    found_viewer: Viewer | None = None
    cookie_owner: Viewer | None = None  # who may not be the sender, so nothing of theirs is shown
    _notice: str | None = None
    _incident: str | None = None

    def initialize(  # type: ignore[override]
        self, site: Site, runner: HostRunner, sections: list[Section], section: Section | None = None
    ) -> None:
        self.site, self.runner, self.sections, self.section = site, runner, sections, section
        self.home = site.prefix + CONSOLE_PATH

    def set_default_headers(self) -> None:
        super().set_default_headers()
        for header in _GUARD_HEADERS.items():
            self.set_header(*header)

    async def count_request(self) -> None:
        """A viewer has a limit of their own, so that strangers at the same address cannot lock them out."""
        host = self.host
        self.cookie_owner = await self.sessions.viewer(self.cookie.read(), host.config, host.gate.authenticator.roles)
        if self.cookie_owner and self._is_sent_by(self.cookie_owner):
            self.found_viewer = self.cookie_owner
        if not self._needs_loader:  # The request that the loader makes is counted instead.
            identity = self.found_viewer.identity if self.found_viewer else None
            await host.gate.limits.count(identity, self.address, Traffic.PAGE)

    @property
    def _is_change(self) -> bool:
        return self.request.method not in ("GET", "HEAD")

    def _is_sent_by(self, viewer: Viewer) -> bool:
        """Over plain HTTP, any port of this machine may have been sent the cookie, so reading needs the key too."""
        if self._is_change:
            return viewer.has_form_key(self.get_body_argument("_xsrf", ""))
        return self.origin.startswith("https:") or viewer.has_form_key(self.headers.get(_KEY_HEADER, ""))

    @property
    def _needs_loader(self) -> bool:
        """A browser that follows a link sends no key. It gets a script that asks for the page again, with the key."""
        has_sent_key = self._is_change or _KEY_HEADER in self.headers
        return self.cookie_owner is not None and self.found_viewer is None and not has_sent_key

    @property
    def host(self) -> Host:
        return self.site.host

    @property
    def sessions(self) -> ConsoleSessions:
        return ConsoleSessions(self.host.store)

    @property
    def cookie(self) -> ConsoleCookie:
        return ConsoleCookie(self, self.origin, self.home)

    def url(self, *segments: str, **query: object) -> str:
        """A path under the console's. Each segment is quoted, and empty parameters are left out."""
        path = "/".join([self.home, *(quote(segment, safe="") for segment in segments)])
        return _with_query(path, query)

    def here(self, **changes: object) -> str:
        """This page's URL, with some parameters changed. None removes one."""
        given = {name: self.get_query_argument(name) for name in self.request.query_arguments}
        return _with_query(self.request.path, given | changes)

    def paged(self, rows: Sequence[A], per_page: int = 50, parameter: str = "page") -> Paged[A]:
        """The part of `rows` that the query asks for. frame/paging.html shows the rest of it, as `paged`."""
        start = min(self.page_start(per_page, parameter), max(len(rows) - 1, 0) // per_page * per_page)
        return self.paged_part(rows[start : start + per_page], start, len(rows), per_page, parameter)

    def page_start(self, per_page: int, parameter: str = "page") -> int:
        """How many rows come before the page that the query asks for."""
        asked = self.get_query_argument(parameter, "")
        return max(int(asked) - 1, 0) * per_page if asked.isdecimal() and len(asked) < 10 else 0

    def paged_part(self, rows: Sequence[A], start: int, total: int, per_page: int, parameter: str = "page") -> Paged[A]:
        """As `paged`, for a list of which only one page was read."""
        number, end = start // per_page + 1, start + len(rows)
        return Paged(
            rows,
            f"{start + 1:,} to {end:,} of {total:,}",
            self.here(**{parameter: number - 1}) if start else None,
            self.here(**{parameter: number + 1}) if end < total else None,
        )

    def html(self, template: str, **values: Any) -> bytes:
        viewer = self.found_viewer
        shared = {
            "page": self,
            "viewer": viewer,
            "session_mark": self.cookie_owner.session.form_key_digest[-16:] if self.cookie_owner else "",
            "navigation": [each for each in self.sections if viewer and each.audience.includes(viewer)],
            "notice": self._notice,
            "url": self.url,
            "here": self.here,
            "static": lambda name: self.home + asset_path(name),
        }
        return loader.load(template).generate(**shared | values)

    def show(self, template: str, **values: Any) -> None:
        """`template` is named from the console's folder, as in plugins/list.html."""
        self.set_header("Content-Type", "text/html; charset=utf-8")
        self.finish(self.html(template, **values))

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        expected = HTTPError | Refusal | StoreError | ConfigError | ControlError | CredentialError
        if isinstance(value, Exception) and not isinstance(value, expected):
            trace = "".join(traceback.format_exception(value))
            self._incident = self.host.log.incident(exception=repr(value), traceback=trace)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error, message = kwargs["exc_info"][1] if "exc_info" in kwargs else None, f"{self._reason}."
        if isinstance(error, Problem):
            message = error.message
        elif isinstance(error, ConfigError | ControlError | CredentialError):
            status_code, message = 400, str(error)
        elif isinstance(error, Refusal | StoreError):
            refusal = self.host.outcomes.refuse(RequestRecord(address=self.address), error)
            status_code, message = refusal.render()[0], refusal.message
            if isinstance(error, StoreError):
                message = "The store cannot be used just now. This server's log has the cause."
            elif isinstance(error, RateLimited):
                message = "You have asked for too many pages. Wait a minute, then try again."
            if refusal.retry_after:
                self.set_header("Retry-After", refusal.retry_after)
        elif self._incident:
            message = f"The cause was recorded as incident {self._incident}."
        self.set_status(max(status_code, 400))
        title = _TITLES.get(status_code, "Something went wrong")
        self.show("frame/problem.html", title=title, message=message, way_on=getattr(error, "way_on", None))


class ConsolePage(OpenPage):
    """Its methods run only for a viewer in its section's audience."""

    viewer: Viewer

    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare()
        if self._needs_loader:
            self.show("frame/loader.html")
            raise Finish
        if self.found_viewer is None:
            self._ask_to_sign_in()
        self.viewer = self.found_viewer
        if self.section and not self.section.audience.includes(self.viewer):
            raise Problem(f"This page is for {self.section.audience.value}, and none of your roles makes you one.", 403)
        self.site.extend_deadline(self.request.connection, _ANSWER_SECONDS)
        if not self._is_change and (sealed := self._notice_cookie.read()):
            self._notice_cookie.clear()
            with suppress(Refusal):
                self._notice, _ = unseal(await self.host.store.sealing_key(), sealed, self.viewer.session.key)

    def _ask_to_sign_in(self) -> NoReturn:
        cause = None
        if self._is_change and self.cookie_owner:
            cause = "Nothing was changed: this browser lacks your sign-in's key, or blocks JavaScript."
        elif self._is_change:
            cause = "Your sign-in has ended, so nothing was changed."
        self.set_status(403)
        way_back = None if self._is_change else (self.request.uri or "").removeprefix(self.home)
        self.show("entry/signed_out.html", way_back=way_back, cause=cause)
        raise Finish

    @property
    def actor(self) -> Actor:
        return Actor(self.viewer.id, self.viewer.name, self.address, "console")

    @property
    def context(self) -> OperationContext:
        return OperationContext(self.runner, self.actor)

    async def run(self, operation: Operation[A]) -> A:
        return await operation.run(self.context)

    async def done(self, url: str, notice: str) -> None:
        """End a POST: the browser goes to `url`, and that page shows `notice` once."""
        key = await self.host.store.sealing_key()
        self._notice_cookie.set(seal(key, shorten(notice, 300), self.viewer.session.key, _NOTICE_SECONDS))
        self.redirect(url, status=303)

    @property
    def _notice_cookie(self) -> ConsoleCookie:
        return ConsoleCookie(self, self.origin, self.home, "notice")


def _with_query(path: str, query: dict[str, object]) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path
