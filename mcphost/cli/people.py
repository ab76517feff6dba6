"""`mcphost people`."""

from pathlib import Path
from typing import Any

import click

from mcphost.access.credentials import CredentialError
from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, print_table, printable, timestamp
from mcphost.operations.people import DisconnectAccounts, ListPeople, PersonReport, RevokePeople

people = click.Group("people", help="List the people who have signed in, and end their access.")


def _describe(report: PersonReport) -> dict[str, Any]:
    person = report.person
    clients = [
        {
            "client_id": each.client_id,
            "name": each.name,
            "destination": each.destination,
            "resource": each.resource,
            "signed_in": timestamp(each.signed_in),
            "expires": timestamp(each.expires),
        }
        for each in report.clients
    ]
    return {
        "id": person.key,
        "name": person.name,
        "email": person.email,
        "unverified_email": person.unverified_email,
        "subject": person.subject,
        "groups": person.groups,
        "roles": report.roles,
        "last_seen": timestamp(person.seen),
        "clients": clients,
        "accounts": [{"plugin": each.plugin, "connected": timestamp(each.connected)} for each in report.accounts],
    }


@people.command("list")
@config_option
@json_option
@asynchronous
async def list_people(config_file: Path | None, as_json: bool) -> None:
    """List who has signed in, and the clients that still have their access."""
    found = list(map(_describe, (await ListPeople().run_as_command(read_config(config_file))).people))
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


@people.command("disconnect")
@click.argument("who")
@click.argument("plugin", required=False)
@config_option
@json_option
@asynchronous
async def disconnect_accounts(who: str, plugin: str | None, config_file: Path | None, as_json: bool) -> None:
    """Drop the account that WHO has connected for PLUGIN, or all of their accounts. They stay signed in."""
    dropped = await DisconnectAccounts(who, plugin).run_as_command(read_config(config_file))
    if not dropped:
        raise CredentialError("they have connected no such account; see `mcphost people list`")
    if as_json:
        print_json(dropped)
        return
    for each in dropped:
        click.echo(printable(f"Disconnected {each.plugin} for {each.id} ({each.name})."))


@people.command()
@click.argument("who")
@config_option
@json_option
@asynchronous
async def revoke(who: str, config_file: Path | None, as_json: bool) -> None:
    """End every sign-in of WHO, an id or an address, within a second, and drop their accounts."""
    ended = await RevokePeople(who).run_as_command(read_config(config_file))
    if as_json:
        print_json(ended)
        return
    for each in ended:
        click.echo(printable(f"Revoked {each.id} ({each.name}). Sign-ins ended: {each.ended}."))
    click.echo("They can sign in again for as long as the provider and a role let them.")
