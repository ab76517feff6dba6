"""`mcphost status` and `mcphost reload`."""

from pathlib import Path
from typing import Any

import click

from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, print_table, printable, timestamp
from mcphost.config import Config
from mcphost.service.control import ask_service


@click.command()
@config_option
@json_option
@asynchronous
async def status(config_file: Path | None, as_json: bool) -> None:
    """Show each running host, and its plugins' state, memory, restarts, calls and last incident."""
    hosts = await ask_service(read_config(config_file).state_dir, "status")
    unavailable = [host for host in hosts if host["state"] == "ready" and not host["store_is_up"]]
    for host in unavailable:
        host["state"] = "unavailable"
    if as_json:
        print_json({"hosts": hosts})
    else:
        for host in hosts:
            if host is not hosts[0]:
                click.echo()
            _print_host(host)
    if unavailable:
        raise click.exceptions.Exit(1)


def _print_host(host: dict[str, Any]) -> None:
    click.echo(f"mcphost {host['version']} is {host['state']}" + (f" at {host['url']}" if host["url"] else ""))
    click.echo(
        f"Process {host['pid']}, since {timestamp(host['started'])}, {_megabytes(host['memory_bytes'])}, "
        f"connections: {host['connections']}"
    )
    for protection in host["missing_protections"]:
        click.echo(f"Missing from the sandbox on this system: {protection}")
    if host["state"] == "starting":
        return
    if not host["store_is_up"]:
        click.echo("The store does not answer.")
    click.echo()
    headers = ["Plugin", "Version", "State", "Processes", "Memory", "Restarts", "Calls", "Last incident"]
    print_table(headers, map(_row, host["plugins"]), "No plugins.")
    for plugin in host["plugins"]:
        for note in filter(None, [plugin["error"], *plugin["warnings"]]):
            _print_note(plugin["name"], note)


def _print_note(plugin: str, note: str) -> None:
    click.echo(printable(f"{plugin}: {note}"))


def _row(plugin: dict[str, Any]) -> list[Any]:
    incident = plugin["last_incident"]
    return [
        *(plugin[key] for key in ("name", "version", "status")),
        len(plugin["pids"]),
        _megabytes(plugin["memory_bytes"]) if plugin["pids"] else None,
        plugin["restarts"],
        plugin["calls"],
        incident and f"{incident['id']} at {timestamp(incident['time'])}",
    ]


def _megabytes(size: int) -> str:
    return f"{size / 2**20:.0f} MB"


@click.command()
@config_option
@json_option
@asynchronous
async def reload(config_file: Path | None, as_json: bool) -> None:
    """Make the running service take up its configuration and plugins anew, failing no call."""
    config = read_config(config_file)
    failed = await reload_service(config)
    plugins = [plugin for host in await ask_service(config.state_dir, "status") for plugin in host["plugins"]]
    notes = dict.fromkeys((plugin["name"], note) for plugin in plugins for note in plugin["warnings"])
    if as_json:
        warnings = [{"plugin": name, "message": note} for name, note in notes]
        print_json({"ok": not failed, "failed": failed, "warnings": warnings})
    else:
        if not failed:
            click.echo("Reloaded, with warnings:" if notes else "Reloaded.")
        for name, note in notes:
            _print_note(name, note)
    if failed:
        raise click.ClickException(describe_failures(failed))


async def reload_service(config: Config) -> list[dict[str, Any]]:
    """Reload every host, and return what failed: `plugin`, `cause`, `old_version_serves`. Raises as ask_service."""
    hosts = await ask_service(config.state_dir, "reload")
    return list({failure["plugin"]: failure for host in hosts for failure in host["failed"]}.values())


def describe_failures(failed: list[dict[str, Any]]) -> str:
    def describe(failure: dict[str, Any]) -> str:
        outcome = "the old version goes on serving" if failure["old_version_serves"] else "it is not served"
        return f"{failure['plugin']} failed to load, and {outcome}: {' '.join(failure['cause'].splitlines())}"

    return printable("; ".join(map(describe, failed)))
