"""`mcphost status` and `mcphost reload`."""

from pathlib import Path
from typing import Any

import click

from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, print_table, printable, timestamp
from mcphost.service.operations import FailedPlugin, HostStatus, PluginStatus, Reload, Status


@click.command()
@config_option
@json_option
@asynchronous
async def status(config_file: Path | None, as_json: bool) -> None:
    """Show each running host, and its plugins' state, memory, restarts, calls and last incident."""
    hosts = await Status().ask(read_config(config_file).state_dir)
    if as_json:
        print_json({"hosts": hosts})
    else:
        for host in hosts:
            if host is not hosts[0]:
                click.echo()
            _print_host(host)
    if any(host.state == "unavailable" for host in hosts):
        raise click.exceptions.Exit(1)


def _print_host(host: HostStatus) -> None:
    click.echo(f"mcphost {host.version} is {host.state}" + (f" at {host.url}" if host.url else ""))
    click.echo(
        f"Process {host.pid}, since {timestamp(host.started)}, {_megabytes(host.memory_bytes)}, "
        f"connections: {host.connections}"
    )
    for protection in host.missing_protections:
        click.echo(f"Missing from the sandbox on this system: {protection}")
    if host.state == "starting":
        return
    if not host.store_is_up:
        click.echo("The store does not answer, or refuses writes.")
    click.echo()
    headers = ["Plugin", "Version", "State", "Processes", "Memory", "Restarts", "Calls", "Last incident"]
    print_table(headers, map(_row, host.plugins), "No plugins.")
    for plugin in host.plugins:
        for note in filter(None, [plugin.error, *plugin.warnings]):
            _print_note(plugin.name, note)


def _print_note(plugin: str, note: str) -> None:
    click.echo(printable(f"{plugin}: {note}"))


def _row(plugin: PluginStatus) -> list[Any]:
    incident = plugin.last_incident
    return [
        *(plugin.name, plugin.version, plugin.status, len(plugin.pids)),
        _megabytes(plugin.memory_bytes) if plugin.pids else None,
        *(plugin.restarts, plugin.calls),
        incident and f"{incident.id} at {timestamp(incident.time)}",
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
    failed = await Reload().failures(config.state_dir)
    plugins = [plugin for host in await Status().ask(config.state_dir) for plugin in host.plugins]
    notes = dict.fromkeys((plugin.name, note) for plugin in plugins for note in plugin.warnings)
    if as_json:
        warnings = [{"plugin": name, "message": note} for name, note in notes]
        print_json({"ok": not failed, "failed": failed, "warnings": warnings})
    else:
        if not failed:
            click.echo("Reloaded, with warnings:" if notes else "Reloaded.")
        for name, note in notes:
            _print_note(name, note)
    if failed:
        raise click.ClickException(printable("; ".join(map(_describe, failed))))


def _describe(failure: FailedPlugin) -> str:
    outcome = "the old version goes on serving" if failure.old_version_serves else "it is not served"
    return f"{failure.plugin} failed to load, and {outcome}: {' '.join(failure.cause.splitlines())}"
