"""The pages on which a person connects and disconnects their own accounts."""

import hmac
import re
import secrets
import time
from typing import TYPE_CHECKING, Any

from mcphost.access.oauth.accounts.records import AccountSecrets, Connecting, StoredAccount, Visit, disconnect
from mcphost.access.oauth.accounts.services import AccountService, ServiceFailure
from mcphost.access.oauth.requests import OAuthError
from mcphost.access.oauth.sign_in.people import is_named
from mcphost.access.oauth.sign_in.records import Person
from mcphost.access.policy import may_use
from mcphost.access.secrets import derived, digest_of
from mcphost.audit import Actor
from mcphost.serving.personal_calls import ACCOUNTS_PATH, PERSON_PREFIX
from mcphost.transport.http.pages.page import PageHandler

if TYPE_CHECKING:
    from mcphost.access.oauth.sign_in.provider import ProviderTokens

ERRAND = "accounts"
VISIT_SECONDS = 900
MAX_KEY_LENGTH = 4096
_KEY = re.compile(rf"[ -~]{{1,{MAX_KEY_LENGTH}}}")


async def begin_visit(page: PageHandler, details: Any, person: Person, tokens: "ProviderTokens") -> None:
    """`details` holds the plugin whose page was asked for, and whom its link was for."""
    if details["for"] not in (None, person.key):
        page.site.host.log.warning("account_link_refused", caller=person.key, plugin=details["plugin"])
        page.set_status(403)
        page.show("wrong_person.html", person=person, home=page.site.prefix + ACCOUNTS_PATH)
        return
    visit = Visit(key=digest_of(page.browser), owner=person.key, expires=time.time() + VISIT_SECONDS)
    await page.site.host.store.records(Visit).put(visit)
    page.site.host.audit.record("sign_in.accounts", _actor(page, person))
    page.redirect(_path(page, details["plugin"]), status=303)


def _actor(page: PageHandler, person: Person) -> Actor:
    return Actor(person.key, person.name, page.address, "browser")


def _path(page: PageHandler, plugin: str | None) -> str:
    return page.site.prefix + ACCOUNTS_PATH + (f"/{plugin}" if plugin else "")


def _is_lister(person: Person, service: AccountService) -> bool:
    return bool(service.table.list_as and is_named(person, service.table.list_as))


def _stale() -> OAuthError:
    text = "this page has expired, was already used, or was opened in another browser. It also needs cookies"
    return OAuthError("invalid_request", text)


class _AccountsHandler(PageHandler):
    async def visitor(self) -> Person | None:
        store = self.site.host.store
        visit = await store.records(Visit).get(digest_of(self.browser))
        return await store.records(Person).get(visit.owner) if visit and visit.owner else None

    def services_of(self, person: Person) -> dict[str, AccountService]:
        """Those of the running plugins that offer the person something, and of any that lists as the person."""
        host = self.site.host
        if (identity := person.identity_under(host.gate.authenticator.roles)) is None:
            return {}
        items = (item for group in host.fleet.catalog.items.values() for item in group.values())
        tables = {
            each.plugin: each.personal for each in items if each.personal and may_use(identity.rights, each.facts)
        }
        for plugin, table in host.config.plugins.items():  # Until that person has connected, it has no items.
            if table.enabled and table.list_as and is_named(person, table.list_as):
                tables[plugin] = table
        return {plugin: host.accounts.service(plugin, tables[plugin]) for plugin in sorted(tables)}

    def service_of(self, person: Person, plugin: str) -> AccountService:
        if service := self.services_of(person).get(plugin):
            return service
        raise OAuthError("invalid_request", "no running plugin of that name both takes an account and is yours", 404)

    def form_for(self, person: Person) -> str:
        """What a form posts back. Only this browser has it, and it is good for this person alone."""
        return derived(self.browser, f"accounts form {person.key}")

    async def poster(self) -> Person:
        person, form = await self.visitor(), self.fields().get("form", "")
        if not (person and hmac.compare_digest(form.encode(), self.form_for(person).encode())):
            raise _stale()
        return person

    def trip_key(self, plugin: str, state: str) -> str:
        """Each plugin has its own way back, so one service cannot pass off another's code as its own."""
        return digest_of(derived(self.browser, f"connecting {plugin} {state}"))

    async def connect(self, person: Person, service: AccountService, held: AccountSecrets) -> None:
        host = self.site.host
        await host.accounts.connect(person.key, service, held, may_list=_is_lister(person, service))
        if not await self.visitor():  # The person was revoked meanwhile, which ends visits before it drops accounts.
            await disconnect(host.store, person.key, service.plugin)
            raise _stale()
        host.log.info("account_connected", caller=person.key, plugin=service.plugin, address=self.address)
        host.audit.record("account.connected", _actor(self, person), person.key, plugin=service.plugin)
        self.redirect(_path(self, None) + f"?connected={service.plugin}", status=303)

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if isinstance(value, ServiceFailure):
            self.site.host.log.error("account_not_connected", plugin=self.path_kwargs.get("plugin"), cause=str(value))
        else:
            super().log_exception(typ, value, tb)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        if "exc_info" in kwargs and isinstance(kwargs["exc_info"][1], ServiceFailure):
            self.set_status(502)
            self.show("problem.html", cause="the service gave no usable answer. This server's log has the cause")
        else:
            super().write_error(status_code, **kwargs)


class AccountsPage(_AccountsHandler):
    async def get(self) -> None:
        if not (person := await self.visitor()):
            await self.go_to_provider(ERRAND, {"plugin": None, "for": None})
            return
        host, services = self.site.host, self.services_of(person)
        connected = {name for name, each in services.items() if await host.accounts.find(person.key, each)}
        places = {name: each.place for name, each in services.items()}
        accounts = await host.store.records(StoredAccount).list(person.key)
        for stored in accounts:
            if stored.plugin not in services:  # Its plugin is down or no longer theirs, and they can still disconnect.
                places[stored.plugin] = None
                connected.add(stored.plugin)
        self.show(
            "accounts.html",
            person=person,
            places=places,
            connected=connected,
            refused={each.plugin for each in accounts if each.was_refused} & connected & services.keys(),
            latest=self.fields().get("connected"),
            home=_path(self, None),
            form=self.form_for(person),
        )

    async def post(self) -> None:
        """Disconnects."""
        person, host = await self.poster(), self.site.host
        for plugin in await disconnect(host.store, person.key, self.fields().get("plugin", "")):
            host.log.info("account_disconnected", caller=person.key, plugin=plugin, address=self.address)
            host.audit.record("account.disconnected", _actor(self, person), person.key, plugin=plugin)
        self.redirect(_path(self, None), status=303)


class ConnectPage(_AccountsHandler):
    """An account always goes to the person at the browser. A link also names whom it is for, and serves nobody else."""

    async def get(self, plugin: str) -> None:
        person, named = await self.visitor(), self.fields().get("for")
        if named and not re.fullmatch("[0-9a-f]{24}", named):
            raise OAuthError("invalid_request", "the link is cut short or changed. Ask your application for it again")
        meant = PERSON_PREFIX + named if named else None
        if person and meant in (None, person.key):
            self._show_form(person, self.service_of(person, plugin))
        else:
            await self.go_to_provider(ERRAND, {"plugin": plugin, "for": meant})

    def _show_form(self, person: Person, service: AccountService, mistake: str | None = None) -> None:
        action, form = _path(self, service.plugin), self.form_for(person)
        self.show(
            "connect.html",
            is_lister=_is_lister(person, service),
            person=person,
            service=service,
            mistake=mistake,
            action=action,
            form=form,
        )

    async def post(self, plugin: str) -> None:
        person = await self.poster()
        if not (service := self.service_of(person, plugin)).table.key:
            await self._go_to_service(person, service)
        elif _KEY.fullmatch(key := self.fields().get("key", "").removeprefix("\ufeff").strip()):
            await self.connect(person, service, AccountSecrets(token=key))
        else:
            self.set_status(400)
            rule = f"A key is one line of up to {MAX_KEY_LENGTH} ASCII characters. Copy it again."
            self._show_form(person, service, rule if key else "Enter your key.")

    async def _go_to_service(self, person: Person, service: AccountService) -> None:
        from mcphost.access.oauth.accounts import issuer  # Only a host that needs its libraries loads them.

        host, state, own = self.site.host, secrets.token_urlsafe(32), self.origin + _path(self, service.plugin)
        url, pending = await issuer.begin(service, own + "/callback", own + "/client.json", state)
        key, expires = self.trip_key(service.plugin, state), time.time() + VISIT_SECONDS
        sealed = host.accounts.lock(pending, person.key, service)
        await host.store.records(Connecting).put(Connecting(key=key, owner=person.key, expires=expires, sealed=sealed))
        self.redirect(url, status=303)


class ConnectedPage(_AccountsHandler):
    """Where a browser comes back from a service's authorization server."""

    async def get(self, plugin: str) -> None:
        from mcphost.access.oauth.accounts import issuer

        host, answer, person = self.site.host, self.fields(), await self.visitor()
        trip = await host.store.records(Connecting).take(self.trip_key(plugin, answer.get("state", "")))
        if not (person and trip):
            raise _stale()
        service = self.service_of(person, plugin)
        if not (pending := host.accounts.unlock(trip.sealed, issuer.PendingCode, person.key, service)):
            raise _stale()
        if "error" in answer:
            said = answer.get("error_description") or answer["error"]
            raise OAuthError("access_denied", f"{plugin} did not give access. It said: {said[:500]}", 403)
        await self.connect(person, service, await issuer.redeem(service, pending, answer))


class ClientDocument(PageHandler):
    """The client ID metadata document of one plugin, for an authorization server that registers no clients."""

    def get(self, plugin: str) -> None:
        from mcphost.access.oauth.accounts.issuer import client_metadata

        own = self.origin + _path(self, plugin)
        self.finish({"client_id": own + "/client.json", **client_metadata(own + "/callback")})
