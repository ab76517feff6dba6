"""OAuth over HTTP: discovery, and the token, revocation and authorization endpoints. All are 404 while it is off."""

import re
from typing import Any

from tornado.web import HTTPError

from mcphost.access.oauth.grants import GRANT_TYPE, Client, find_client, issue_token, revoke_token
from mcphost.access.oauth.requests import OAuthError, OAuthRequest, invalid_client, read_request
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.principal import ALL_SCOPES
from mcphost.transport.http.handlers import GuardedHandler
from mcphost.transport.http.responses import RESOURCE_METADATA_PATH, cors_headers, preflight_headers
from mcphost.transport.http.site import Site

SERVER_METADATA_PATH = "/.well-known/oauth-authorization-server"
_CLIENT_AUTHENTICATION = ("client_secret_basic", "client_secret_post")
_ERROR_CODES = {Fault.FORBIDDEN: "access_denied", Fault.RATE_LIMITED: "too_many_requests"}


class _OAuthHandler(GuardedHandler):
    allowed = "GET, OPTIONS"

    def set_default_headers(self) -> None:
        """Tornado calls this again before it writes an error."""
        super().set_default_headers()
        self._set_headers({"Cache-Control": "no-store", "Pragma": "no-cache"})
        if self.origin and "origin" in self.headers:
            self._set_headers(cors_headers(self.headers["origin"]))

    def prepare(self) -> None:
        super().prepare()
        self.set_default_headers()
        if not self.site.host.config.oauth.enabled:
            raise HTTPError(404)

    def options(self, tool_set: str = "") -> None:
        self.set_status(204)
        self._set_headers(preflight_headers(self.headers.get("access-control-request-headers", "")))
        self.set_header("Access-Control-Allow-Methods", self.allowed)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        if status_code == 405:
            self.set_header("Allow", self.allowed)
        super().write_error(status_code, **kwargs)

    def refusal_body(self, refusal: Refusal, reply: dict[str, Any]) -> dict[str, Any]:
        code = _ERROR_CODES.get(refusal.fault, "temporarily_unavailable")
        return {"error": code, "error_description": refusal.message}

    def refuse(self, error: OAuthError) -> None:
        self.set_status(error.status)
        if error.status == 401:
            self.set_header("WWW-Authenticate", 'Basic realm="mcphost"')
        self.finish({"error": error.code, "error_description": str(error)})

    @property
    def issuer(self) -> str:
        return self.origin + self.site.prefix

    @property
    def resources(self) -> list[str]:
        return [self.origin + path for path in self.site.resource_paths()]

    def offered_scopes(self) -> list[str]:
        kinds = self.site.host.fleet.catalog.items.values()
        return sorted({scope for items in kinds for item in items.values() for scope in item.scopes} - {ALL_SCOPES})

    def _set_headers(self, headers: dict[str, str]) -> None:
        for header in headers.items():
            self.set_header(*header)


class ResourceMetadataHandler(_OAuthHandler):
    """RFC 9728, for the endpoint and for each tool set."""

    def get(self, tool_set: str = "") -> None:
        oauth, scopes = self.site.host.config.oauth, self.offered_scopes()
        if tool_set and tool_set not in self.site.host.config.toolsets:
            raise HTTPError(404)
        # Clients that sign a person in take the first server, and ask it for all the scopes that are listed.
        outside = [entry.issuer for entry in oauth.issuers]
        is_ours_first = oauth.sign_in or not outside
        self.finish(
            {
                "resource": self.origin + (self.site.path_of(tool_set) if tool_set else self.site.endpoint),
                "authorization_servers": [self.issuer, *outside] if is_ours_first else [*outside, self.issuer],
                "scopes_supported": scopes if is_ours_first else oauth.issuers[0].scopes_to_ask_for(scopes),
                "bearer_methods_supported": ["header"],
            }
        )


class ServerMetadataHandler(_OAuthHandler):
    """RFC 8414. The official clients refuse it without an authorization endpoint and response types."""

    def get(self) -> None:
        self.finish(
            {
                "issuer": self.issuer,
                "authorization_endpoint": self.issuer + "/oauth/authorize",
                "token_endpoint": self.issuer + "/oauth/token",
                "revocation_endpoint": self.issuer + "/oauth/revoke",
                "response_types_supported": [],
                "grant_types_supported": [GRANT_TYPE],
                "token_endpoint_auth_methods_supported": _CLIENT_AUTHENTICATION,
                "revocation_endpoint_auth_methods_supported": _CLIENT_AUTHENTICATION,
                "scopes_supported": self.offered_scopes(),
            }
        )


class AuthorizationHandler(_OAuthHandler):
    """Never redirects: no redirect address is registered."""

    allowed = "GET, POST, OPTIONS"

    def get(self) -> None:
        explanation = (
            f"This server signs no person in. It offers only the {GRANT_TYPE} grant: ask its operator for a client id"
            f" and secret, and post them to {self.issuer}/oauth/token"
        )
        self.refuse(OAuthError("unsupported_response_type", explanation))

    post = get


class _ClientHandler(_OAuthHandler):
    """The same guards as at the MCP endpoint, in the same order: the rate limit, then authentication."""

    allowed = "POST, OPTIONS"

    async def post(self) -> None:
        host, client, outcome = self.site.host, None, "ok"
        try:
            request = await self._read_request()
            client = await find_client(host.store, request, host.gate.authenticator.roles)
            await host.gate.limits.count(client.identity if client else None, self.address)
            if client is None:
                raise invalid_client()
            self.finish(await self.serve(client, request))
        except OAuthError as error:
            outcome = error.code
            self.refuse(error)
        caller = client and client.identity.principal.id
        host.log.info("oauth", path=self.request.path, caller=caller, address=self.address, outcome=outcome)

    async def _read_request(self) -> OAuthRequest:
        try:
            return read_request(self.headers, self.request.body)
        except OAuthError:
            await self.site.host.gate.limits.count(None, self.address)
            raise

    async def serve(self, client: Client, request: OAuthRequest) -> dict[str, Any]:
        raise NotImplementedError


class TokenHandler(_ClientHandler):
    async def serve(self, client: Client, request: OAuthRequest) -> dict[str, Any]:
        return await issue_token(self.site.host.store, self.site.host.config, client, request, self.resources)


class RevocationHandler(_ClientHandler):
    async def serve(self, client: Client, request: OAuthRequest) -> dict[str, Any]:
        if await revoke_token(self.site.host.store, client, request):
            self.site.host.gate.authenticator.forget()  # other hosts learn of it from the store
        return {}


def oauth_handlers(site: Site) -> dict[str, type[GuardedHandler]]:
    """By the pattern of their path. The RFCs put a prefix after the well-known name, and some clients put it before."""
    prefix = site.prefix
    resource_paths = [prefix + RESOURCE_METADATA_PATH, *(RESOURCE_METADATA_PATH + path for path in site.endpoint_paths)]
    paths: dict[str, type[GuardedHandler]] = {
        **dict.fromkeys([site.metadata_url(""), *resource_paths], ResourceMetadataHandler),
        SERVER_METADATA_PATH + prefix: ServerMetadataHandler,
        prefix + SERVER_METADATA_PATH: ServerMetadataHandler,
        prefix + "/oauth/authorize": AuthorizationHandler,
        prefix + "/oauth/token": TokenHandler,
        prefix + "/oauth/revoke": RevocationHandler,
    }
    tool_sets = re.escape(RESOURCE_METADATA_PATH + site.endpoint.rstrip("/")) + "/([A-Za-z0-9_.-]+)/?"
    return {re.escape(path): handler for path, handler in paths.items()} | {tool_sets: ResourceMetadataHandler}
