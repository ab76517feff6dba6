"""`mcphost tokens` and `mcphost clients`."""

import asyncio
import contextlib
import re
import sys
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from mcphost.access.credentials import CredentialError
from mcphost.access.secrets import digest_of
from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, print_table, printable, timestamp
from mcphost.config import Config, ConfigError
from mcphost.operations.credentials import CreateCredential, RevokeCredential, RotateCredential
from mcphost.protocol.principal import ALL_SCOPES
from mcphost.store import Credential, CredentialKind, StoreError, open_store

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SCOPE_CHECK_SECONDS = 5
_LIMIT = click.IntRange(1, 2**53)
# What each kind's id and secret are called.
_NAMES = {"token": ("id", "token"), "client": ("client_id", "client_secret")}


def duration(text: str) -> int:
    if text.strip() == "0":
        return 0
    if not (found := re.fullmatch(r"([0-9]{1,5})([smhdw])", text.strip().lower())):
        raise ValueError(f"{text!r} is not a duration such as 90s, 15m, 12h or 30d")
    return int(found[1]) * _UNIT_SECONDS[found[2]]


def moment(text: str) -> float:
    if text.strip().isdecimal():
        raise ValueError(f"{text!r} has no unit: give a duration such as 30d, or a date such as 2031-01-31")
    try:
        when = time.time() + duration(text)
    except ValueError:
        when = 0.0
        with contextlib.suppress(ValueError):
            date = datetime.fromisoformat(text)
            when = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    if not time.time() < when < datetime(9999, 1, 1, tzinfo=UTC).timestamp():
        raise ValueError(f"{text!r} is neither a duration such as 30d nor a future date such as 2031-01-31")
    return when


def _describe(credential: Credential) -> dict[str, Any]:
    return {
        "id": credential.id,
        _NAMES[credential.kind][0]: credential.id,
        "name": credential.name,
        "principal": credential.principal_id,
        "scopes": credential.scopes,
        "roles": credential.roles,
        "status": credential.status(time.time()),
        "created": timestamp(credential.created),
        "expires": timestamp(credential.expires),
        "requests_per_minute": credential.requests_per_minute,
        "tools_per_minute": credential.tools_per_minute,
    }


def _show_secret(kind: CredentialKind, identifier: str, secret: str) -> None:
    id_name, secret_name = _NAMES[kind]
    click.echo(f"{id_name}: {identifier}\n{secret_name}: {secret}\nKeep it now: it cannot be shown again.")


async def _warn_of_unused_scopes(config: Config, scopes: Iterable[str]) -> None:
    """The credential exists by now, so nothing here may fail the command."""
    if not (doubtful := [scope for scope in scopes if scope != ALL_SCOPES and scope not in config.plugins]):
        return
    # These load most of the host, which the other commands here can do without.
    from mcphost.access.policy import METRICS_SCOPE
    from mcphost.cli.plugins.running import running_offers
    from mcphost.manage.scopes import scope_warnings

    try:
        async with asyncio.timeout(_SCOPE_CHECK_SECONDS):
            warnings = await scope_warnings(config, doubtful, await running_offers(config), [METRICS_SCOPE])
    except (ConfigError, StoreError, OSError) as error:
        cause = "the plugins are slow to load" if isinstance(error, TimeoutError) else error
        warnings = [f"could not check that anything has the scope {' or '.join(doubtful)}: {cause}"]
    for warning in warnings:
        click.echo(printable(f"Warning: {warning}"), err=True)


def _commands_for(kind: CredentialKind, summary: str) -> click.Group:
    group = click.Group(f"{kind}s", help=summary)

    @group.command(help=f"Create a {kind}. Its secret is shown once.")
    @click.argument("name")
    @click.option("--scope", "scopes", multiple=True, help="A scope to grant; repeat for more.")
    @click.option("--role", "roles", multiple=True, help="A role to give. With no scope or role, it has all scopes.")
    @click.option("--expires", type=moment, metavar="WHEN", help="A duration such as 30d, or a date (UTC).")
    @click.option("--requests-per-minute", type=_LIMIT, metavar="N", help="Its own limit, in its own window.")
    @click.option("--tools-per-minute", type=_LIMIT, metavar="N", help="Its own limit on tool calls.")
    @config_option
    @json_option
    @asynchronous
    async def create(config_file: Path | None, as_json: bool, **terms: Any) -> None:
        config = read_config(config_file)
        issued = await CreateCredential(kind, **terms).run_as_command(config)
        credential, secret = issued.credential, issued.secret
        if kind == "client" and not config.oauth.enabled:
            click.echo("This client can get no token until oauth.enabled is true.", err=True)
        if as_json:
            print_json(_describe(credential) | {_NAMES[kind][1]: secret})
        else:
            has_all = ALL_SCOPES in credential.scopes
            shown = "all (narrow them with --scope)" if has_all else " ".join(credential.scopes) or "none of its own"
            click.echo(f"scopes: {shown}" + (f"\nroles: {' '.join(credential.roles)}" if credential.roles else ""))
            click.echo(f"expires: {timestamp(credential.expires) or 'never'}")
            _show_secret(kind, credential.id, secret)
        await _warn_of_unused_scopes(config, credential.scopes)

    @group.command("list", help=f"List the stored {kind}s.")
    @config_option
    @json_option
    @asynchronous
    async def list_all(config_file: Path | None, as_json: bool) -> None:
        async with await open_store(read_config(config_file), serving=False) as store:
            found = [_describe(credential) for credential in await store.credentials(kind)]
        if as_json:
            print_json(found)
            return
        columns = ["id", "name", "scopes", "status", "created", "expires"]
        optional = ("roles", "requests_per_minute", "tools_per_minute")
        columns += [name for name in optional if any(each[name] for each in found)]
        shown = [each | {name: " ".join(each[name]) for name in ("scopes", "roles")} for each in found]
        rows = ([each[name] for name in columns] for each in shown)
        print_table(columns, rows, f"No {kind}s. Make one with: mcphost {kind}s create NAME")

    @group.command(help=f"Give a {kind} a new secret. Its principal, and so its data, stays the same.")
    @click.argument("identifier", metavar="ID")
    @click.option("--overlap", type=duration, default="1h", show_default=True, help="How long the old secret works.")
    @config_option
    @json_option
    @asynchronous
    async def rotate(identifier: str, overlap: int, config_file: Path | None, as_json: bool) -> None:
        secret = (await RotateCredential(kind, identifier, overlap).run_as_command(read_config(config_file))).secret
        if as_json:
            print_json(dict(zip(_NAMES[kind], (identifier, secret), strict=True)))
        else:
            _show_secret(kind, identifier, secret)

    @group.command(help=f"Revoke a {kind} for good. A running host refuses it within a second.")
    @click.argument("identifier", metavar="ID")
    @config_option
    @json_option
    @asynchronous
    async def revoke(identifier: str, config_file: Path | None, as_json: bool) -> None:
        credential = await RevokeCredential(kind, identifier).run_as_command(read_config(config_file))
        if as_json:
            print_json(_describe(credential) | {"status": "revoked"})
        else:
            click.echo(f"Revoked {kind} {credential.id} ({credential.name}).")

    return group


tokens = _commands_for("token", "Manage tokens.")
clients = _commands_for("client", "Manage OAuth clients.")


@tokens.command("hash")
@config_option
@json_option
@asynchronous
async def hash_token(config_file: Path | None, as_json: bool) -> None:
    """Read a token of your own from standard input, and print its entry for auth.token_hashes."""
    typed = click.prompt("Token", hide_input=True, err=True) if sys.stdin.isatty() else None
    token = (typed or sys.stdin.buffer.read(2**16).decode("utf-8-sig", errors="replace")).strip()
    if not (token and token.isascii() and token.isprintable()):
        raise CredentialError("give one token, in printable ASCII, on standard input")
    if as_json:
        print_json({"hash": digest_of(token)})
    else:
        click.echo(digest_of(token))
