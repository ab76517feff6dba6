"""Whom the host will talk to for an account, and how a refresh outlasts slow issuers, stores that fail and crashes."""

import asyncio
import contextlib
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from aiohttp import BasicAuth, web
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from mcphost.access.oauth.accounts import issuer, vault
from mcphost.access.oauth.accounts.records import AccountSecrets, StoredAccount, TokenSource, disconnect
from mcphost.access.oauth.accounts.services import AccountService, ServiceFailure
from mcphost.access.oauth.sign_in.records import Person
from mcphost.config import PluginConfig, config_from_mapping
from mcphost.logs import Log
from mcphost.store import StoreError
from mcphost.store.expiring import Records
from mcphost.store.temporary import temporary_store


class Site(RawTestServer):
    """A remote server and an issuer, whose refresh tokens are good once."""

    def __init__(self):
        super().__init__(self._answer)
        self.paths, self.forms = [], []
        self.issuers, self.metadata, self.challenge = None, {}, ""
        self.asked, self.may_answer = asyncio.Event(), asyncio.Event()
        self.may_answer.set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def service(self, **oauth):
        return AccountService.of("a", PluginConfig(url=self.url + "/mcp", auth="per-user", oauth=oauth))

    async def _answer(self, request):
        self.paths.append(request.path)
        if request.path == "/mcp":
            return web.Response(status=401, headers={"WWW-Authenticate": f"Bearer {self.challenge}"})
        if "protected-resource" in request.path:
            return web.json_response({"resource": self.url, "authorization_servers": self.issuers or [self.url]})
        if request.path == "/registration":
            return web.json_response({"client_id": f"id-{self.port}", "client_secret": f"secret-{self.port}"})
        if request.path != "/token":
            urls = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "registration")}
            own = {"issuer": self.url, "code_challenge_methods_supported": ["S256"]}
            return web.json_response(own | urls | self.metadata)
        secret = (given := request.headers.get("Authorization")) and BasicAuth.decode(given).password
        if (form := {**await request.post(), "secret": secret}) in self.forms:
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.forms.append(form)
        self.asked.set()
        await self.may_answer.wait()
        return web.json_response({"access_token": "new", "refresh_token": f"refresh-{len(self.forms)}"})


async def connect(service, **answer):
    _, pending = await issuer.begin(service, "https://host.test/back", "https://host.test/client.json", "state")
    return await issuer.redeem(service, pending, {"code": "code"} | answer)


@pytest.mark.parametrize("place", ["resource_metadata", "issuer", "registration_endpoint", "token_endpoint"])
def test_a_private_address_that_only_the_server_names_is_sent_nothing(place):
    async def run():
        async with Site() as site, Site() as private:
            site.challenge = f'{place}="{private.url}/x"'
            site.issuers = [private.url] if place == "issuer" else None
            site.metadata = {place: private.url + "/x"}
            with pytest.raises(ServiceFailure, match="not a public address"):
                await connect(site.service())
            source = TokenSource(token_url=private.url + "/token", client_id="a")
            with pytest.raises(ServiceFailure, match="not a public address"):
                await issuer.refresh(site.service(), AccountSecrets(token="a", refresh_token="b", source=source), 5)
            assert private.paths == []

    asyncio.run(run())


def test_a_configured_clients_secret_goes_only_to_the_configured_issuer():
    async def run():
        async with Site() as site, Site() as meant:
            service = site.service(issuer=meant.url, client_id="host", client_secret="sesame")
            with pytest.raises(ServiceFailure, match="names another issuer"):
                await connect(service)
            site.issuers = [site.url, meant.url]
            await connect(service)
            assert ([each["secret"] for each in meant.forms], site.forms) == (["sesame"], [])
            assert service.terms != site.service(issuer=site.url, client_id="host").terms

    asyncio.run(run())


def test_a_registered_client_stays_with_its_issuer_when_the_server_names_another():
    async def run():
        async with Site() as site, Site() as other:
            held = await connect(site.service())
            site.issuers, site.metadata = [other.url], {"token_endpoint": other.url + "/token"}
            service = site.service(issuer=other.url)  # Both may now be reached.
            await issuer.refresh(service, held, 5)
            url, _ = await issuer.begin(service, "https://host.test/back", "https://host.test/client.json", "state")
            assert parse_qs(urlsplit(url).query)["client_id"] == [f"id-{other.port}"]
            with pytest.raises(ServiceFailure, match="from another issuer"):
                await connect(service, iss=site.url)
            assert ([each["secret"] for each in site.forms], other.forms) == ([f"secret-{site.port}"] * 2, [])

    asyncio.run(run())


@contextlib.asynccontextmanager
async def due_account(folder, expires=1):
    """Ada's token is due for a refresh."""
    config = config_from_mapping({"server": {"state_dir": folder}})
    with contextlib.closing(Log(lambda lines: None)) as log:
        async with Site() as site, temporary_store(config) as store:
            (accounts := vault.AccountVault(store, log)).use_key("k" * 32)
            source = TokenSource(token_url=site.url + "/token", client_id="a", wants_secret_in_body=False)
            held = AccountSecrets(token="old", refresh_token="first", source=source, due=1, expires=expires)
            await accounts.connect("ada", service := site.service(), held)
            yield site, store, accounts, service


@pytest.mark.parametrize("is_still_good", [False, True])
def test_a_slow_refresh_outlasts_its_caller_and_is_saved_before_the_vault_closes(tmp_path, monkeypatch, is_still_good):
    monkeypatch.setattr(vault, "SPARE_WAIT_SECONDS" if is_still_good else "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(issuer, "FETCH_SECONDS", 0.001)  # A refresh has a limit of its own.

    async def run():
        async with due_account(tmp_path, None if is_still_good else 1) as (site, _, accounts, service):
            site.may_answer.clear()
            if is_still_good:
                assert (await accounts.account_for("ada", service)).token == "old"
            else:
                with pytest.raises(ServiceFailure, match="has not ended"):
                    await accounts.account_for("ada", service)
            site.may_answer.set()
            await accounts.aclose()
            assert (await accounts.find("ada", service))[1].refresh_token == "refresh-1"

    asyncio.run(run())


@pytest.mark.parametrize("is_written", [False, True])
def test_new_tokens_are_saved_although_the_store_fails_for_a_moment(tmp_path, monkeypatch, is_written):
    swap, failures = Records.swap, [StoreError("down")]

    async def faulty_swap(self, key, old, new):
        if not (new and new.sealed != old.sealed and failures):
            return await swap(self, key, old, new)
        if is_written:
            await swap(self, key, old, new)
        raise failures.pop()

    async def run():
        async with due_account(tmp_path) as (site, _, accounts, service):
            monkeypatch.setattr(Records, "swap", faulty_swap)
            assert (await accounts.account_for("ada", service)).token == "new"
            assert (await accounts.find("ada", service))[1].refresh_token == "refresh-1"
            assert (len(site.forms), failures) == (1, [])

    asyncio.run(run())


def test_a_person_is_remembered_for_as_long_as_their_account(tmp_path):
    async def run():
        async with due_account(tmp_path) as (_, store, accounts, service):
            people = store.records(Person)
            await people.put(
                Person(
                    key="ada",
                    expires=time.time() + 60,
                    issuer="ada",
                    subject="ada",
                    name="ada",
                    email="ada",
                    groups=[],
                    seen=0,
                )
            )
            await accounts.account_for("ada", service)
            assert (await people.get("ada")).expires >= (await accounts.find("ada", service))[0].expires

    asyncio.run(run())


def test_a_refresh_does_not_undo_a_disconnection(tmp_path):
    async def run():
        async with due_account(tmp_path) as (site, store, accounts, service):
            site.may_answer.clear()
            call = asyncio.create_task(accounts.account_for("ada", service))
            await site.asked.wait()
            await disconnect(store, "ada")
            site.may_answer.set()
            assert (await call, await accounts.find("ada", service)) == (None, None)

    asyncio.run(run())


def test_the_lease_of_a_host_that_crashed_is_waited_out_and_then_taken(tmp_path):
    async def run():
        async with due_account(tmp_path) as (site, store, accounts, service):
            stored, _ = await accounts.find("ada", service)
            await store.records(StoredAccount).put(replace(stored, refreshing_until=(end := time.time() + 0.3)))
            call = asyncio.create_task(accounts.account_for("ada", service))
            await site.asked.wait()
            assert time.time() >= end
            assert (await call).token == "new"

    asyncio.run(run())
