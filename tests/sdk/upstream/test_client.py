import gzip
import socket
import ssl
import tracemalloc

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from mcphost.sdk.upstream import client as client_module
from mcphost.sdk.upstream.client import UpstreamClient, describe_status, read_body
from mcphost.sdk.upstream.credentials import FixedHeaders
from mcphost.sdk.upstream.errors import ReplyTooLarge, UpstreamError, explain
from tests.support.operating import write_certificate

pytestmark = pytest.mark.anyio
KEY = FixedHeaders({"X-Api-Key": "sesame"})


async def hello(request):
    return web.Response(text="hello", headers={"Set-Cookie": "who=first"})


def redirect(status, target):
    async def handler(request):
        return await hello(request) if request.path == "/new" else web.Response(status=status, headers=location)

    location = {"Location": str(target)}
    return handler


async def fetch(client, method, url, **options):
    async with await client.request(method, url, **options) as reply:
        return reply.status, await read_body(reply, 100)


async def test_requests_share_a_connection_and_no_cookie_and_cannot_replace_a_configured_header(site, client):
    url, seen = await site(hello)
    for _ in range(3):
        assert await fetch(client, "GET", url, credential=KEY, headers={"x-api-key": "mine"}) == (200, b"hello")
    assert len({each.port for each in seen}) == 1
    assert seen[-1].headers.getall("X-Api-Key") == ["sesame"]
    assert "Cookie" not in seen[-1].headers


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
async def test_a_request_whose_connection_is_lost_is_not_sent_again(site, client, method):
    async def drop(request):
        if request.path == "/drop":
            request.transport.abort()
        return await hello(request)

    url, seen = await site(drop)
    await fetch(client, "GET", url)
    with pytest.raises(UpstreamError, match="connection was lost"):
        await fetch(client, method, url / "drop")
    assert [each.path for each in seen] == ["/", "/drop"]


async def test_a_redirect_within_the_origin_keeps_the_credential_and_the_body(site, client):
    url, seen = await site(redirect(307, "/new"))
    assert await fetch(client, "POST", url, credential=KEY, body=b"order") == (200, b"hello")
    assert (seen[1].method, seen[1].body, seen[1].headers["X-Api-Key"]) == ("POST", b"order", "sesame")


@pytest.mark.parametrize(("method", "status"), [("GET", 302), ("GET", 307), ("POST", 303)])
async def test_another_origin_is_only_read_and_gets_no_credential(site, client, method, status):
    other, seen = await site(hello)
    url, _ = await site(redirect(status, other))
    options = {"headers": {"Mcp-Session-Id": "1", "Accept": "text/plain"}, "body": b"x" if method == "POST" else None}
    assert await fetch(client, method, url.with_user("me"), credential=KEY, **options) == (200, b"hello")
    assert (seen[0].method, seen[0].body) == ("GET", b"")
    assert set(seen[0].headers) == {"Host", "Accept", "Accept-Encoding", "User-Agent"}


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_a_body_never_goes_to_another_origin(site, client, status):
    other, seen = await site(hello)
    url, _ = await site(redirect(status, other))
    async with await client.request("POST", url, credential=KEY, body=b"order") as reply:
        assert f"HTTP {status}, a redirect to {other}" in describe_status(reply)
    assert not seen


async def test_redirects_end(site, client):
    url, _ = await site(redirect(307, "/"))
    with pytest.raises(UpstreamError, match="redirects more than 5 times"):
        await fetch(client, "GET", url)


async def test_a_compressed_reply_is_refused_before_it_fills_the_memory(site, client):
    packed = gzip.compress(bytes(64 * 2**20), 6)

    async def bomb(request):
        return web.Response(body=packed, headers={"Content-Encoding": "gzip"})

    url, _ = await site(bomb)
    tracemalloc.start()
    try:
        with pytest.raises(ReplyTooLarge):
            await fetch(client, "GET", url)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


async def test_an_error_names_the_cause_and_not_the_path_or_the_password(client):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UpstreamError) as caught:
            await fetch(client, "POST", URL(f"http://me:sesame@{place}/sesame?key=sesame"))
    assert str(caught.value) == f"http://{place}: could not connect (Connection refused)"


def test_a_name_without_an_address_is_blamed_on_dns():
    url = URL("https://wiki.invalid/mcp")
    error = aiohttp.ClientConnectorDNSError(url, socket.gaierror(-2, "Name or service not known"))
    assert "DNS has no address for wiki.invalid (Name or service not known)" in str(explain(error, url))


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_a_certificate_is_trusted_only_once_a_variable_names_it(site, client, tmp_path, monkeypatch, variable):
    write_certificate(certificate := tmp_path / "certificate", key := tmp_path / "key")
    (context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(certificate, key)
    url, _ = await site(hello, ssl_context=context)
    with pytest.raises(UpstreamError, match="TLS certificate is not trusted"):
        await fetch(client, "GET", url)
    monkeypatch.setenv(variable, str(certificate))
    monkeypatch.setattr(client_module, "_tls_context", client_module._tls_context.__wrapped__)
    assert await fetch(client, "GET", url) == (200, b"hello")


async def test_the_proxy_variables_are_obeyed(site, client, monkeypatch):
    (proxy, proxied), (far, _), (near, direct) = [await site(hello) for _ in range(3)]
    monkeypatch.setenv("HTTP_PROXY", str(proxy))
    monkeypatch.setenv("NO_PROXY", f"127.0.0.1:{near.port}")
    client = UpstreamClient()
    for url in (far, near):
        await fetch(client, "GET", url / "page")
    await client.close()
    assert [each.path for each in (*proxied, *direct)] == [str(far / "page"), "/page"]
