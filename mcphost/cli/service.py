"""`mcphost status` and `mcphost reload`."""

from pathlib import Path
from typing import Any

import click

from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, print_table, printable, timestamp
from mcphost.hosting.reload_scope import ReloadScope
from mcphost.operations.plugins import FailedPlugin, Reload
from mcphost.operations.status import HostStatus, PluginStatus, Status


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
    for warning in host.rule_warnings:
        _print_note(warning.table, warning.message)


def _print_note(subject: str, note: str) -> None:
    click.echo(printable(f"{subject}: {note}"))


def _row(plugin: PluginStatus) -> list[Any]:
    incident = plugin.last_incident
    return [
        *(plugin.name, plugin.version, "asleep" if plugin.asleep else plugin.status, len(plugin.pids)),
        _megabytes(plugin.memory_bytes) if plugin.pids else None,
        *(plugin.restarts, plugin.calls),
        incident and f"{incident.id} at {timestamp(incident.time)}",
    ]


def _megabytes(size: int) -> str:
    return f"{size / 2**20:.0f} MB"


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--changed", is_flag=True, help="Restart only the plugins whose configuration or package has changed.")
@config_option
@json_option
@asynchronous
async def reload(names: tuple[str, ...], changed: bool, config_file: Path | None, as_json: bool) -> None:
    """Make the running service take up its configuration and restart the named plugins, or all, failing no call."""
    if names and changed:
        raise click.UsageError("give NAME or --changed, not both")
    config = read_config(config_file)
    reloaded = await Reload(ReloadScope(names or None, changed)).on_every_host(config.state_dir)
    failed = reloaded.failed
    hosts = await Status().ask(config.state_dir)
    plugins = [plugin for host in hosts for plugin in host.plugins]
    rule_warnings = list(dict.fromkeys(warning for host in hosts for warning in host.rule_warnings))
    notes = dict.fromkeys((plugin.name, note) for plugin in plugins for note in plugin.warnings)
    notes |= dict.fromkeys((name, "its changes wait for `mcphost reload --changed`") for name in reloaded.outdated)
    if as_json:
        warnings = [{"plugin": name, "message": note} for name, note in notes]
        chosen = {"restarted": reloaded.restarted} if names or changed else {}
        print_json({"ok": not failed, "failed": failed, "warnings": warnings, "rule_warnings": rule_warnings, **chosen})
    else:
        notes |= dict.fromkeys((warning.table, warning.message) for warning in rule_warnings)
        if not failed:
            which = ", ".join(reloaded.restarted) or "the host's settings alone"
            summary = f"Reloaded {which}" if names or changed else "Reloaded"
            click.echo(printable(f"{summary}, with warnings:" if notes else f"{summary}."))
        for name, note in notes:
            _print_note(name, note)
    if failed:
        raise click.ClickException(printable("; ".join(map(FailedPlugin.describe, failed))))
