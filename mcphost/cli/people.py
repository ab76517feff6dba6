"""`mcphost people`."""

from pathlib import Path
from typing import Any

import click

from mcphost.access.credentials import CredentialError
from mcphost.access.oauth.accounts.records import StoredAccount, disconnect
from mcphost.access.oauth.sign_in.people import grants_of, revoke_person, search_people
from mcphost.access.oauth.sign_in.records import Person
from mcphost.access.roles import Roles
from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, print_table, printable, timestamp
from mcphost.store import Store, open_store

people = click.Group("people", help="List the people who have signed in, and end their access.")


async def _describe(roles: Roles, store: Store, person: Person) -> dict[str, Any]:
    clients = [
        {
            "client_id": each.client_id,
            "name": each.client_name,
            "destination": each.destination,
            "resource": each.resource,
            "signed_in": timestamp(each.created),
            "expires": timestamp(each.expires),
        }
        for each in await grants_of(store, person.key)
    ]
    return {
        "id": person.key,
        "name": person.name,
        "email": person.email,
        "unverified_email": person.unverified_email,
        "subject": person.subject,
        "groups": person.groups,
        "roles": roles.names_for(person.key, person.groups, person.email),
        "last_seen": timestamp(person.seen),
        "clients": clients,
        "accounts": [
            {"plugin": each.plugin, "connected": timestamp(each.connected)}
            for each in await store.records(StoredAccount).list(person.key)
        ],
    }


@people.command("list")
@config_option
@json_option
@asynchronous
async def list_people(config_file: Path | None, as_json: bool) -> None:
    """List who has signed in, and the clients that still have their access."""
    roles = Roles(config := read_config(config_file))
    async with await open_store(config, serving=False) as store:
        everybody = sorted(await store.records(Person).list(), key=lambda each: each.name.casefold())
        found = [await _describe(roles, store, each) for each in everybody]
    if as_json:
        print_json(found)
        return
    rows = (
        [
            each["id"],
            each["name"],
            f"{each['unverified_email']} (unverified)" if each["unverified_email"] else each["email"],
            " ".join(each["roles"]),
            each["last_seen"],
            _clients_of(each),
            " ".join(account["plugin"] for account in each["accounts"]),
        ]
        for each in found
    )
    print_table(["id", "name", "email", "roles", "last_seen", "clients", "accounts"], rows, "Nobody has signed in.")


def _clients_of(person: dict[str, Any]) -> str:
    return "\n".join(f"{each['name']} ({each['destination']})" for each in person["clients"]) or "none"


async def _named(store: Store, who: str) -> list[Person]:
    if not (found := await search_people(store, who)):
        raise CredentialError("nobody with that id or address has signed in; see `mcphost people list`")
    return found


@people.command("disconnect")
@click.argument("who")
@click.argument("plugin", required=False)
@config_option
@json_option
@asynchronous
async def disconnect_accounts(who: str, plugin: str | None, config_file: Path | None, as_json: bool) -> None:
    """Drop the account that WHO has connected for PLUGIN, or all of their accounts. They stay signed in."""
    async with await open_store(read_config(config_file), serving=False) as store:
        dropped = [
            {"id": each.key, "name": each.name, "plugin": name}
            for each in await _named(store, who)
            for name in await disconnect(store, each.key, plugin)
        ]
    if not dropped:
        raise CredentialError("they have connected no such account; see `mcphost people list`")
    if as_json:
        print_json(dropped)
        return
    for each in dropped:
        click.echo(printable(f"Disconnected {each['plugin']} for {each['id']} ({each['name']})."))


@people.command()
@click.argument("who")
@config_option
@json_option
@asynchronous
async def revoke(who: str, config_file: Path | None, as_json: bool) -> None:
    """End every sign-in of WHO, an id or an address, within a second, and drop their accounts."""
    async with await open_store(read_config(config_file), serving=False) as store:
        found = await _named(store, who)
        ended = [{"id": each.key, "name": each.name, "ended": await revoke_person(store, each.key)} for each in found]
    if as_json:
        print_json(ended)
        return
    for each in ended:
        click.echo(printable(f"Revoked {each['id']} ({each['name']}). Sign-ins ended: {each['ended']}."))
    click.echo("They can sign in again for as long as the provider and a role let them.")
