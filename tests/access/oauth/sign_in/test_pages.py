"""From a client's request to its code: consent, redirects, and the trip to the provider."""

import html
import re
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.access.oauth.sign_in.authority import MAX_STATE_LENGTH
from mcphost.transport.http.pages.cookies import MOST_KEPT_BYTES
from tests.support.ports import free_port
from tests.support.sign_in import REDIRECT, Application, Visitor, answer_in, host_with_sign_in, problem_on

MARKUP = "<script>alert(1)</script><b x='\""


def test_the_code_goes_to_the_client_with_its_state_and_the_issuer(server, provider, visitor):
    address, state = "https://app.test/back?tenant=a%20b", "a b&c=d#é"
    app = Application(server.http, server.origin, redirect_uris=[address])
    sent_back = visitor.sign_in(app.url(redirect_uri=address, state=state), provider.hire())
    assert sent_back.headers["location"].startswith(address + "&code=")
    answer = answer_in(sent_back)
    assert (answer["state"], answer["iss"]) == (state, server.origin)
    assert app.is_admitted(app.redeem(answer["code"], redirect_uri=address).json())


def test_each_client_needs_consent_although_the_provider_knows_the_browser(server, provider, app, visitor):
    answer_in(visitor.sign_in(app.url(), provider.hire()))
    other = Application(server.http, server.origin, client_name="Notes", redirect_uris=["https://thief.test/x"])
    page = visitor.get(other.url(redirect_uri=None, prompt="none"))
    assert page.status_code == 200
    assert "<strong>https://thief.test</strong>" in page.text
    assert "https://thief.test/x" in page.text
    assert "Nobody has checked it" in page.text


@pytest.mark.parametrize(
    ("address", "shown", "is_local"),
    [
        ("http://127.0.0.1:8/cb", "http://127.0.0.1:8", True),
        ("webcal://evil.example/cb", "webcal://evil.example", False),
        ("webcal://localhost@evil.example/cb", "webcal://evil.example", False),
        ("com.example.app:/cb", "com.example.app:", False),
    ],
)
def test_the_page_names_scheme_and_host_and_only_loopback_is_this_computer(server, visitor, address, shown, is_local):
    page = visitor.get(Application(server.http, server.origin, redirect_uris=[address]).url(redirect_uri=address))
    assert f"<strong>{shown}</strong>" in page.text and f"you trust {shown}." in page.text
    assert ("this computer" in page.text) == is_local


def test_denying_tells_the_client_and_never_reaches_the_provider(server, app, visitor):
    refused = visitor.decide(visitor.get(app.url()), "deny")
    assert refused.headers["location"].startswith(REDIRECT)
    assert answer_in(refused) == {"error": "access_denied", "state": "mine", "iss": server.origin}


@pytest.mark.parametrize("has_cookie", [False, True])
def test_a_sign_in_goes_on_only_in_the_browser_that_began_it(provider, app, visitor, has_cookie):
    page = visitor.get(app.url())
    with Visitor() as victim:
        if has_cookie:
            victim.get(app.url())
        assert "another browser" in problem_on(victim.decide(page))
        callback = victim.log_in(visitor.decide(page), provider.hire())
        assert "another browser" in problem_on(victim.get(callback))


def test_a_consent_form_from_another_site_is_refused(app, visitor):
    for origin in "https://thief.test", "http://127.0.0.1:1", "null":
        problem_on(visitor.decide(visitor.get(app.url()), headers={"Origin": origin}), 403)


def test_two_sign_ins_can_be_open_in_one_browser_and_each_ends_once(provider, app, visitor):
    first, second = visitor.get(app.url(state="1")), visitor.get(app.url(state="2"))
    callback = visitor.log_in(visitor.decide(first), login := provider.hire())
    assert answer_in(visitor.get(visitor.log_in(visitor.decide(second), login)))["state"] == "2"
    assert answer_in(visitor.get(callback))["state"] == "1"
    assert "already used" in problem_on(visitor.get(callback))


def test_a_copy_of_the_cookies_does_not_end_a_trip_twice(provider, app, visitor):
    sent_on, login = visitor.decide(visitor.get(app.url())), provider.hire()
    with Visitor() as copy:
        copy.cookies.update(visitor.cookies)
        answer_in(visitor.get(visitor.log_in(sent_on, login)))
        assert "already used" in problem_on(copy.get(copy.log_in(sent_on, login)))


def test_the_longest_request_fits_a_proxys_buffers_however_many_were_left_open(server, provider, visitor):
    addresses = [f"https://{name}.test/".ljust(512, "x") for name in "ab"]
    app = Application(server.http, server.origin, redirect_uris=addresses, client_name="\U0001f600" * 80)
    for state in ["\x01" * 85] * 20 + ["s" * MAX_STATE_LENGTH, "é ;" * 240] * 2:
        sent_on = visitor.decide(page := visitor.get(app.url(redirect_uri=addresses[0], state=state)))
        for response in page, sent_on:
            assert sum(len(name) + len(value) + 4 for name, value in response.headers.raw) < 4000
            assert len(response.request.headers.get("cookie", "")) < MOST_KEPT_BYTES + 200
    assert answer_in(visitor.get(visitor.log_in(sent_on, provider.hire())))["state"] == state
    assert (
        answer_in(visitor.decide(visitor.get(app.url(redirect_uri=addresses[0], state=state)), "deny"))["state"]
        == state
    )


@pytest.mark.parametrize(
    ("registered", "asked", "is_match"),
    [
        ("https://app.test/cb", "https://app.test/cb", True),
        ("http://127.0.0.1:1000/cb", "http://127.0.0.1:2000/cb", True),
        ("http://localhost/cb", "http://localhost:2000/cb", True),
        ("http://[::1]/cb", "http://[::1]:2000/cb", True),
        ("cursor://anysphere.cursor-mcp/oauth/callback", "cursor://anysphere.cursor-mcp/oauth/callback", True),
        ("com.example.app:/cb", "com.example.app:/cb", True),
        *[
            ("https://app.test/cb", asked, False)
            for asked in (
                "https://app.test/cb/",
                "https://app.test/cb/../x",
                "https://app.test/cb?x=1",
                "https://app.test/cb#x",
                "https://app.test/CB",
                "https://app.test:8443/cb",
                "https://app.test.thief.test/cb",
                "https://app.test@thief.test/cb",
                "http://app.test/cb",
            )
        ],
        *[
            ("http://localhost/cb", asked, False)
            for asked in (
                "http://localhost:1@thief.test/cb",
                "http://localhost:1.thief.test/cb",
                "http://localhost:99999/cb",
                "http://localhost:1/other",
                "http://127.0.0.1:1/cb",
                "http://localhost:1/cb\n",
            )
        ],
    ],
)
def test_redirects_match_exactly_but_for_a_loopback_port(server, visitor, registered, asked, is_match):
    page = visitor.get(Application(server.http, server.origin, redirect_uris=[registered]).url(redirect_uri=asked))
    if is_match:
        assert visitor.decide(page, "deny").headers["location"].startswith(asked + "?error=")
    else:
        assert "redirect_uri" in problem_on(page)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"code_challenge": None}, "PKCE"),
        ({"code_challenge": "short"}, "PKCE"),
        ({"code_challenge_method": "plain"}, "PKCE"),
        ({"code_challenge_method": None}, "PKCE"),
        ({"response_type": "token"}, "response_type"),
        ({"client_id": None}, "client_id"),
        ({"client_id": "dcr_AAAA"}, "client_id"),
        ({"client_id": "http://127.0.0.1/client.json"}, "client_id"),
        ({"resource": "https://other.test/_mcp"}, "resource"),
        ({"redirect_uri": [REDIRECT, "https://thief.test/"]}, "twice"),
        ({"state": "x" * 2401}, "state"),
        ({"state": b"\xff"}, "UTF-8"),
    ],
)
def test_a_bad_request_gets_a_page_that_names_the_cause(app, visitor, changes, cause):
    assert cause in problem_on(visitor.get(app.url(**changes)))


def test_any_input_gets_a_page(server, app, visitor):
    names = st.sampled_from(["client_id", "redirect_uri", "state", "resource", "form", "decision", "code", "error"])
    values = st.text() | st.binary() | st.text().map("dcr_".__add__) | st.text().map("http://[".__add__)

    @settings(max_examples=60)
    @given(st.dictionaries(names, values, min_size=1))
    def check(changes):
        page = visitor.get(app.url(**changes))
        assert page.status_code == 200 or problem_on(page)
        query = app.url(**changes).partition("?")[2]
        problem_on(visitor.post(server.origin + "/oauth/authorize", content=query))
        problem_on(visitor.get(f"{server.origin}/oauth/callback?{query}"))

    check()
    problem_on(visitor.put(app.url()), 405)
    problem_on(visitor.get(app.url(), headers={"Host": "thief.test"}), 403)


def test_pages_cannot_be_framed_or_kept_and_load_nothing(app, visitor):
    good = visitor.get(app.url())
    for page in good, visitor.get(app.url(client_id="nobody")):
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert (page.headers["x-frame-options"], page.headers["cache-control"]) == ("DENY", "no-store")
    assert {"HttpOnly", "SameSite=Lax"} <= set(good.headers["set-cookie"].split("; "))


def test_what_clients_and_providers_write_stays_text(server, provider, visitor):
    app = Application(server.http, server.origin, client_name=MARKUP + "\u202e\n")
    with Visitor() as other:
        cancelled = other.sign_in(app.url(state=MARKUP), MARKUP)
    turned_away = visitor.sign_in(app.url(state=MARKUP), provider.hire(name=MARKUP, groups=[MARKUP]))
    for page in visitor.get(app.url()), cancelled, turned_away:
        assert "&lt;script&gt;" in page.text
        assert not any(each in page.text for each in ("<script", "<b ", "\u202e"))
    assert "You are not signed in" in problem_on(cancelled, 403)


@pytest.mark.parametrize("is_verified", [True, False])
def test_an_address_gives_a_role_only_if_it_is_verified(server, provider, app, visitor, is_verified):
    login = provider.hire(groups=["visitors"], email="a@partner.test", email_verified=is_verified)
    last = visitor.sign_in(app.url(), login)
    if is_verified:
        assert app.calling(app.redeem(answer_in(last)["code"]).json()).tool_names() == ["whoami"]
    else:
        assert "You have no role" in problem_on(last, 403)
        assert "visitors" in last.text and "code=" not in last.text
        assert "a@partner.test" in last.text and "does not say that it has verified" in last.text
        server.wait_for_log(
            "sign_in_refused", unverified_email="a@partner.test", claims=lambda names: "groups" in names
        )


def test_somebody_with_no_role_can_switch_accounts(provider, app, visitor):
    turned_away = visitor.sign_in(app.url(state=(state := "s" * 300)), provider.hire(groups=[]))
    link = html.unescape(re.search(r'href="([^"]*)">Sign in with another', turned_away.text)[1])
    assert httpx.URL(link).params["prompt"] == "login consent"
    with Visitor() as at_provider:  # It would otherwise ask to sign the first account out.
        sent_on = httpx.Response(303)
        sent_on.next_request = at_provider.build_request("GET", link)
        answer = answer_in(visitor.get(at_provider.log_in(sent_on, provider.hire())))
    assert answer["state"] == state and app.is_admitted(app.redeem(answer["code"]).json())


@pytest.mark.parametrize("flaw", [None, "nonce", "aud", "iss", "exp", "sub", "key", "unsigned", "azp"])
def test_only_a_sound_id_token_signs_somebody_in(provider, app, visitor, flaw):
    sent_on, login, now = visitor.decide(visitor.get(app.url())), provider.hire(), int(time.time())
    asked = answer_in(sent_on)
    claims = {"iss": provider.issuer, "aud": asked["client_id"], "nonce": asked["nonce"], "sub": login}
    claims |= {"iat": now, "exp": now + (-600 if flaw == "exp" else 600)}
    claims |= {flaw: "other"} if flaw in ("nonce", "aud", "iss", "sub") else {}
    claims |= {"aud": "other", "azp": asked["client_id"]} if flaw == "azp" else {}
    key = rsa.generate_private_key(65537, 2048) if flaw == "key" else provider.key
    signer = (None, "none") if flaw == "unsigned" else (key, "RS256")
    with provider.changed(idToken=jwt.encode(claims, *signer, {"kid": "only"})):
        last = visitor.get(visitor.log_in(sent_on, login))
    assert "provider" in problem_on(last, 502) if flaw else "code" in answer_in(last)


def test_a_code_from_another_issuer_or_another_trip_is_refused(provider, app, visitor):
    def callback(browser):
        return httpx.URL(browser.log_in(browser.decide(browser.get(app.url())), login))

    login = provider.hire()
    with Visitor() as victim:
        stolen = callback(victim).params["code"]
    problem_on(visitor.get(callback(visitor).copy_set_param("code", stolen)), 502)
    problem_on(visitor.get(callback(visitor).copy_set_param("iss", "https://thief.test")), 502)


def test_a_provider_that_is_down_gives_a_page_and_the_log_has_the_cause(server, provider, app, visitor):
    with provider.changed(failing="/token"):
        assert "provider" in problem_on(visitor.sign_in(app.url(), provider.hire()), 502)
    server.wait_for_log("provider_unavailable", cause=lambda cause: "/token: 500" in cause)


def test_a_page_opened_at_localhost_moves_to_the_public_url(tmp_path, provider, visitor):
    base = f"http://127.0.0.1:{(port := free_port())}"
    with host_with_sign_in(tmp_path, provider, {"server": {"port": port, "public_url": base}}, base=base) as server:
        url = Application(server.http, base).url()
        moved = visitor.get(url, headers={"Host": f"localhost:{port}"})
        assert (moved.status_code, moved.headers["location"]) == (302, url)
        assert visitor.get(url).status_code == 200
