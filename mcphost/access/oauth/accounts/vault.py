"""Keeping people's accounts: each is encrypted for one person, plugin and service, and refreshed by one host."""

import asyncio
import base64
import math
import secrets
import time
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from mcphost.access.oauth.accounts.master_key import read_master_key
from mcphost.access.oauth.accounts.records import AccountSecrets, StoredAccount, account_key
from mcphost.access.oauth.accounts.services import AccountService, ServiceFailure
from mcphost.access.oauth.sign_in.people import keep_person_until
from mcphost.access.sealing import seal, unseal
from mcphost.access.secrets import derived
from mcphost.background import TaskSet
from mcphost.config import Config, PluginConfig
from mcphost.logs import Log
from mcphost.protocol.accounts import Account
from mcphost.protocol.errors import Refusal
from mcphost.store import Store, StoreError

UNUSED_SECONDS = 30 * 86400  # after which an account is dropped
# A refresh token may be good only once, so an answer that is given up on costs the account. Only calls give up early.
REFRESH_SECONDS = 60
LEASE_SECONDS = REFRESH_SECONDS + 15  # for which other hosts leave a refresh to the one that began it
WAIT_SECONDS = 10  # that a call waits for a refresh
SPARE_WAIT_SECONDS = 1  # the same, if its token is still good
SAVE_SECONDS = 3600  # for which new tokens are held while the store is down
_RETRY_SECONDS = 0.25
_POLL_SECONDS = 0.05
_DAY = 86400

T = TypeVar("T")


class AccountVault:
    """Its methods may raise StoreError."""

    def __init__(self, store: Store, log: Log) -> None:
        self._store = store
        self._records = store.records(StoredAccount)
        self._log = log
        self._master_key = ""
        self._services: dict[str, AccountService] = {}
        self._refreshes: dict[tuple[str, str], asyncio.Task[AccountSecrets | None]] = {}  # by account and old seal
        self._tasks = TaskSet()
        self._is_closing = False

    def key_under(self, config: Config) -> str:
        """What to pass to `use_key`. A host with no per-user plugin needs none. Raises ConfigError."""
        return read_master_key(config) if config.has_accounts else self._master_key

    def use_key(self, master_key: str) -> None:
        self._log.hide(master_key)
        self._master_key = master_key

    async def aclose(self) -> None:
        """A refresh token may be good only once, so its successor must reach the store."""
        self._is_closing = True
        await self._tasks.wait(LEASE_SECONDS)
        self._tasks.cancel()

    def service(self, plugin: str, table: PluginConfig) -> AccountService:
        """Its secrets are read once for each load of the plugin. Raises ServiceFailure."""
        if not (known := self._services.get(plugin)) or known.table is not table:
            known = self._services[plugin] = AccountService.of(plugin, table)
            self._log.hide(known.client_secret or "")
        return known

    def lock(self, value: msgspec.Struct, person_id: str, service: AccountService) -> str:
        binding = [type(value).__name__, service.terms]
        return seal(self._key_of(person_id), msgspec.json.encode(value).decode(), binding, 10**12)

    def unlock(self, sealed: str, shape: type[T], person_id: str, service: AccountService) -> T | None:
        """None if it was locked for another person, plugin or service, or with another key."""
        try:
            text, _ = unseal(self._key_of(person_id), sealed, [shape.__name__, service.terms])
        except Refusal:
            return None
        return msgspec.json.decode(text or "", type=shape)

    def _key_of(self, person_id: str) -> bytes:
        assert self._master_key
        return base64.urlsafe_b64decode(derived(self._master_key, f"accounts {person_id}") + "=")

    async def connect(
        self, person_id: str, service: AccountService, held: AccountSecrets, *, may_list: bool = False
    ) -> None:
        now = time.time()
        stored = StoredAccount(
            key=account_key(person_id, service.plugin),
            owner=person_id,
            expires=now + UNUSED_SECONDS,
            plugin=service.plugin,
            id=secrets.token_hex(16),
            connected=now,
            may_list=may_list,
            sealed=self.lock(held, person_id, service),
        )
        await self._keep_owner(stored)
        await self._records.put(stored)

    async def _keep_owner(self, stored: StoredAccount) -> None:
        """`people revoke` finds an account through its person, who must therefore outlast its new expiry."""
        await keep_person_until(self._store, str(stored.owner), time.time() + UNUSED_SECONDS + _DAY)

    async def find(self, person_id: str, service: AccountService) -> tuple[StoredAccount, AccountSecrets] | None:
        stored = await self._records.get(account_key(person_id, service.plugin))
        held = stored and self.unlock(stored.sealed, AccountSecrets, person_id, service)
        return (stored, held) if stored and held else None

    async def note_refusal(self, person_id: str, plugin: str, account_id: str) -> None:
        stored = await self._records.get(account_key(person_id, plugin))
        if stored and stored.id == account_id and not stored.was_refused and stored.refreshing_until < time.time():
            await self._records.swap(stored.key, stored, replace(stored, was_refused=True))

    async def account_for(self, person_id: str, service: AccountService, refused: str | None = None) -> Account | None:
        """None if the person must connect. `refused` is a token that the service has just turned away.

        Raises ServiceFailure.
        """
        while found := await self.find(person_id, service):
            (stored, held), now = found, time.time()
            is_usable = held.token != refused and now < (held.expires or math.inf)
            if held.refresh_token and not (is_usable and now < (held.due or math.inf)):
                try:
                    seconds = SPARE_WAIT_SECONDS if is_usable else WAIT_SECONDS
                    if (renewed := await self._share_refresh(stored, held, service, seconds)) is None:
                        continue
                    held = renewed
                except ServiceFailure as failure:
                    if not is_usable:
                        raise
                    self._log.warning("account_not_refreshed", plugin=service.plugin, cause=str(failure))
            elif not is_usable:
                return None
            elif (stored.expires or now) < now + UNUSED_SECONDS - _DAY and stored.refreshing_until < now:
                await self._keep_owner(stored)
                await self._records.swap(stored.key, stored, replace(stored, expires=now + UNUSED_SECONDS))
            self._log.secrets.add_passing(held.token, service.plugin)
            return service.account(stored.id, held.token)
        return None

    async def _share_refresh(
        self, stored: StoredAccount, held: AccountSecrets, service: AccountService, seconds: float
    ) -> AccountSecrets | None:
        """This host's calls wait for one task, which goes on if they give up."""
        if (task := self._refreshes.get(key := (stored.key, stored.sealed))) is None or task.done():
            task = self._refreshes[key] = self._tasks.start(self._refresh(stored, held, service))
            task.add_done_callback(lambda done: self._forget(key, done))
        await asyncio.wait([task], timeout=seconds)
        if not task.done() or task.cancelled():
            raise ServiceFailure(f"its refresh has not ended within {seconds} s")
        return task.result()

    def _forget(self, key: tuple[str, str], task: asyncio.Task[AccountSecrets | None]) -> None:
        if self._refreshes.get(key) is task:
            del self._refreshes[key]
        if not task.cancelled():
            task.exception()  # so that asyncio does not log it as never retrieved

    async def _refresh(
        self, stored: StoredAccount, held: AccountSecrets, service: AccountService
    ) -> AccountSecrets | None:
        """None if the record is to be read again. Each write is a swap, so none undoes a disconnection."""
        from mcphost.access.oauth.accounts import issuer  # Only a host that needs its libraries loads them.

        if stored.refreshing_until > time.time():
            return await self._await_other_host(stored, service)
        await self._keep_owner(stored)
        leased = replace(stored, refreshing_until=time.time() + LEASE_SECONDS)
        if not await self._records.swap(stored.key, stored, leased):
            return None
        try:
            renewed = await issuer.refresh(service, held, REFRESH_SECONDS)
        except issuer.GrantEnded as cause:
            self._log.info("account_ended", caller=stored.owner, plugin=service.plugin, cause=str(cause))
            await self._records.swap(stored.key, leased, None)
            return None
        except ServiceFailure:
            await self._records.swap(stored.key, leased, stored)
            raise
        sealed, expires = self.lock(renewed, stored.owner, service), time.time() + UNUSED_SECONDS
        new = replace(stored, sealed=sealed, was_refused=False, refreshing_until=0, expires=expires)
        self._log.info("account_refreshed", caller=stored.owner, plugin=service.plugin)
        return renewed if await self._save(stored, new) else None

    async def _save(self, old: StoredAccount, new: StoredAccount) -> bool:
        """False if the account has changed. A lapsed lease is no change, since these are still its only good tokens."""
        deadline = time.monotonic() + SAVE_SECONDS
        while True:
            try:
                if not (latest := await self._records.get(old.key)) or latest.sealed != old.sealed:
                    return False
                if await self._records.swap(old.key, latest, new):
                    return True
            except StoreError:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)

    async def _await_other_host(self, stored: StoredAccount, service: AccountService) -> AccountSecrets | None:
        while (latest := await self._records.get(stored.key)) == stored and time.time() < stored.refreshing_until:
            if self._is_closing:
                raise ServiceFailure("the host is stopping")
            await asyncio.sleep(_POLL_SECONDS)
        if latest and latest.id == stored.id and latest.sealed != stored.sealed:
            return self.unlock(latest.sealed, AccountSecrets, stored.owner, service)
        return None
