"""Codes, access tokens and refresh tokens, and how each ends."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest
from msgspec.structs import replace

from mcphost.access.oauth.fetching import FETCH_SECONDS
from mcphost.access.oauth.requests import OAuthRequest
from mcphost.access.oauth.sign_in.authority import Authority
from mcphost.access.oauth.sign_in.people import find_people, revoke_person
from mcphost.access.oauth.sign_in.records import Code, Grant, Person
from mcphost.access.oauth.sign_in.tokens import CODE_SECONDS, GRACE_SECONDS, GRANTS_PER_PERSON
from mcphost.access.roles import Roles
from mcphost.config import load_config
from mcphost.logs import Log
from mcphost.store import StoreError, open_store
from mcphost.store.errors import NoRoomError
from mcphost.store.expiring import Records
from mcphost.store.sqlite.database import Database
from tests.support.operating import until
from tests.support.server import merged
from tests.support.sign_in import PLUGIN, Application, error_of

INVALID_GRANT = (400, "invalid_grant")


def in_store(server, work):
    async def run():
        async with await open_store(load_config(server.config_file), serving=False) as store:
            return await work(store)

    return asyncio.run(run())


def change_all(server, kind, change):
    async def work(store):
        records = store.records(kind)
        await records.write({each.key: change(each) for each in await records.list()})

    in_store(server, work)


def id_of(server, login):
    (person,) = in_store(server, lambda store: find_people(store, f"{login}@example.test"))
    return person.key


def on_another_host(server, work, **changes):
    """`work` gets the PersonTokens of a second host on the same store."""

    async def run(store):
        config = load_config(server.config_file)
        sign_in = config.oauth.sign_in.model_copy(update=changes)
        with closing(Log(lambda lines: None)) as log:
            return await work(Authority(sign_in, 3600, store, log, Roles(config), lambda: None).tokens)

    return in_store(server, run)


def refresh_of(app, tokens):
    return OAuthRequest(client_id=app.identity["client_id"], refresh_token=tokens["refresh_token"])


async def store_failure(*arguments):
    raise StoreError("the store is gone")


def test_the_principal_is_the_person_whatever_the_client(server, provider, site, app):
    login, other = provider.hire(), Application(server.http, server.origin, site.publish())
    answers = [each.calling(each.tokens_for(login)).text("whoami") for each in (app, other)]
    assert answers[0] == answers[1] != app.calling(app.tokens_for(provider.hire())).text("whoami")
    assert answers[0].startswith("person:") and answers[0].endswith(" staff")


def test_a_code_needs_its_own_client_verifier_redirect_and_resource(server, provider, app):
    code, other = app.code_for(provider.hire()), Application(server.http, server.origin)
    assert error_of(other.redeem(code, code_verifier=app.verifier)) == INVALID_GRANT
    challenge = app.url().partition("code_challenge=")[2][:43]
    for verifier in "", challenge, other.verifier, "é" * 43:
        assert error_of(app.redeem(code, code_verifier=verifier)) == INVALID_GRANT
    assert error_of(app.redeem(code, redirect_uri="http://127.0.0.1:1/callback")) == INVALID_GRANT
    assert error_of(app.redeem(code, resource=server.url + "/one")) == (400, "invalid_target")
    assert app.is_admitted(app.redeem(code, resource=server.url).json())


def test_a_code_expires(server, provider, app):
    code = app.code_for(provider.hire())
    change_all(server, Code, lambda each: replace(each, expires=each.expires - CODE_SECONDS))
    assert error_of(app.redeem(code)) == INVALID_GRANT


def test_a_code_works_once_and_its_reuse_ends_what_it_gave(provider, app):
    code = app.code_for(provider.hire())
    tokens = app.redeem(code).json()
    assert app.is_admitted(tokens)
    assert error_of(app.redeem(code)) == INVALID_GRANT
    assert not app.is_admitted(tokens)
    raced = app.code_for(provider.hire())
    with ThreadPoolExecutor(6) as threads:
        assert sorted(each.status_code for each in threads.map(app.redeem, [raced] * 6)) == [200] + [400] * 5


def test_no_kind_of_secret_serves_as_another(provider, app):
    code = app.code_for(provider.hire())
    assert not app.is_admitted({"access_token": code})
    access, refresh = map((tokens := app.redeem(code).json()).get, ("access_token", "refresh_token"))
    for wrong in refresh, refresh.replace("mcph_rt_", "mcph_pa_"), "mcph_pa_" + "A" * 43 + access[51:]:
        assert not app.is_admitted({"access_token": wrong})
    for wrong in access, code, access.replace("mcph_pa_", "mcph_rt_"):
        assert error_of(app.refresh({"refresh_token": wrong})) == INVALID_GRANT
    assert error_of(app.redeem(refresh)) == INVALID_GRANT
    assert app.is_admitted(tokens)


def test_a_token_for_a_tool_set_is_good_only_there(server, provider, app):
    metadata = server.http.get(server.origin + "/.well-known/oauth-protected-resource/_mcp/one").json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (server.url + "/one", [server.origin])
    assert server.http.get(server.origin + "/.well-known/oauth-protected-resource/_mcp/none").status_code == 404
    tokens = app.tokens_for(provider.hire(), resource=metadata["resource"])
    assert error_of(app.refresh(tokens, resource=server.url)) == (400, "invalid_target")
    tokens = app.refresh(tokens).json()
    assert [app.is_admitted(tokens, "/_mcp" + path) for path in ("/one", "/two", "")] == [True, False, False]


def test_a_tool_sets_metadata_lists_only_its_own_scopes(server):
    url = server.origin + "/.well-known/oauth-protected-resource/_mcp/"
    assert [server.http.get(url + name).json()["scopes_supported"] for name in ("one", "empty")] == [["demo"], []]


def test_a_refresh_token_is_its_clients_alone(server, provider, app):
    tokens, other = app.tokens_for(provider.hire()), Application(server.http, server.origin)
    assert error_of(other.refresh(tokens)) == INVALID_GRANT
    assert error_of(other.post("/oauth/revoke", token=tokens["refresh_token"])) == INVALID_GRANT
    assert app.is_admitted(app.refresh(tokens).json())


@pytest.mark.parametrize("is_late", [True, False], ids=["after the grace", "two refreshes back"])
def test_reusing_a_refresh_token_ends_its_family_and_no_other(server, provider, app, is_late):
    login = provider.hire()
    first, unrelated = app.tokens_for(login), app.tokens_for(login)
    newest = app.refresh(first).json()
    if is_late:
        change_all(server, Grant, lambda g: replace(g, rotation=g.rotation and aged(g.rotation)))
    else:
        newest = app.refresh(newest).json()
    assert app.is_admitted(newest)
    assert error_of(app.refresh(first)) == INVALID_GRANT
    assert not app.is_admitted(newest)
    assert error_of(app.refresh(newest)) == INVALID_GRANT
    assert app.is_admitted(unrelated)


def aged(rotation):
    return replace(rotation, at=rotation.at - GRACE_SECONDS)


def test_parallel_refreshes_all_get_the_same_new_tokens(provider, app):
    """The provider ends a grant whose refresh token comes twice, so this also shows that it was asked once."""
    first = app.tokens_for(provider.hire())
    with ThreadPoolExecutor(8) as threads:
        answers = [each.raise_for_status().json() for each in threads.map(app.refresh, [first] * 8)]
    assert len({(each["access_token"], each["refresh_token"]) for each in answers}) == 1
    assert answers[0]["refresh_token"] != first["refresh_token"]
    assert app.is_admitted(first) and app.is_admitted(answers[0])
    assert app.is_admitted(app.refresh(answers[0]).json())


@pytest.mark.parametrize("gives_refresh_tokens", [True, False])
@pytest.mark.parametrize("account", [None, {"groups": ["former"]}], ids=["removed", "no role"])
def test_each_refresh_asks_the_provider_again(provider, app, account, gives_refresh_tokens):
    with provider.changed(givesRefreshTokens=gives_refresh_tokens):
        tokens = app.tokens_for(login := provider.hire())
    provider.change(accounts={login: {"groups": ["sales"], "email": "a@partner.test", "email_verified": True}})
    tokens = app.refresh(tokens).json()
    assert app.calling(tokens).text("whoami").split()[1:] == ["partners"]
    provider.change(accounts={login: account})
    assert error_of(app.refresh(tokens)) == INVALID_GRANT
    assert not app.is_admitted(tokens)


def test_what_one_clients_refresh_finds_counts_for_all_on_every_host(server, provider, app):
    first, second = app.tokens_for(login := provider.hire()), app.tokens_for(login)
    assert app.calling(second).text("whoami").split()[1:] == ["staff"]
    provider.change(accounts={login: {"groups": [], "email": "b@partner.test", "email_verified": True}})
    first = on_another_host(server, lambda tokens: tokens.refresh(refresh_of(app, first)))
    until(lambda: app.calling(second).text("whoami").split()[1:] == ["partners"])
    provider.change(accounts={login: {"groups": ["former"]}})
    assert error_of(app.refresh(first)) == INVALID_GRANT
    assert not app.is_admitted(second)


def test_a_refused_sign_in_takes_the_role_from_older_tokens_too(provider, app, visitor):
    tokens = app.tokens_for(login := provider.hire())
    assert app.is_admitted(tokens)
    provider.change(accounts={login: {"groups": ["former"]}})
    assert visitor.sign_in(app.url(), login).status_code == 403
    assert not app.is_admitted(tokens)


def test_a_slow_renewal_is_saved_although_the_client_has_left(server, provider, app):
    tokens, since = app.tokens_for(provider.hire()), len(server.log)
    with provider.changed(renewalSeconds=FETCH_SECONDS + 0.5), httpx.Client(trust_env=False, timeout=0.5) as hasty:
        with pytest.raises(httpx.ReadTimeout):
            Application(hasty, server.origin, app.identity["client_id"]).refresh(tokens)
        server.wait_for_log("oauth", since=since, outcome="temporarily_unavailable")
    assert app.is_admitted(app.refresh(tokens).raise_for_status().json())


def test_groups_that_cannot_be_read_again_end_a_sign_in_with_that_cause(provider, app):
    with provider.changed(givesRefreshTokens=False):
        tokens = app.tokens_for(login := provider.hire())
    provider.change(accounts={login: {}})
    refused = app.refresh(tokens)
    assert error_of(refused) == INVALID_GRANT and "gives no refresh token" in refused.json()["error_description"]


def test_an_unverified_address_finds_a_person_for_an_operator_alone(server, provider, app):
    tokens = app.tokens_for(login := provider.hire(email_verified=False))
    address = f"{login}@example.test"
    assert in_store(server, lambda store: find_people(store, address)) == []
    explained = server.cli_json("access", "explain", address)
    assert list(explained["roles"]) == ["staff"] and "not verified" in explained["notes"][0]
    assert f"{address} (unverified)" in server.cli("people", "list").stdout
    server.cli("people", "revoke", address)
    until(lambda: not app.is_admitted(tokens))


def test_a_persons_record_outlasts_their_grants_whatever_becomes_of_the_lifetime(server, provider, app):
    def is_outlasted():
        (person,) = in_store(server, lambda store: find_people(store, f"{login}@example.test"))
        (grant,) = in_store(server, lambda store: store.records(Grant).list(person.key))
        return person.expires >= grant.expires

    first = app.tokens_for(login := provider.hire())
    assert is_outlasted()
    on_another_host(server, lambda tokens: tokens.refresh(refresh_of(app, first)), lifetime_seconds=1)
    assert is_outlasted()


def test_a_refresh_that_fails_after_the_provider_has_rotated_signs_nobody_out(server, provider, app, monkeypatch):
    first = app.tokens_for(provider.hire())
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr("mcphost.access.oauth.sign_in.provider.Provider.look_up_again", store_failure)
        on_another_host(server, lambda tokens: tokens.refresh(refresh_of(app, first)))
    change_all(server, Grant, lambda each: replace(each, refreshing_until=0))  # as when the lease runs out
    assert app.is_admitted(app.refresh(first).raise_for_status().json())


def test_a_request_counts_as_a_persons_only_with_a_secret_of_theirs(server, provider, app):
    real = app.tokens_for(provider.hire())["access_token"]
    for token, is_theirs in (real, True), ("mcph_pa_" + "A" * 43 + real[51:], False):
        since = len(server.log)
        app.post("/oauth/revoke", token=token, client_id="dcr_other")
        assert bool(server.wait_for_log("oauth", since=since, path="/oauth/revoke").get("caller")) == is_theirs


@pytest.mark.parametrize(("path", "status"), [("/token", 500), ("/token", 403), *(("/me", n) for n in (500, 401, 403))])
def test_a_provider_that_is_down_gives_no_token_and_ends_no_sign_in(provider, app, path, status):
    tokens = app.tokens_for(provider.hire())
    with provider.changed(failing=path, failingStatus=status):
        assert error_of(app.refresh(tokens)) == (503, "temporarily_unavailable")
    assert app.is_admitted(app.refresh(tokens).json())


def test_userinfo_that_calls_a_new_token_invalid_ends_the_sign_in(provider, app):
    tokens, challenge = app.tokens_for(provider.hire()), {"WWW-Authenticate": 'Bearer error="invalid_token"'}
    with provider.changed(failing="/me", failingStatus=401, failingHeaders=challenge):
        assert error_of(app.refresh(tokens)) == INVALID_GRANT
    assert not app.is_admitted(tokens)


@pytest.mark.parametrize("which", ["access_token", "refresh_token"])
def test_a_client_signs_out_with_either_token(provider, app, which):
    tokens = app.tokens_for(provider.hire())
    assert app.is_admitted(tokens)
    assert app.post("/oauth/revoke", token=tokens[which]).status_code == 200
    assert not app.is_admitted(tokens)
    assert error_of(app.refresh(tokens)) == INVALID_GRANT


def test_people_revoke_ends_codes_tokens_sessions_and_streams(server, provider, app):
    login = provider.hire()
    tokens, code, colleague = app.tokens_for(login), app.code_for(login), app.tokens_for(provider.hire())
    session, stateless = app.calling(tokens, "session"), app.calling(tokens, "stateless")
    (listed,) = [each for each in server.cli_json("people", "list") if each["subject"] == login]
    assert [listed["id"], *listed["roles"]] == session.text("whoami").split()
    assert [(each["name"], each["destination"]) for each in listed["clients"]] == [("Notes", "http://127.0.0.1")]
    waiting = {"name": "wait", "_meta": {"progressToken": 1}}
    with session.listen() as stream, stateless.stream("tools/call", waiting) as call:
        assert (stream.status_code, call.status_code) == (200, 200)
        assert listed["id"] in server.cli("people", "revoke", f"{login}@EXAMPLE.test").stdout
        for response in stream, call:
            with pytest.raises(httpx.RemoteProtocolError):
                response.read()
    assert session.call("whoami").status_code == 401
    assert error_of(app.refresh(tokens)) == error_of(app.redeem(code)) == INVALID_GRANT
    assert app.is_admitted(colleague)
    (row,) = [line for line in server.cli("people", "list").stdout.splitlines() if listed["id"] in line]
    assert row.endswith("none")
    assert "people list" in server.cli("people", "revoke", "nobody@example.test", check=False).stderr


def test_an_empty_name_is_nobodys(server, provider, app):
    app.tokens_for(provider.hire(email_verified=False))
    assert any(each.email is None for each in in_store(server, lambda store: store.records(Person).list()))
    for who in "", " ", "email:":
        assert in_store(server, lambda store, who=who: find_people(store, who)) == []


@pytest.mark.parametrize("step", ["marking", "deleting"])
def test_a_revocation_that_fails_half_way_is_finished_by_the_next(server, provider, app, monkeypatch, step):
    async def revoke_half(store):
        codes = store.records(Code)
        await codes.write({each.key: None for each in await codes.list(person)})
        with monkeypatch.context() as patch, pytest.raises(StoreError):
            patch.setattr(*((store, "_revoke") if step == "marking" else (Records, "delete")), store_failure)
            await revoke_person(store, person)

    tokens = app.tokens_for(login := provider.hire())
    person = id_of(server, login)
    assert app.is_admitted(tokens)
    in_store(server, revoke_half)
    in_store(server, lambda store: revoke_person(store, person))
    until(lambda: not app.is_admitted(tokens))


def test_a_call_outlives_its_token_but_not_a_revocation(server, provider, app):
    tokens, expires = app.tokens_for(login := provider.hire()), time.time() + 2
    person = id_of(server, login)

    def shortened(grant):
        return replace(grant, access_tokens=((grant.access_tokens[0][0], expires),)) if grant.owner == person else grant

    change_all(server, Grant, shortened)
    since, waiting = len(server.log_so_far()), {"name": "wait", "_meta": {"progressToken": 1}}
    with app.calling(tokens, "stateless").stream("tools/call", waiting) as call:
        assert call.status_code == 200
        with (
            app.calling(tokens, "stateless").listen(toolsListChanged=True) as stream,
            suppress(httpx.RemoteProtocolError),
        ):
            stream.read()  # It ends when the host finds the token expired.
        assert [each for each in server.log[since:] if each.get("method") == "tools/call"] == []
        in_store(server, lambda store: revoke_person(store, person))
        with pytest.raises(httpx.RemoteProtocolError):
            call.read()
    server.wait_for_log("call", since=since, item="wait", outcome="cancelled")


def test_a_person_is_revoked_even_if_the_disk_is_full(server, provider, app, monkeypatch):
    async def no_room(*arguments):
        raise NoRoomError("the disk is full")

    async def revoke(store):
        monkeypatch.setattr(Database, "write", no_room)
        return await revoke_person(store, person)

    tokens = app.tokens_for(login := provider.hire())
    person = id_of(server, login)
    assert app.is_admitted(tokens)
    assert in_store(server, revoke) == 1
    until(lambda: not app.is_admitted(tokens))
    assert error_of(app.refresh(tokens)) == INVALID_GRANT


def test_one_sign_in_too_many_ends_the_persons_oldest(server, provider, app):
    async def fill(store):
        (grant,) = await store.records(Grant).list(person)
        copies = [replace(grant, key=f"copy{n}", created=time.time()) for n in range(GRANTS_PER_PERSON - 2)]
        await store.records(Grant).write({each.key: each for each in copies})

    oldest = app.tokens_for(login := provider.hire())
    person = id_of(server, login)
    in_store(server, fill)
    second = app.tokens_for(login)
    assert app.is_admitted(oldest)
    assert app.is_admitted(app.tokens_for(login)) and app.is_admitted(second) and not app.is_admitted(oldest)


def test_the_store_and_the_log_hold_no_secret(server, provider, app):
    code = app.code_for(provider.hire())
    tokens = app.redeem(code).json()
    with closing(sqlite3.connect(server.state / "state.db")) as db:
        kept = repr(db.execute("SELECT * FROM records").fetchall()) + repr(server.log)
    assert "Notes" in kept
    refresh = tokens["refresh_token"]
    for secret in code[8:], tokens["access_token"][8:51], refresh[8:51], refresh[51:], '"refresh_token"':
        assert secret not in kept


def test_a_reload_applies_new_roles_and_a_new_provider_to_tokens_at_once(server, provider, app):
    tokens = app.tokens_for(provider.hire())
    for change in (
        {"roles": {"staff": {"members": ["group:other"]}}},
        {"oauth": {"sign_in": {"issuer": provider.issuer + "/other"}}},
    ):
        for settings, is_admitted in (merged(server.settings, change), False), (server.settings, True):
            server.configure({"demo": PLUGIN}, settings)
            server.reload()
            assert app.is_admitted(tokens) == is_admitted
