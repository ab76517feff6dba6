"""Mounting a host in an existing Tornado application."""

import re
from collections.abc import Callable
from typing import Any

from tornado import httputil
from tornado.routing import Matcher, Router, Rule
from tornado.web import Application, RequestHandler

from mcphost.host import Host
from mcphost.protocol.errors import Fault, Refusal
from mcphost.transport.http.endpoint import EndpointRequest
from mcphost.transport.http.routes import routes
from mcphost.transport.http.site import Site


class _Endpoint(Matcher, Router):
    """The endpoint and its tool sets, which a reload can change."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def match(self, request: httputil.HTTPServerRequest) -> dict[str, Any] | None:
        return {} if request.path in self._site.endpoint_paths or self._site.tool_set_at(request.path) else None

    def find_handler(self, request: Any, **kwargs: Any) -> httputil.HTTPMessageDelegate:
        handler = EndpointRequest(self._site, request.connection)
        handler.tool_set = self._site.tool_set_at(request.path)
        return handler


class _OnceStopped(Matcher):
    """The application outlives the host, which then hears of no revocation and must admit nobody."""

    def __init__(self, host: Host, rules: list[Rule]) -> None:
        self._host = host
        self._rules = rules

    def match(self, request: httputil.HTTPServerRequest) -> dict[str, Any] | None:
        is_refused = not self._host.is_ready and any(rule.matcher.match(request) is not None for rule in self._rules)
        return {} if is_refused else None


class _Unavailable(RequestHandler):
    def check_xsrf_cookie(self) -> None:
        """Nothing is changed here."""

    def prepare(self) -> None:
        status, reply = Refusal(Fault.UNAVAILABLE, "Service unavailable").render()
        self.set_status(status)
        self.finish(reply)


def mount(application: Application, host: Host, prefix: str = "", add_to: Callable[[Site], None] | None = None) -> None:
    """As `mcphost.embedding.mount`, which adds the console to the site with `add_to`."""
    if not re.fullmatch(r"(/[A-Za-z0-9._~-]+)*/?", prefix):
        raise ValueError("prefix must be a path such as /agents, or empty")
    if not host.is_ready:
        raise RuntimeError("start the host before mounting it")
    site = Site(host, prefix.rstrip("/"))
    if add_to:
        add_to(site)
    rules = [Rule(endpoint := _Endpoint(site), endpoint), *routes(site)]
    application.add_handlers(r".*", [Rule(_OnceStopped(host, rules), _Unavailable), *rules])
