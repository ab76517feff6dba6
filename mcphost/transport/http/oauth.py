"""OAuth over HTTP: discovery, registration, and the token and revocation endpoints. All are 404 while it is off."""

import re
from typing import TYPE_CHECKING, Any

from tornado.web import HTTPError

from mcphost.access.identity import Identity
from mcphost.access.limits import Traffic
from mcphost.access.oauth.grants import GRANT_TYPE, Client, find_client, issue_token, revoke_token
from mcphost.access.oauth.requests import (
    AUTHENTICATION_METHODS,
    PEOPLES_GRANT_TYPES,
    REGISTERED_ID_PREFIX,
    SECRET_METHODS,
    OAuthError,
    OAuthRequest,
    invalid_client,
    read_request,
)
from mcphost.access.roles import tool_set_rules
from mcphost.audit import Actor
from mcphost.config.model import IssuerConfig
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.principal import ALL_SCOPES, covers
from mcphost.transport.http.handlers import GuardedHandler
from mcphost.transport.http.responses import RESOURCE_METADATA_PATH, cors_headers, preflight_headers
from mcphost.transport.http.site import Site

if TYPE_CHECKING:
    from mcphost.access.oauth.sign_in.authority import Authority

SERVER_METADATA_PATH = "/.well-known/oauth-authorization-server"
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

    @property
    def sign_in(self) -> "Authority | None":
        return self.site.host.gate.authenticator.sign_in

    def offered_scopes(self, tool_set: str = "") -> list[str]:
        host = self.site.host
        rule = tool_set_rules(host.config)[tool_set] if tool_set else None
        items = (item for kind in host.fleet.catalog.items.values() for item in kind.values())
        offered = (item for item in items if rule is None or rule.picks(item.facts))
        return sorted({scope for item in offered for scope in item.scopes} - {ALL_SCOPES})

    def _set_headers(self, headers: dict[str, str]) -> None:
        for header in headers.items():
            self.set_header(*header)


class ResourceMetadataHandler(_OAuthHandler):
    """RFC 9728, for the endpoint and for each tool set."""

    def get(self, tool_set: str = "") -> None:
        oauth = self.site.host.config.oauth
        if tool_set and tool_set not in self.site.host.config.toolsets:
            raise HTTPError(404)
        # Clients that sign a person in take the first server, and ask it for all the scopes that are listed.
        outside = [entry.issuer for entry in oauth.issuers]
        is_ours_first = oauth.sign_in or not outside
        scopes = self.offered_scopes(tool_set) if is_ours_first else self._scopes_at(oauth.issuers[0], tool_set)
        self.finish(
            {
                "resource": self.origin + (self.site.path_of(tool_set) if tool_set else self.site.endpoint),
                "authorization_servers": [self.issuer, *outside] if is_ours_first else [*outside, self.issuer],
                **({} if scopes is None else {"scopes_supported": scopes}),
                "bearer_methods_supported": ["header"],
            }
        )

    def _scopes_at(self, issuer: IssuerConfig, tool_set: str) -> list[str] | None:
        """Only those that the operator has listed, since an issuer may reject a scope that it does not know."""
        if issuer.scopes_supported is None:
            return None
        inside, everywhere = self.offered_scopes(tool_set), self.offered_scopes()

        def opens(listed: str, needed: list[str]) -> bool:
            return any(covers((listed,), issuer.scope_prefix + scope) for scope in needed)

        # One that opens nothing here, such as openid, is for the issuer's own sake.
        return [each for each in issuer.scopes_supported if opens(each, inside) or not opens(each, everywhere)]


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
                "token_endpoint_auth_methods_supported": SECRET_METHODS,
                "revocation_endpoint_auth_methods_supported": SECRET_METHODS,
                "scopes_supported": self.offered_scopes(),
                **(self._for_people() if self.sign_in else {}),
            }
        )

    def _for_people(self) -> dict[str, Any]:
        return {
            "registration_endpoint": self.issuer + "/oauth/register",
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": [*PEOPLES_GRANT_TYPES, GRANT_TYPE],
            "token_endpoint_auth_methods_supported": AUTHENTICATION_METHODS,
            "revocation_endpoint_auth_methods_supported": AUTHENTICATION_METHODS,
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
            "client_id_metadata_document_supported": True,
        }


class RegistrationHandler(_OAuthHandler):
    """RFC 7591."""

    allowed = "POST, OPTIONS"

    async def post(self) -> None:
        if not (sign_in := self.sign_in):
            raise HTTPError(404)
        await self.site.host.gate.limits.count(None, self.address)
        try:
            registration = await sign_in.register(self.request.body)
        except OAuthError as error:
            self.refuse(error)
        else:
            self.set_status(201)
            self.finish(registration)


class AuthorizationHandler(_OAuthHandler):
    """The authorization endpoint without `[oauth.sign_in]`. It never redirects: no address is registered."""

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
    action: str  # in the audit trail
    _caller: Identity | None = None

    async def post(self) -> None:
        host, outcome = self.site.host, "ok"
        try:
            request = await self._read_request()
            if self.sign_in and request.client_id.startswith((REGISTERED_ID_PREFIX, "https://")):
                self.finish(await self._answer_for_person(self.sign_in, request))
            else:
                self.finish(await self._answer_client(request))
        except OAuthError as error:
            outcome = error.code
            self.refuse(error)
        caller = self._caller.principal.id if self._caller else None
        host.log.info("oauth", path=self.request.path, caller=caller, address=self.address, outcome=outcome)
        if outcome == "ok" and self._caller:
            host.audit.record(self.action, Actor.of(self._caller.principal, self.address, self._caller.client))
        elif outcome != "ok":  # Whoever has a spent code or token is a stranger, but the record says whose it was.
            host.audit.record("sign_in.refused", Actor.stranger(self.address), caller, outcome)

    async def _answer_client(self, request: OAuthRequest) -> dict[str, Any]:
        host = self.site.host
        client = await find_client(host.store, request, host.gate.authenticator.roles)
        self._caller = client.identity if client else None
        await host.gate.limits.count(self._caller, self.address)
        if client is None:
            raise invalid_client()
        return await self.serve(client, request)

    async def _answer_for_person(self, sign_in: "Authority", request: OAuthRequest) -> dict[str, Any]:
        self._caller = await sign_in.tokens.holder_of(request)
        # A client that cannot refresh drops its tokens, so a person's calls must not use up the room for that.
        await self.site.host.gate.limits.count(self._caller, self.address, Traffic.HOUSEKEEPING)
        await sign_in.authenticate(request)
        return await self.serve_person(sign_in, request)

    async def _read_request(self) -> OAuthRequest:
        try:
            return read_request(self.headers, self.request.body)
        except OAuthError:
            await self.site.host.gate.limits.count(None, self.address)
            raise

    async def serve(self, client: Client, request: OAuthRequest) -> dict[str, Any]:
        raise NotImplementedError

    async def serve_person(self, sign_in: "Authority", request: OAuthRequest) -> dict[str, Any]:
        raise NotImplementedError


class TokenHandler(_ClientHandler):
    action = "access_token.issued"
    _has_left = False

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self._has_left = True

    async def serve(self, client: Client, request: OAuthRequest) -> dict[str, Any]:
        return await issue_token(self.site.host.store, self.site.host.config, client, request, self.resources)

    async def serve_person(self, sign_in: "Authority", request: OAuthRequest) -> dict[str, Any]:
        if request.grant_type not in PEOPLES_GRANT_TYPES:
            code = "unauthorized_client" if request.grant_type == GRANT_TYPE else "unsupported_grant_type"
            raise OAuthError(code, f"this client's grant_type must be {' or '.join(PEOPLES_GRANT_TYPES)}")
        if request.grant_type == "refresh_token":
            return await sign_in.tokens.refresh(request, lambda: self._has_left)
        return await sign_in.tokens.redeem(request)


class RevocationHandler(_ClientHandler):
    action = "access_token.revoked"

    async def serve(self, client: Client, request: OAuthRequest) -> dict[str, Any]:
        if await revoke_token(self.site.host.store, client, request):
            self.site.host.gate.authenticator.forget()  # other hosts learn of it from the store
        return {}

    async def serve_person(self, sign_in: "Authority", request: OAuthRequest) -> dict[str, Any]:
        await sign_in.tokens.revoke(request)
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
        prefix + "/oauth/register": RegistrationHandler,
        prefix + "/oauth/token": TokenHandler,
        prefix + "/oauth/revoke": RevocationHandler,
    }
    tool_sets = re.escape(RESOURCE_METADATA_PATH + site.endpoint.rstrip("/")) + "/([A-Za-z0-9_.-]+)/?"
    return {re.escape(path): handler for path, handler in paths.items()} | {tool_sets: ResourceMetadataHandler}
