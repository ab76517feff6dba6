"""JWTs from outside identity providers."""

import asyncio
import base64
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from mcphost.access.authenticator import Authenticator
from mcphost.access.oauth import fetching, key_set
from mcphost.config import config_from_mapping
from mcphost.logs import Log
from mcphost.store import open_store
from tests.support.credentials import WHOAMI, eventually, new_key, status_with, until_closed
from tests.support.issuer import AUDIENCE, Issuer
from tests.support.server import TOKEN, WAIT_SECONDS, Server

PLUGINS = {"demo": WHOAMI, "email": "@plugin.tool\ndef send(): ..."}


def trusting(*entries):
    return {"oauth": {"enabled": True, "issuers": list(entries)}}


@pytest.fixture(scope="module")
def issuers():
    with Issuer() as first, Issuer() as second:
        strong = rsa.generate_private_key(65537, 2048)
        for algorithm in ("RS256", "PS256", "RS512"):
            first.add_key(algorithm, algorithm, strong)
        first.add_key("EdDSA", "EdDSA", ed25519.Ed25519PrivateKey.generate())
        first.add_key("ES384", "ES384", ec.generate_private_key(ec.SECP384R1()))
        first.add_key("short", "RS256", rsa.generate_private_key(65537, 1024))
        first.add_key("for another algorithm", "PS256", strong, alg="RS256")
        first.add_key("for encryption", use="enc")
        first.add_key("unpublished", publish=False)
        first.published["unusable"] = {"kid": "unusable", "kty": "EC"}
        yield first, second


@pytest.fixture(scope="module")
def server(issuers, tmp_path_factory):
    config = trusting(issuers[0].entry(algorithms=["ES256", "RS256", "PS256", "EdDSA"]), issuers[1].entry())
    with Server(tmp_path_factory.mktemp("server"), PLUGINS, config) as server:
        yield server


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.mark.parametrize(
    "changes",
    [
        *({"key": key} for key in ("first", "RS256", "PS256", "EdDSA")),
        {"key": "RS256", "header": {}},
        {"aud": ["another", AUDIENCE]},
    ],
    ids=str,
)
def test_a_good_jwt_is_its_subject(server, issuers, changes):
    assert server.client(token=issuers[0].token(**changes)).text("whoami") == f"jwt:{issuers[0].url}#alice"


def test_an_issuers_clock_may_be_a_little_ahead(server, issuers):
    assert status_with(server, issuers[0].token(iat=int(time.time()) + 10, nbf=int(time.time()) + 10)) == 200


@pytest.mark.filterwarnings("ignore::jwt.InsecureKeyLengthWarning")
@pytest.mark.parametrize(
    "changes",
    [
        *({name: None} for name in ("iss", "aud", "sub", "exp")),
        *({"iss": value} for value in ("https://unknown.example.test", ["a list"])),
        *({"sub": value} for value in ("", 7, "a\nb", "\ud800", "x" * 256)),
        *({"exp": value} for value in (1, "9999999999", 10**400, float("inf"), float("nan"))),
        *({"key": key} for key in ("RS512", "ES384", "short", "for another algorithm", "for encryption")),
        *({"key": "unpublished", "header": {"kid": name}} for name in ("unpublished", "first", "RS256", "unusable")),
        {"key": "unpublished", "header": {}},
        {"header": {"kid": "first", "crit": ["unknown"], "unknown": 1}},
        {"aud": "https://elsewhere.example.test/_mcp"},
        {"nbf": 2**33},
        {"scope": {"demo": True}},
    ],
    ids=lambda changes: ascii(changes)[:60],
)
def test_a_bad_jwt_is_refused(server, issuers, changes):
    assert status_with(server, issuers[0].token(**changes)) == 401


def test_a_jwt_that_has_just_expired_is_refused(server, issuers):
    assert status_with(server, issuers[0].token(exp=time.time() - 1)) == 401


@pytest.mark.parametrize("algorithm", ["none", "HS256", None, ["ES256"]])
def test_a_jwt_cannot_choose_to_go_without_the_issuers_signature(server, issuers, algorithm):
    parts = [{"alg": algorithm, "kid": "first"}, issuers[0].claims()]
    signed = b".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    mac = jwt.get_algorithm_by_name("HS256").sign(signed, issuers[0].published["first"]["x"].encode())
    for signature in (b"", base64.urlsafe_b64encode(mac).rstrip(b"=")):
        assert status_with(server, (signed + b"." + signature).decode()) == 401


def test_the_log_says_why_a_jwt_was_refused(server, issuers):
    since = len(server.log)
    status_with(server, token := issuers[1].token(aud="another"))
    assert "Audience" in server.wait_for_log("jwt_refused", since=since, issuer=issuers[1].url)["cause"]
    assert token not in str(server.log)


def test_one_issuer_cannot_sign_for_another(server, issuers):
    assert status_with(server, issuers[1].token(iss=issuers[0].url)) == 401


def test_everyone_called_alice_is_a_different_principal(server, issuers):
    client = new_key(server, "client")
    tokens = [new_key(server, "token").secret, client.access_token(), *(each.token() for each in issuers)]
    tokens.append(issuers[0].token(sub=client.principal))
    assert len({server.client(token=token).text("whoami") for token in tokens}) == 5


@pytest.mark.parametrize(
    ("claims", "tools"),
    [
        ({"scope": "openid email profile demo"}, ["whoami", "address"]),
        ({"scope": None, "scp": ["demo"]}, ["whoami", "address"]),
        ({"scope": None, "scp": "other demo"}, ["whoami", "address"]),
        ({"scope": "*"}, []),
        ({"scope": None}, []),
    ],
)
def test_a_jwt_gets_only_the_scopes_that_it_names_for_this_host(server, issuers, claims, tools):
    assert server.client(token=issuers[0].token(**claims)).tool_names() == tools


def test_outside_issuers_are_advertised_first(server, issuers):
    metadata = server.http.get(server.origin + "/.well-known/oauth-protected-resource").json()
    assert metadata["authorization_servers"] == [issuers[0].url, issuers[1].url, server.origin]
    assert "scopes_supported" not in metadata  # or a new plugin would change what the issuer is asked for


def test_a_jwt_in_use_expires_and_its_stream_ends(server, issuers):
    expires = time.time() + 3
    client = server.client("stateless", issuers[0].token(exp=expires))
    with client.listen(toolsListChanged=True) as stream:
        assert [event["method"] for event in until_closed(stream)] == ["notifications/subscriptions/acknowledged"]
    assert time.time() >= expires
    assert client.post("tools/list").status_code == 401


def test_each_subject_has_its_own_allowance_at_an_address_that_strangers_have_used_up(serve, issuers):
    server = serve(config=trusting(issuers[0].entry()) | {"limits": {"requests_per_minute": 2}})
    assert [status_with(server, issuers[0].token("unpublished")) for _ in range(3)] == [401, 401, 429]
    for number in range(20):
        assert [status_with(server, issuers[0].token(sub=f"person{number}")) for _ in range(3)] == [200, 200, 429]


def test_a_new_key_is_fetched_once_for_all_and_holds_up_nobody_else(serve, issuer):
    server = serve(config=trusting(issuer.entry()))
    server.wait_for_log("issuer_keys")
    issuer.add_key("second")
    issuer.may_answer.clear()
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(status_with, server, issuer.token("second", sub=name)) for name in "abc"]
        eventually(lambda: issuer.fetches == 2)
        assert (status_with(server, TOKEN), status_with(server, issuer.token())) == (200, 200)
        assert not any(each.done() for each in waiting)
        issuer.may_answer.set()
        assert [each.result() for each in waiting] == [200] * 3
    assert issuer.fetches == 2


def test_a_flood_of_made_up_keys_causes_one_fetch(serve, issuer):
    server = serve(config=trusting(issuer.entry()) | {"limits": {"requests_per_minute": 1}})
    server.wait_for_log("issuer_keys")
    assert [status_with(server, issuer.token(header={"kid": f"made up {n}"})) for n in range(5)] == [401] + [429] * 4
    assert issuer.fetches == 2  # the first was at start


def test_known_keys_outlast_an_issuer_that_is_down_and_nothing_else_gets_in(serve, issuer):
    server = serve(config=trusting(issuer.entry()))
    server.wait_for_log("issuer_keys")
    issuer.add_key("second")
    keys = json.dumps({"keys": [*issuer.published.values()]}).encode()
    redirect = 302, {"Location": issuer.url + "/moved"}, b""
    for issuer.reply in [(500, {}, keys), (200, {}, b"<html>"), redirect, (200, {}, keys + b" " * key_set.MAX_BYTES)]:
        since = len(server.log)
        server.reload()
        server.wait_for_log("issuer_unavailable", since=since, keys=1)
        assert (status_with(server, issuer.token()), status_with(server, issuer.token("second"))) == (200, 401)


def test_a_host_starts_without_its_issuer_and_drops_one_at_a_reload(serve, issuer):
    issuer.reply = 503, {}, b""
    server, token = serve(config=trusting(issuer.entry())), issuer.token()
    assert (status_with(server, token), status_with(server, TOKEN)) == (401, 200)
    issuer.reply = None
    server.reload()
    eventually(lambda: status_with(server, token) == 200)
    server.configure()
    server.reload()
    assert status_with(server, token) == 401


def with_authenticator(folder, issuer, check):
    """In this process, where the intervals can be shortened."""

    async def run():
        config = config_from_mapping({"server": {"state_dir": "state"}, **trusting(issuer.entry())}, folder)
        async with await open_store(config, serving=False) as store, asyncio.timeout(WAIT_SECONDS):
            authenticator = Authenticator(store, Log(lambda lines: None))
            await authenticator.configure(config)
            following = asyncio.create_task(authenticator.follow_store())
            await asyncio.sleep(0)
            await check(authenticator)
            following.cancel()

    asyncio.run(run())


def test_a_verified_jwt_is_remembered_until_its_key_is_withdrawn(tmp_path, issuer, monkeypatch):
    monkeypatch.setattr(key_set, "REFRESH_SECONDS", 0)

    async def check(authenticator):
        token = issuer.token()
        identity = await authenticator.verify_jwt(token, may_fetch=True)
        authenticator.forget()
        assert identity and await authenticator.identify(token, "") is identity
        issuer.published.clear()
        while await authenticator.identify(token, ""):
            await asyncio.sleep(0.05)
        assert await authenticator.verify_jwt(token, may_fetch=True) is None

    with_authenticator(tmp_path, issuer, check)


def test_made_up_key_ids_cause_one_fetch_an_interval(tmp_path, issuer, monkeypatch):
    monkeypatch.setattr(key_set, "RETRY_SECONDS", 3600)

    async def check(authenticator):
        assert await authenticator.verify_jwt(issuer.token(), may_fetch=True)
        for number in range(50):
            assert not await authenticator.verify_jwt(issuer.token(header={"kid": str(number)}), may_fetch=True)
        assert issuer.fetches == 2

    with_authenticator(tmp_path, issuer, check)


def test_an_issuer_that_hangs_is_given_up_on_and_tried_again(tmp_path, issuer, monkeypatch):
    monkeypatch.setattr(fetching, "FETCH_SECONDS", 0.5)
    monkeypatch.setattr(key_set, "RETRY_SECONDS", 0)
    issuer.may_answer.clear()

    async def check(authenticator):
        assert await authenticator.verify_jwt(issuer.token(), may_fetch=True) is None
        issuer.may_answer.set()
        while not await authenticator.verify_jwt(issuer.token(), may_fetch=False):
            await asyncio.sleep(0.05)

    with_authenticator(tmp_path, issuer, check)


def test_a_host_with_no_issuer_does_not_load_pyjwt():
    code = "import sys, mcphost.service.lifecycle; print('jwt' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
