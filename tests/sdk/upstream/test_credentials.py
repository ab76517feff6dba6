import asyncio
import base64
from urllib.parse import parse_qsl

import pytest
from aiohttp import web

from mcphost.protocol.upstream import OAuthClient
from mcphost.sdk.upstream.credentials import ClientCredentials
from mcphost.sdk.upstream.errors import UpstreamError

pytestmark = pytest.mark.anyio
SECRET = "se:cret +"


class ProtectedService:
    """It is its own issuer, under the path /tenant."""

    def __init__(self):
        self.forms, self.valid, self.calls = [], None, 0
        self.life, self.wants_secret_in_body, self.accepts_tokens = 3600, False, True
        self.resource_changes, self.issuer_changes = {}, {}

    async def handle(self, request):
        origin = request.url.origin()
        if request.path == "/metadata":
            described = {"resource": f"{origin}/mcp", "authorization_servers": [f"{origin}/tenant"]}
            return web.json_response(described | {"scopes_supported": ["all"]} | self.resource_changes)
        if request.path == "/tenant/.well-known/openid-configuration":
            found = {"issuer": f"{origin}/tenant", "token_endpoint": f"{origin}/token"}
            return web.json_response(found | self.issuer_changes)
        if request.path == "/token":
            return self._issue(dict(parse_qsl(await request.text())), request.headers.get("Authorization"))
        if request.path != "/mcp":
            return web.Response(text="<html>")
        self.calls += 1
        if self.accepts_tokens and request.headers.get("Authorization") == f"Bearer {self.valid}":
            return web.Response()
        challenge = f'Bearer resource_metadata="{origin}/metadata", scope="read"'
        return web.Response(status=401, headers={"WWW-Authenticate": challenge})

    def _issue(self, form, header):
        self.forms.append(form)
        basic = f"Basic {base64.b64encode(b'host:se%3Acret+%2B').decode()}"
        if not (form.get("client_secret") == SECRET if self.wants_secret_in_body else header == basic):
            return web.json_response({"error": "invalid_client", "error_description": str(form)}, status=401)
        self.valid = f"token-{len(self.forms)}"
        return web.json_response({"access_token": self.valid, "expires_in": str(self.life)})


@pytest.fixture
async def service(site, client):
    service = ProtectedService()
    origin, _ = await site(service.handle)
    service.url = url = origin / "mcp"

    def sign_in(has_token_url=False, secret=SECRET, scopes=()):
        oauth = OAuthClient("host", secret, str(origin / "token") if has_token_url else None, list(scopes))
        service.credential = ClientCredentials(oauth, {}, url, str(url), client)

    async def call():
        async with await client.request("POST", url, credential=service.credential) as reply:
            return reply.status

    service.sign_in, service.call = sign_in, call
    sign_in()
    return service


async def test_the_token_url_is_discovered_and_one_token_serves_all(service):
    assert await asyncio.gather(*(service.call() for _ in range(10))) == [200] * 10
    assert service.forms == [{"grant_type": "client_credentials", "scope": "read", "resource": str(service.url)}]
    assert service.credential.hide(b"bad token-1") == b"bad [hidden]"


async def test_a_revoked_token_is_renewed_once_for_all(service):
    service.sign_in(has_token_url=True, scopes=["a", "b"])
    assert (await service.call(), service.calls) == (200, 1)
    service.valid = None
    assert await asyncio.gather(*(service.call() for _ in range(10))) == [200] * 10
    assert [form["scope"] for form in service.forms] == ["a b", "a b"]


async def test_a_second_refusal_is_final(service):
    service.accepts_tokens = False
    assert (await service.call(), service.calls) == (401, 2)


async def test_a_token_is_replaced_before_it_expires(service):
    service.life = 1e-9
    service.sign_in(has_token_url=True)
    assert [await service.call(), await service.call()] == [200, 200]
    assert (len(service.forms), service.calls) == (2, 2)


async def test_an_issuer_that_wants_the_secret_in_the_body_gets_it_there(service):
    service.wants_secret_in_body = True
    service.sign_in(has_token_url=True)
    assert await service.call() == 200


async def test_a_wrong_secret_is_named_as_the_cause_and_not_quoted(service):
    service.sign_in(has_token_url=True, secret="mistaken")
    with pytest.raises(UpstreamError, match=r"no token \(HTTP 401, invalid_client\)") as caught:
        await service.call()
    assert "mistaken" not in str(caught.value)


@pytest.mark.parametrize(("member", "cause"), [("resource", "another resource"), ("issuer", "another issuer")])
async def test_metadata_of_somebody_else_gets_no_secret(service, member, cause):
    getattr(service, f"{member}_changes")[member] = str(service.url.with_path("/other"))
    with pytest.raises(UpstreamError, match=cause):
        await service.call()
    assert not service.forms
