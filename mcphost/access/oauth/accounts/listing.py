"""The account that `list_as` names, for a server that shows its lists to nobody but a person."""

from contextlib import aclosing

from mcphost.access.oauth.accounts.services import ServiceFailure
from mcphost.access.oauth.accounts.vault import AccountVault
from mcphost.access.oauth.sign_in.people import find_people
from mcphost.config import Config, ConfigError, PluginConfig
from mcphost.logs import Log
from mcphost.protocol.accounts import Account
from mcphost.store import Store, StoreError, open_store


class ListingAccounts:
    def __init__(self, store: Store, vault: AccountVault) -> None:
        self._store = store
        self._vault = vault
        self._people: dict[str, str] = {}  # the id that each `list_as` has led to, since a search reads everybody

    async def look_up(self, plugin: str, table: PluginConfig, refused: str | None) -> Account | str:
        """The account, or why there is none. `refused` is a token that the server has just turned away."""
        who = str(table.list_as)
        try:
            service = self._vault.service(plugin, table)
            ids = (
                [self._people[who]]
                if who in self._people
                else [each.key for each in await find_people(self._store, who)]
            )
            if len(ids) > 1:
                return f"list_as: several people have the address {who}; give an id from `mcphost people list`"
            found = await self._vault.find(ids[0], service) if ids else None
            if found and found[0].may_list and (account := await self._vault.account_for(ids[0], service, refused)):
                self._people[who] = ids[0]
                return account
        except (ServiceFailure, StoreError) as error:
            return f"list_as: {error}"
        self._people.pop(who, None)
        return f"list_as: {who} must connect an account for it, at this host's page /accounts/{plugin}"


async def look_up_beside_service(
    config: Config, log: Log, plugin: str, table: PluginConfig, refused: str | None
) -> Account | str:
    """The same for a command, whose own store is a temporary one."""
    try:
        async with await open_store(config, serving=False) as store, aclosing(AccountVault(store, log)) as vault:
            vault.use_key(vault.key_under(config))
            return await ListingAccounts(store, vault).look_up(plugin, table, refused)
    except (ConfigError, StoreError) as error:
        return f"list_as: {error}"
