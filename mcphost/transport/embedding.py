"""Mounting a host in an existing Tornado application."""

import re
from typing import Any

from tornado import httputil
from tornado.routing import PathMatches, Rule
from tornado.web import Application

from mcphost.host import Host
from mcphost.transport.endpoint import EndpointRequest
from mcphost.transport.routes import routes
from mcphost.transport.site import Site


class _Endpoint(httputil.HTTPServerConnectionDelegate):
    def __init__(self, site: Site) -> None:
        self._site = site

    def start_request(self, server_conn: object, request_conn: Any) -> httputil.HTTPMessageDelegate:
        return EndpointRequest(self._site, request_conn)


def mount(application: Application, host: Host, prefix: str = "") -> None:
    """Serve the paths of `host`, which has been started, under `prefix`, ahead of the application's own routes."""
    if not re.fullmatch(r"(/[A-Za-z0-9._~-]+)*/?", prefix):
        raise ValueError("prefix must be a path such as /agents, or empty")
    if not host.is_ready:
        raise RuntimeError("start the host before mounting it")
    site = Site(host, prefix.rstrip("/"))
    endpoint = [Rule(PathMatches(re.escape(path)), _Endpoint(site)) for path in site.endpoint_paths]
    application.add_handlers(r".*", [*endpoint, *routes(site)])
