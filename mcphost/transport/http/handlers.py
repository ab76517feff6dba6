"""What the handlers of every path but the MCP endpoint share."""

from typing import Any

from tornado.web import HTTPError, RequestHandler

from mcphost.access.gate import token_in
from mcphost.protocol.errors import Refusal
from mcphost.protocol.messages import Message
from mcphost.protocol.revisions import Dialect
from mcphost.serving.exchange import Exchange
from mcphost.store import StoreError
from mcphost.transport.http.responses import refusal_headers
from mcphost.transport.http.site import Site, lower_case


class JsonHandler(RequestHandler):
    """Answers every error in JSON, and logs no URL: one may hold a secret."""

    def initialize(self, site: Site) -> None:
        self.site = site

    def set_default_headers(self) -> None:
        self.clear_header("Server")

    def check_xsrf_cookie(self) -> None:
        """No cookie is a credential here, whatever an embedding application uses."""

    def compute_etag(self) -> None:
        return None

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        self.finish({"error": self._reason.lower().replace(" ", "_")})

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if isinstance(value, Exception) and not isinstance(value, HTTPError):
            self.site.host.dispatcher.outcomes.refusal_for(Exchange(Message(), Dialect.PLAIN, ""), value)


class GuardedHandler(JsonHandler):
    """Behind the Host and Origin checks. A Refusal or StoreError raised in it is answered as at the endpoint."""

    origin = ""

    def prepare(self) -> None:
        self.headers = lower_case(self.request.headers)
        self.address = self.site.client_address(self.headers, self.request.connection)
        self.origin = self.site.own_origin(self.headers, self.request.connection)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs["exc_info"][1] if "exc_info" in kwargs else None
        if not isinstance(error, Refusal | StoreError):
            super().write_error(status_code, **kwargs)
            return
        site, exchange = self.site, Exchange(Message(), Dialect.PLAIN, self.address)
        status, reply = site.host.dispatcher.refuse(exchange, error)
        assert exchange.refusal is not None
        self.set_status(status)
        had_token = token_in(self.headers) is not None
        for header in refusal_headers(
            exchange.refusal, site.host.config, site.metadata_url(self.origin), had_token
        ).items():
            self.set_header(*header)
        self.finish(self.refusal_body(exchange.refusal, reply))

    def refusal_body(self, refusal: Refusal, reply: dict[str, Any] | None) -> dict[str, Any] | None:
        return reply
