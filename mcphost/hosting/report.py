"""What operators are told about a plugin."""

from typing import Any, Literal

from msgspec import Struct

from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.catalog.items import Item, Kind
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import NeedsSettings
from mcphost.hosting.supervision.supervisor import Supervisor
from mcphost.protocol.uris import plain_spelling


class PluginReport(Struct, kw_only=True):
    name: str
    distribution: str | None
    version: str | None
    status: Literal["ok", "failed", "disabled"]
    error: str | None = None
    tools: list[str] = []
    resources: list[str] = []
    prompts: list[str] = []
    warnings: list[str] = []
    pids: list[int] = []
    calls: int = 0
    restarts: int = 0
    last_incident: dict[str, Any] | None = None

    def add(self, item: Item) -> None:
        is_uri = item.kind in (Kind.RESOURCE, Kind.TEMPLATE)
        getattr(self, item.kind.group).append(plain_spelling(item.own_key) if is_uri else item.key)


def report_on(spec: PluginSpec, supervisor: Supervisor | None, catalog: Catalog) -> PluginReport:
    spec = supervisor.release.spec if supervisor else spec
    report = PluginReport(name=spec.name, distribution=spec.distribution, version=spec.version, status="disabled")
    if supervisor is None:
        report.warnings = [] if spec.is_provided else [str(spec.problem)]
        return report
    failure, manifest = supervisor.failure, supervisor.release.manifest
    report.status = "disabled" if isinstance(failure, NeedsSettings) else "failed" if failure else "ok"
    report.error = failure.cause if failure else None
    report.pids = [process.pid for process in supervisor.release.processes if process.pid]
    report.calls, report.restarts, report.last_incident = (
        supervisor.calls,
        supervisor.restarts,
        supervisor.last_incident,
    )
    if manifest and supervisor.is_listed:
        report.warnings = manifest.warnings + catalog.held_back.get(spec.name, [])
        for item in manifest.items:
            if catalog.items[item.kind].get(item.key) is item:
                report.add(item)
    return report
