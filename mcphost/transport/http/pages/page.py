"""What every page shares: its look, its guards, the browser's cookie, and the trip to the provider."""

import base64
import hashlib
from collections import Counter
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from tornado.httputil import split_host_and_port
from tornado.template import Loader
from tornado.web import Finish, HTTPError

from mcphost.access.limits import RateLimited, Traffic
from mcphost.access.oauth.requests import OAuthError, ProviderFailure, read_pairs
from mcphost.access.oauth.sign_in.trips import TRIP_SECONDS, Trip
from mcphost.config.fields import is_loopback
from mcphost.protocol.errors import Fault, Refusal
from mcphost.serving.exchange import RequestRecord
from mcphost.store import StoreError
from mcphost.transport.http.handlers import GuardedHandler
from mcphost.transport.http.pages.cookies import BrowserCookies

if TYPE_CHECKING:
    from mcphost.access.oauth.sign_in.authority import Authority

CALLBACK_PATH = "/oauth/callback"
_TEMPLATES = Path(__file__).with_name("templates")
_loader = Loader(str(_TEMPLATES))


@cache
def _style() -> str:
    return (_TEMPLATES / "style.css").read_text()


def _guard_headers() -> dict[str, str]:
    style_hash = base64.b64encode(hashlib.sha256(_style().encode()).digest()).decode()
    return {
        # There is no form-action, since browsers apply it to each redirect that follows, through any provider.
        "Content-Security-Policy": (
            f"default-src 'none'; style-src 'sha256-{style_hash}'; base-uri 'none'; frame-ancestors 'none'"
        ),
        "X-Frame-Options": "DENY",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "same-origin",  # With no-referrer, a browser would post a form with "Origin: null".
        "Cache-Control": "no-store",
    }


class BrowserHandler(GuardedHandler):
    """The guards of all that a browser is shown, the console included."""

    def set_default_headers(self) -> None:
        super().set_default_headers()
        for header in _guard_headers().items():
            self.set_header(*header)

    async def prepare(self) -> None:  # type: ignore[override]
        super().prepare()
        if self.request.method == "POST" and self.headers.get("origin", self.origin) != self.origin:
            raise Refusal(Fault.FORBIDDEN, f"This form was sent from another site. This server is at {self.origin}")
        await self.count_request()
        if self.request.method == "GET" and self._is_under_another_local_name():
            self.redirect(f"{self.origin}{self.request.path}?{self.request.query}".removesuffix("?"))
            raise Finish

    async def count_request(self) -> None:
        await self.site.host.gate.limits.count(None, self.address, Traffic.PAGE)

    def _is_under_another_local_name(self) -> bool:
        """Cookies set at localhost would not reach 127.0.0.1. Any other mismatch may be a proxy's doing."""
        own = urlsplit(self.origin)
        name, port = split_host_and_port(self.headers.get("host", "").lower())
        names = {name.strip("[]"), own.hostname or ""}
        return port is not None and port == own.port and len(names) == 2 and all(map(is_loopback, names))


class PageHandler(BrowserHandler):
    """Whatever is raised in it becomes a page that says what went wrong. Templates escape all that they are given."""

    authority: "Authority"

    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare()
        if (authority := self.site.host.gate.authenticator.sign_in) is None:
            raise HTTPError(404)
        self.authority = authority

    def fields(self) -> dict[str, str]:
        """The form of a POST, or else the query. Raises OAuthError."""
        pairs = self.pairs()
        counts = Counter(name for name, _ in pairs if name != "resource")  # RFC 8707 lets that one be repeated.
        if any(count > 1 for count in counts.values()):
            raise OAuthError("invalid_request", "a parameter is given twice")
        return dict(pairs)

    def pairs(self) -> list[tuple[str, str]]:
        return read_pairs(self.request.body if self.request.method == "POST" else self.request.query.encode())

    @cached_property
    def jar(self) -> BrowserCookies:
        return BrowserCookies(self, is_secure=self.origin.startswith("https:"))

    @property
    def browser(self) -> str:
        return self.jar.secret

    @property
    def callback_url(self) -> str:
        return self.origin + self.site.prefix + CALLBACK_PATH

    async def go_to_provider(self, errand: str, details: Any, *, is_lasting: bool = False) -> None:
        """Once the person is back, the function that `errand` names in callback.py gets them, and `details`."""
        self.redirect(await self.provider_url_for(Trip(errand, details, is_lasting)), status=303)

    async def provider_url_for(self, trip: Trip, *, may_switch: bool = False) -> str:
        trips = self.authority.trips
        url, state, packed = await trips.begin(self.browser, self.callback_url, trip, may_switch=may_switch)
        self.jar.keep(state, packed, TRIP_SECONDS)
        return url

    def show(self, template: str, **values: Any) -> None:
        self.set_header("Content-Type", "text/html; charset=utf-8")
        self.finish(_loader.load(template).generate(style=_style(), **values))

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if isinstance(value, ProviderFailure):
            self.site.host.log.error("provider_unavailable", cause=str(value))
        elif isinstance(value, OAuthError):
            self.site.host.log.info("oauth", path=self.request.path, address=self.address, outcome=value.code)
        else:
            super().log_exception(typ, value, tb)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error, cause = kwargs["exc_info"][1] if "exc_info" in kwargs else None, self._reason
        if isinstance(error, OAuthError):
            status_code, cause = error.status, str(error)
        elif isinstance(error, ProviderFailure):
            status_code, cause = 502, "the sign-in provider gave no usable answer. This server's log has the cause"
        elif isinstance(error, Refusal | StoreError):
            refusal = self.site.host.outcomes.refuse(RequestRecord(address=self.address), error)
            status_code, cause = refusal.render()[0], refusal.message
            if isinstance(error, RateLimited):
                cause = "Too many pages were asked for from your address"
            if refusal.retry_after:
                self.set_header("Retry-After", refusal.retry_after)
        self.set_status(status_code)
        self.show("problem.html", cause=cause)
