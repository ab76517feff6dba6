"""The parts of sign-in, wired together, and the check of what a client asks for."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote_plus

from mcphost.access.oauth.requests import OAuthError, OAuthRequest, invalid_client
from mcphost.access.oauth.sign_in.clients import SignInClient, register, registered_client
from mcphost.access.oauth.sign_in.documents import Documents, is_document_url
from mcphost.access.oauth.sign_in.provider import Provider
from mcphost.access.oauth.sign_in.records import Consent
from mcphost.access.oauth.sign_in.redirects import choose_redirect
from mcphost.access.oauth.sign_in.tokens import PersonTokens
from mcphost.access.oauth.sign_in.trips import Trips
from mcphost.access.roles import Roles
from mcphost.access.secrets import digest_of
from mcphost.audit import AuditTrail
from mcphost.config.sign_in import SignInConfig
from mcphost.logs import Log
from mcphost.store import Store

# With the longest redirect address, the reply's headers still fit the 4 KiB that nginx has for them.
MAX_STATE_LENGTH = 2400


class Authority:
    """Built anew on each reload. Its methods may raise OAuthError or StoreError."""

    def __init__(
        self,
        config: SignInConfig,
        token_seconds: int,
        store: Store,
        log: Log,
        roles: Roles,
        on_revocation: Callable[[], None],
        audit: AuditTrail | None = None,
    ) -> None:
        """Raises ConfigError."""
        self.provider = Provider(config, log)
        self.trips = Trips(store, self.provider)
        self.tokens = PersonTokens(
            store,
            self.provider,
            log,
            token_seconds=token_seconds,
            lifetime_seconds=config.lifetime_seconds,
            roles=roles,
            on_revocation=on_revocation,
            audit=audit,
        )
        self._store = store
        self._documents = Documents(config.private_client_hosts, log)

    async def register(self, body: bytes) -> dict[str, Any]:
        return register(await self._store.sealing_key(), body)

    async def authenticate(self, request: OAuthRequest) -> None:
        """A client with a metadata document is public: its id is all that it has to show."""
        if not is_document_url(request.client_id):
            client = registered_client(await self._store.sealing_key(), request.client_id)
            if client is None or client.secret_digest not in ("", digest_of(request.client_secret)):
                raise invalid_client()

    async def check(self, query: Mapping[str, str], resource: str, issuer: str, address: str) -> Consent:
        """An authorization request (RFC 6749 and 7636). The client is looked up last, since that may take a fetch."""
        if query.get("response_type") != "code":
            raise OAuthError("unsupported_response_type", "response_type must be code")
        challenge, state = query.get("code_challenge", ""), query.get("state", "")
        if query.get("code_challenge_method") != "S256" or not re.fullmatch(r"[A-Za-z0-9_-]{43}", challenge):
            raise OAuthError("invalid_request", "PKCE is required: a code_challenge, with code_challenge_method S256")
        if len(quote_plus(state)) > MAX_STATE_LENGTH:
            raise OAuthError("invalid_request", f"state is longer than {MAX_STATE_LENGTH} characters")
        client = await self._client(query.get("client_id", ""), address)
        return Consent(
            client_digest=digest_of(query["client_id"]),
            client_name=client.name,
            redirect_uri=choose_redirect(client.redirect_uris, query.get("redirect_uri", "")),
            state=state,
            code_challenge=challenge,
            resource=resource,
            issuer=issuer,
        )

    async def _client(self, client_id: str, address: str) -> SignInClient:
        if is_document_url(client_id):
            return await self._documents.client_at(client_id, address)
        if client := registered_client(await self._store.sealing_key(), client_id):
            return client
        raise OAuthError("invalid_client", "client_id is neither registered here nor an https URL with a path")
