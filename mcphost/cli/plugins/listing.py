"""`mcphost plugins list` and `show`."""

from pathlib import Path
from typing import Any

import click

from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json, print_table
from mcphost.cli.plugins.printing import print_heading, print_notes, say, summary
from mcphost.cli.plugins.running import running_offers
from mcphost.manage.checks import finding_on
from mcphost.manage.offline_fleet import inspecting


@click.command("list")
@config_option
@json_option
@asynchronous
async def list_all(config_file: Path | None, as_json: bool) -> None:
    """Load and check every plugin, and say what each offers."""
    config = read_config(config_file)
    async with inspecting(config, running=await running_offers(config)) as fleet:
        findings = [finding_on(report.name, fleet) for report in fleet.reports()]
    if as_json:
        print_json([summary(finding) for finding in findings])
        return
    rows = [
        [r.name, r.distribution, r.version, r.status, len(r.tools), len(r.resources), len(r.prompts)]
        for r in (finding.report for finding in findings)
    ]
    headers = ["name", "distribution", "version", "status", "tools", "resources", "prompts"]
    print_table(headers, rows, "No plugins are installed. Try: mcphost plugins new hello")
    for finding in findings:
        print_notes(finding)


@click.command()
@click.argument("name")
@config_option
@json_option
@asynchronous
async def show(name: str, config_file: Path | None, as_json: bool) -> None:
    """Show one plugin's items with their scopes and schemas, and the settings that it takes."""
    config = read_config(config_file)
    # Every plugin is loaded, since others may hold its names.
    async with inspecting(config, running=await running_offers(config)) as fleet:
        finding, supervisor = finding_on(name, fleet), fleet.supervisors.get(name)
        items = [item for of_kind in fleet.catalog.items.values() for item in of_kind.values() if item.plugin == name]
    manifest = supervisor.release.manifest if supervisor else None
    settings = manifest.settings.schema if manifest and manifest.settings else None
    if as_json:
        details = [{"kind": item.kind.noun, **item.listing, "scopes": item.scopes} for item in items]
        print_json(summary(finding) | {"items": details, "settings": settings, "traceback": finding.traceback})
    else:
        print_heading(finding)
        rows = [
            [i.kind.noun, i.key, _fields(i.listing.get("inputSchema")), " ".join(i.scopes), _gist(i.listing)]
            for i in items
        ]
        print_table(["kind", "name", "arguments", "scopes", "description"], rows, "It serves nothing.")
        if settings:
            say(f"Settings: {_fields(settings)}")
        print_notes(finding)
        if finding.traceback:
            say(finding.traceback)
    if finding.report.status == "failed":
        raise click.exceptions.Exit(1)


def _fields(schema: dict[str, Any] | None) -> str:
    required = (schema or {}).get("required", [])
    return ", ".join(name if name in required else f"[{name}]" for name in (schema or {}).get("properties", {}))


def _gist(listing: dict[str, Any]) -> str:
    return str(listing.get("description", "")).partition("\n")[0]
