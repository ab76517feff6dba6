"""Dynamic registration, and client ID metadata documents."""

import asyncio
import json
import socket
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from mcphost.access.oauth import fetching
from mcphost.access.oauth.requests import OAuthError
from mcphost.access.oauth.sign_in import documents
from mcphost.access.oauth.sign_in.documents import MAX_DOCUMENT_BYTES, Documents, PublicResolver
from mcphost.logs import Log
from tests.support.sign_in import REDIRECT, Application, error_of, host_with_sign_in, problem_on


@pytest.mark.parametrize(
    "address",
    [
        "http://app.test/cb",
        "http://localhost.thief.test/cb",
        "https://app.test/cb#fragment",
        "https://app.test@thief.test/",
        "https://thief.test\\.app.test/",
        "https:/thief.test",
        "https://\u0430pp.test/",
        "https://app.test/\r\nSet-Cookie: a=b",
        "https://app.test/" + "x" * 512,
        "javascript://x/%0aalert(1)",
        "JavaScript://x/%0aalert(1)",
        "data:/text",
        "x-safari-https://thief.test/",
        "file:///etc/passwd",
        "//thief.test",
        "",
    ],
)
def test_an_unsafe_redirect_cannot_be_registered(server, address):
    answer = server.http.post(server.origin + "/oauth/register", json={"redirect_uris": [address]})
    assert error_of(answer) == (400, "invalid_redirect_uri")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"[]", 400),
        (b"\xff", 400),
        (b'{"redirect_uris": 1}', 400),
        (b'{"a":' + b"[" * 16000, 400),
        (b" " * 20000, 413),
    ],
    ids=range(6),
)
def test_unreadable_metadata_is_refused(server, body, status):
    assert error_of(server.http.post(server.origin + "/oauth/register", content=body)) == (
        status,
        "invalid_client_metadata",
    )


def test_a_client_with_a_secret_must_show_it_and_gets_no_token_of_its_own(server, provider):
    app = Application(server.http, server.origin, token_endpoint_auth_method="client_secret_post")
    code = app.code_for(provider.hire())
    for wrong in "", "mcph_cs_" + "A" * 43:
        assert error_of(app.redeem(code, client_secret=wrong)) == (401, "invalid_client")
    assert error_of(app.post("/oauth/token", grant_type="client_credentials")) == (400, "unauthorized_client")
    assert not app.is_admitted({"access_token": app.identity["client_secret"]})
    assert app.is_admitted(app.redeem(code).json())


def test_a_registration_cannot_be_altered(app, visitor):
    client_id = app.identity["client_id"]
    for place in range(len(client_id)):
        altered = client_id[:place] + ("B" if client_id[place] == "A" else "A") + client_id[place + 1 :]
        assert "client_id" in problem_on(visitor.get(app.url(client_id=altered)))


def test_strangers_are_limited_take_no_room_and_push_nobody_out(tmp_path, provider, visitor):
    def stored():
        with closing(sqlite3.connect(server.state / "state.db")) as db:
            return db.execute("SELECT * FROM records").fetchall()

    def from_afar(method, url, **options):
        return server.http.request(method, url, headers={"X-Forwarded-For": "192.0.2.1"}, **options)

    config = {"limits": {"requests_per_minute": 20}, "server": {"trusted_proxies": ["127.0.0.1"]}}
    with host_with_sign_in(tmp_path, provider, config) as server:
        in_use, unused = (Application(server.http, server.origin) for _ in range(2))
        tokens, before = in_use.tokens_for(provider.hire()), stored()
        flood = [
            from_afar("POST", server.origin + "/oauth/register", json={"redirect_uris": [REDIRECT]}) for _ in range(25)
        ]
        assert [each.status_code for each in flood] == [201] * 20 + [429] * 5
        afar = {"headers": {"X-Forwarded-For": "192.0.2.1"}}
        page = visitor.get(unused.url(), **afar)
        pages = [visitor.decide(page, **afar) for _ in range(100)]
        assert pages[-2].status_code == 303
        assert "Too many" in problem_on(pages[-1], 429)
        assert "no role" in problem_on(visitor.sign_in(unused.url(), provider.hire(groups=[])), 403)
        assert stored() == before
        assert unused.is_admitted(unused.tokens_for(provider.hire()))
        # A hosted client refreshes from an address that strangers share.
        form = in_use.identity | {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        assert in_use.is_admitted(from_afar("POST", server.origin + "/oauth/token", data=form).json())


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_documented_client_is_shown_with_its_publisher(server, site, visitor, encode):
    app = Application(server.http, server.origin, site.publish(encode=encode))
    page = visitor.get(app.url())
    assert "Documented" in page.text and f"<dd>{site.name}</dd>" in page.text
    assert "redirect_uri" in problem_on(visitor.get(app.url(redirect_uri="https://thief.test/")))


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"client_id": "https://app.test/client.json"}, "another client_id"),
        ({"token_endpoint_auth_method": "client_secret_basic"}, "method none"),
        ({"redirect_uris": ["javascript://x"]}, "redirect_uris"),
        ({"encode": lambda text: b"<html>"}, "not JSON"),
        ({"status": 404}, "cannot be fetched"),
        ({"padding": "x" * MAX_DOCUMENT_BYTES}, "cannot be fetched"),
    ],
)
def test_a_bad_document_is_refused(app, site, visitor, document, cause):
    assert cause in problem_on(visitor.get(app.url(client_id=site.publish(**document))))


@pytest.fixture
def fetched(monkeypatch):
    """The URLs that were asked for. Nothing is sent, and one that has "slow" in it is never answered."""

    async def fetch_json(url, *arguments, **options):
        urls.append(url)
        if "slow" in url:
            await asyncio.Event().wait()
        document = {} if "bad" in url else {"client_id": url, "redirect_uris": [REDIRECT]}
        return SimpleNamespace(body=json.dumps(document).encode())

    urls = []
    monkeypatch.setattr(documents, "fetch_json", fetch_json)
    return urls


@pytest.mark.anyio
async def test_one_address_cannot_take_every_fetch(fetched):
    clients = Documents((), None)
    one_subscriber = (f"2001:db8::{n:x}" for n in range(documents.MOST_AT_ONCE))
    flood = [asyncio.create_task(clients.client_at("https://slow.test/a", each)) for each in one_subscriber]
    with pytest.raises(OAuthError, match="too many"):
        await flood[-1]
    assert (await clients.client_at("https://app.test/a", "192.0.2.1")).redirect_uris == (REDIRECT,)
    for each in flood:
        each.cancel()
    await asyncio.gather(*flood, return_exceptions=True)


@pytest.mark.anyio
async def test_good_documents_are_kept_briefly_and_within_a_bound(fetched, monkeypatch):
    async def fetches_for(*names):
        before = len(fetched)
        for name in names:
            await asyncio.gather(clients.client_at(f"https://app.test/{name}", "192.0.2.1"), return_exceptions=True)
        return len(fetched) - before

    clients = Documents((), None)
    assert (await fetches_for("a", "a"), await fetches_for("bad", "bad")) == (1, 2)
    assert await fetches_for(*range(documents.MOST_CACHED), "a") == documents.MOST_CACHED + 1
    monkeypatch.setattr(documents, "CACHE_SECONDS", 0)
    assert await fetches_for("a") == 1


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


def test_nothing_is_sent_to_an_address_that_is_not_public(server, app, site, visitor, listener):
    port = listener.getsockname()[1]
    for name in "127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]":
        url = f"https://{name}:{port}/client.json"
        assert "public https address" in problem_on(visitor.get(app.url(client_id=url)))
        server.wait_for_log("client_document_refused", url=url, cause=lambda cause: "private_client_hosts" in cause)
    redirecting = site.publish(302, {"Location": f"https://127.0.0.1:{port}/client.json"})
    for url in redirecting, f"http://127.0.0.1:{port}/client.json", f"https://{site.name}@127.0.0.1:{port}/a":
        problem_on(visitor.get(app.url(client_id=url)))
    with pytest.raises(BlockingIOError):
        listener.accept()


def answer_lookups(monkeypatch, *answers):
    """Each lookup of a name gets the next list of addresses."""
    remaining = iter(answers)

    def getaddrinfo(host, port, *rest):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (each, port)) for each in next(remaining)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


@pytest.mark.parametrize(
    "address",
    [
        *("10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1", "0.0.0.0", "224.0.0.1", "240.0.0.1"),
        *("::", "::1", "fd00::1", "fe80::1", "fec0::1", "ff0e::1", "::10.0.0.1", "::ffff:10.0.0.1"),
        *("64:ff9b::10.0.0.1", "2002:a00:1::"),
    ],
)
def test_one_address_that_is_not_public_refuses_a_name(monkeypatch, address):
    """Only the decision is made here. Nothing connects."""
    public = ["11.0.0.1", "2600::1", "64:ff9b::11.0.0.1"]
    answer_lookups(monkeypatch, public, [*public, address])
    resolver = PublicResolver(())
    assert [found[0] for _, found in asyncio.run(resolver.resolve("app.test", 443))] == public
    with pytest.raises(PermissionError):
        asyncio.run(resolver.resolve("app.test", 443))


def test_a_fetch_keeps_to_the_checked_address_and_gives_up_in_time(monkeypatch, listener):
    port = listener.getsockname()[1]
    with socket.create_server(("127.0.0.2", port)) as inner:
        inner.setblocking(False)
        answer_lookups(monkeypatch, ["127.0.0.1"], ["127.0.0.2"])
        monkeypatch.setattr(documents, "is_public", "127.0.0.1".__eq__)
        monkeypatch.setattr(fetching, "FETCH_SECONDS", 1)
        with closing(Log(lambda lines: None)) as log, pytest.raises(OAuthError, match="cannot be fetched"):
            asyncio.run(Documents((), log).client_at(f"https://app.test:{port}/client.json", "192.0.2.1"))
        listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            inner.accept()
