"""What the handlers of every path but the MCP endpoint share."""

import traceback
from typing import Any

from tornado.web import HTTPError, RequestHandler

from mcphost.protocol.errors import Refusal
from mcphost.serving.exchange import RequestRecord
from mcphost.store import StoreError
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
        if isinstance(value, Exception) and not isinstance(value, HTTPError | Refusal | StoreError):
            self.site.host.log.incident(exception=repr(value), traceback="".join(traceback.format_exception(value)))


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
        refusal = self.site.host.outcomes.refuse(RequestRecord(address=self.address), error)
        status, reply = refusal.render()
        self.set_status(status)
        for header in self.site.refusal_headers(refusal, self.headers, self.origin).items():
            self.set_header(*header)
        self.finish(self.refusal_body(refusal, reply))

    def refusal_body(self, refusal: Refusal, reply: dict[str, Any]) -> dict[str, Any]:
        return reply
