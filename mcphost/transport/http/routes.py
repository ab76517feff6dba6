"""The host's other paths: health checks, metrics, OAuth and the pages."""

import re
from typing import Any

from tornado.httputil import HTTPServerRequest
from tornado.routing import PathMatches, Rule, URLSpec

from mcphost.access.policy import METRICS_SCOPE, require_use
from mcphost.config.plugin import PLUGIN_NAME
from mcphost.protocol.errors import unauthorized
from mcphost.protocol.item_facts import ItemFacts
from mcphost.serving.personal_calls import ACCOUNTS_PATH
from mcphost.transport.http.handlers import GuardedHandler, JsonHandler
from mcphost.transport.http.oauth import oauth_handlers
from mcphost.transport.http.pages.accounts import AccountsPage, ClientDocument, ConnectedPage, ConnectPage
from mcphost.transport.http.pages.callback import CallbackPage
from mcphost.transport.http.pages.consent import ConsentPage
from mcphost.transport.http.pages.page import CALLBACK_PATH, PageHandler
from mcphost.transport.http.site import Site


class NotFoundHandler(JsonHandler):
    def prepare(self) -> None:
        self.send_error(404)


class HealthHandler(JsonHandler):
    def get(self) -> None:
        self.finish({"status": "ok"})

    head = get


class ReadinessHandler(JsonHandler):
    def get(self) -> None:
        is_ready = self.site.host.is_ready and self.site.host.gate.authenticator.store_is_up
        self.set_status(200 if is_ready else 503)
        self.finish({"status": "ok" if is_ready else "unavailable"})

    head = get


class MetricsHandler(GuardedHandler):
    async def get(self) -> None:
        host = self.site.host
        identity = await host.gate.admit(self.headers, self.address, None, self.origin + self.site.endpoint)
        if identity is None:
            raise unauthorized()
        require_use(identity.rights, ItemFacts((METRICS_SCOPE,), is_read_only=True))
        self.set_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.finish(host.outcomes.metrics.render())


class _WithSignIn(PathMatches):
    """A path that is served only while `[oauth.sign_in]` is set, which a reload can change."""

    def __init__(self, site: Site, path: str) -> None:
        super().__init__(re.escape(site.prefix + path))
        self._host = site.host

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        return super().match(request) if self._host.config.oauth.sign_in else None


class _WithAccounts(PathMatches):
    """The same, while a plugin has auth = "per-user". `pattern` follows the pages' common path."""

    def __init__(self, site: Site, pattern: str) -> None:
        super().__init__(re.escape(site.prefix + ACCOUNTS_PATH) + pattern)
        self._host = site.host

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        found = super().match(request)
        return found if found is not None and self._host.config.has_accounts else None


def routes(site: Site) -> list[Rule]:
    handlers = {"/healthz": HealthHandler, "/readyz": ReadinessHandler, "/metrics": MetricsHandler}
    paths = {re.escape(site.prefix + path): handler for path, handler in handlers.items()} | oauth_handlers(site)
    pages = {"/oauth/authorize": ConsentPage, CALLBACK_PATH: CallbackPage}
    plugin = f"/(?P<plugin>{PLUGIN_NAME.strip('^$')})"
    accounts: dict[str, type[PageHandler]] = {
        "/?": AccountsPage,
        plugin: ConnectPage,
        f"{plugin}/callback": ConnectedPage,
    }
    accounts[rf"{plugin}/client\.json"] = ClientDocument
    return [
        *site.added_routes,
        *(Rule(_WithAccounts(site, pattern), page, {"site": site}) for pattern, page in accounts.items()),
        *(Rule(_WithSignIn(site, path), page, {"site": site}) for path, page in pages.items()),
        *(URLSpec(pattern, handler, {"site": site}) for pattern, handler in paths.items()),
    ]
