"""Seeded properties of what reads a stranger's headers, forms and tokens."""

import base64
import ipaddress
import json
import re
from urllib.parse import quote_plus, urlencode

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mcphost.access.addresses import Proxies, limit_group
from mcphost.access.gate import token_in
from mcphost.access.oauth.grants import granted_scopes
from mcphost.access.oauth.issuers import Issuers
from mcphost.access.oauth.requests import FORM, OAuthError, OAuthRequest, read_request
from mcphost.access.origins import OriginPolicy
from mcphost.access.sealing import seal, unseal
from mcphost.access.secrets import digest_of
from mcphost.config.model import IssuerConfig, OAuthConfig, ServerConfig
from mcphost.logs import Log
from mcphost.protocol.errors import Refusal
from mcphost.protocol.principal import Principal

header_text = st.text(st.characters(max_codepoint=255))
pieces = ["localhost", "127.0.0.1", "[::1]", "mcp.example.test", "evil.test", "80", "http://", *".:@/#,[] \\%\n"]
near_hosts = st.lists(st.sampled_from(pieces), max_size=5).map("".join) | header_text
OWN_HOST = r"(localhost|127\.0\.0\.1\d*|\[(::1|127\.0\.0\.1)\]|mcp\.example\.test)(:\d{1,5})?"
POLICY = OriginPolicy(ServerConfig(allowed_hosts=["mcp.example.test"]))
outside_addresses = st.ip_addresses(network="203.0.113.0/24") | st.ip_addresses(network="2001:db8::/32")
scopes = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map(":".join)
scope_sets = st.lists(scopes | st.just("*"), min_size=1, max_size=4).map(tuple)
json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text() | st.sampled_from(["ES256", "issuer"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


def passes(check, *arguments):
    try:
        check(*arguments)
    except Refusal:
        return False
    return True


@given(near_hosts)
@example("localhost@evil.test")
@example("localhost:80\n")
def test_only_a_hosts_own_names_pass(host):
    is_own = bool(re.fullmatch(OWN_HOST, host.lower()))
    assert POLICY.own_origin(host) == (f"http://{host.lower()}" if is_own else None)
    assert passes(POLICY.check_origin, "http://" + host) == (is_own and "mcp" not in host.lower())
    assert not passes(POLICY.own_origin_at, host, "")


@given(header_text, outside_addresses, st.lists(st.ip_addresses(network="10.0.0.0/8"), max_size=5))
def test_a_client_cannot_choose_its_address(claimed, client, hops):
    proxies, header = Proxies(["10.0.0.0/8"]), ", ".join(map(str, [claimed, client, *hops]))
    assert proxies.client_address("10.0.0.1", header) == str(client)
    assert proxies.client_address(str(client), claimed + ", 10.0.0.2") == str(client)


@given(header_text | st.text("0123456789abf.:[]%, "))
def test_any_forwarding_header_gives_an_address(header):
    address = Proxies(["10.0.0.0/8"]).client_address("10.0.0.1", header)
    assert str(ipaddress.ip_address(address)) == address


@given(st.integers(2**64, 2**128 - 1), st.integers(0, 127))
def test_addresses_share_a_limit_exactly_within_a_64(number, bit):
    first, second = (str(ipaddress.IPv6Address(each | 2 << 124)) for each in (number, number ^ 1 << bit))
    assert (limit_group(first) == limit_group(second)) == (bit < 64 or first == second)


@given(st.from_regex(r"(?i:bearer) +", fullmatch=True).filter(str.isascii), st.from_regex(r"[!-~]+", fullmatch=True))
def test_a_bearer_token_is_read_whole_and_ahead_of_the_other_header(scheme, token):
    assert token_in({"authorization": scheme + token, "x-mcp-token": "other"}) == token


@given(header_text)
def test_any_authorization_header_is_a_token_to_check(header):
    token = token_in({"authorization": header})
    assert token in header
    assert re.fullmatch(r"sha256:[0-9a-f]{64}", digest_of(token))


@given(st.text(min_size=1), st.text(min_size=1), st.text(), st.booleans())
def test_a_form_reads_back_as_it_was_sent(client_id, secret, scope, by_basic):
    client, headers = {"client_id": client_id, "client_secret": secret}, {"content-type": FORM + "; charset=UTF-8"}
    if by_basic:
        pair = ":".join(map(quote_plus, client.values()))
        client, headers["authorization"] = {}, "basic " + base64.b64encode(pair.encode()).decode()
    body = urlencode(client | {"scope": scope, "unknown": "ignored"}).encode()
    expected = OAuthRequest(client_id, secret, scope=scope)
    assert read_request(headers, body) == read_request(headers, b"\xef\xbb\xbf" + body + b"\r\n") == expected


form_pieces = [b"client_secret=", b"token=", b"&", b"%", b"%ff", b"%ed%a0%80", b"%00", b"\xff", b"=", b"a"]


@given(st.binary() | st.lists(st.sampled_from(form_pieces)).map(b"".join), header_text | st.just("YTpi"))
def test_any_form_is_read_or_refused_as_oauth_says(body, basic):
    try:
        request = read_request({"content-type": FORM, "authorization": "Basic " + basic}, body)
    except OAuthError as error:
        assert (error.status, error.code) in [(400, "invalid_request"), (401, "invalid_client")]
    else:
        assert digest_of(request.client_secret) and digest_of(request.token)


@given(scope_sets, scope_sets, scopes)
def test_a_grant_opens_what_is_both_held_and_asked_for(held, asked, needed):
    client = Principal("", "", held)
    try:
        granted = granted_scopes(client, " ".join(asked))
    except OAuthError:
        granted = ()
    expected = client.has_scope(needed) and Principal("", "", asked).has_scope(needed)
    assert Principal("", "", granted).has_scope(needed) == expected


@pytest.fixture(scope="module")
def issuers():
    issuers = Issuers(log := Log(lambda lines: None), lambda: None)
    issuer = IssuerConfig(issuer="issuer", audience="audience", jwks_url="http://127.0.0.1/never-fetched")
    issuers.configure(OAuthConfig(enabled=True, issuers=[issuer]))
    yield issuers
    log.close()


def objects_with(*names):
    return st.dictionaries(st.sampled_from(names), json_values).map(json.dumps).map(str.encode)


@given(objects_with("alg", "kid", "crit", "b64") | st.binary(), objects_with("iss", "sub", "exp"), st.binary())
@example(b"[" * 20_000, b"{}", b"")
@example(b'{"alg": "ES256"}', b"[" * 20_000, b"")
@example(b'{"alg": "ES256"}', b'{"iss": "issuer"}', b"")
def test_an_unsigned_jwt_of_any_shape_is_nobody(issuers, header, claims, signature):
    token = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in (header, claims, signature))
    assert issuers.verify(token.decode()) is None


@given(st.text(), st.integers(0, 200), st.text(max_size=2))
def test_sealed_state_opens_only_as_it_was_sealed(state, position, noise):
    key = bytes(32)
    sealed = seal(key, state, ["alice"], 600)
    changed = sealed[:position] + noise + sealed[position + 1 :]
    assert unseal(key, sealed, ["alice"])[0] == state
    assert passes(unseal, key, changed, ["alice"]) == (changed == sealed)
    assert not passes(unseal, key, sealed, ["bob"])
    assert not passes(unseal, key, seal(key, state, ["alice"], 0), ["alice"])
