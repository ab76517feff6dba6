"""`mcphost plugins`."""

from pathlib import Path
from typing import Any

import click

from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.inspection import inspecting
from mcphost.cli.output import print_json, print_table, printable
from mcphost.hosting.items import Kind
from mcphost.hosting.report import PluginReport

_LISTED = ("name", "distribution", "version", "status", "error", "tools", "resources", "prompts", "warnings")


@click.group()
def plugins() -> None:
    """List, write, check, install and pin plugins."""


def _summary(report: PluginReport) -> dict[str, Any]:
    return {name: getattr(report, name) for name in _LISTED}


def _print_notes(report: PluginReport) -> None:
    for note in filter(None, [report.error, *report.warnings]):
        click.echo(printable(f"{report.name}: {note}"))


@plugins.command("list")
@config_option
@json_option
@asynchronous
async def list_all(config_file: Path | None, as_json: bool) -> None:
    """Load and check every plugin, and say what each offers."""
    async with inspecting(read_config(config_file)) as host:
        reports = host.fleet.reports()
    if as_json:
        print_json([_summary(report) for report in reports])
        return
    rows = [
        [r.name, r.distribution, r.version, r.status, len(r.tools), len(r.resources), len(r.prompts)] for r in reports
    ]
    headers = ["name", "distribution", "version", "status", "tools", "resources", "prompts"]
    print_table(headers, rows, "No plugins are installed. Try: mcphost plugins new hello")
    for report in reports:
        _print_notes(report)


@plugins.command()
@click.argument("name")
@config_option
@json_option
@asynchronous
async def show(name: str, config_file: Path | None, as_json: bool) -> None:
    """Show one plugin's items with their scopes and schemas, and the settings that it takes."""
    async with inspecting(read_config(config_file), [name]) as host:
        if not (reports := host.fleet.reports()):
            raise click.ClickException(f"no plugin is called {name}; see `mcphost plugins list`")
        supervisor = host.fleet.supervisors.get(name)
        items = [item for kind in Kind for item in host.fleet.catalog.items[kind].values()]
    manifest = supervisor.release.manifest if supervisor else None
    settings = manifest.settings.schema if manifest and manifest.settings else None
    trace = supervisor.failure.traceback if supervisor and supervisor.failure else None
    report = reports[0]
    if as_json:
        details = [{"kind": item.kind.noun, "scopes": item.scopes, **item.listing} for item in items]
        print_json(_summary(report) | {"items": details, "settings": settings, "traceback": trace})
    else:
        click.echo(printable(" ".join(filter(None, [name, report.distribution, report.version, f"({report.status})"]))))
        rows = [
            [i.kind.noun, i.key, _fields(i.listing.get("inputSchema")), " ".join(i.scopes), _gist(i.listing)]
            for i in items
        ]
        print_table(["kind", "name", "arguments", "scopes", "description"], rows, "It serves nothing.")
        if settings:
            click.echo(printable(f"Settings: {_fields(settings)}"))
        _print_notes(report)
        if trace:
            click.echo(printable(trace))
    if report.status == "failed":
        raise click.exceptions.Exit(1)


def _fields(schema: dict[str, Any] | None) -> str:
    required = (schema or {}).get("required", [])
    return ", ".join(name if name in required else f"[{name}]" for name in (schema or {}).get("properties", {}))


def _gist(listing: dict[str, Any]) -> str:
    return str(listing.get("description", "")).partition("\n")[0]
