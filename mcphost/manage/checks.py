"""The host's load checks on plugins that need not be live, with advice for their authors."""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path

import msgspec

from mcphost.config import Config, ConfigError
from mcphost.config.plugin import PLUGIN_NAME
from mcphost.hosting.catalog.pins import Change
from mcphost.hosting.discovery import config_of, mounts_of, name_for_file, provided_name
from mcphost.hosting.environments.installations import Installation
from mcphost.hosting.errors import NeedsSettings, PluginFailure
from mcphost.hosting.fleet import Fleet
from mcphost.hosting.kinds import NO_KIND_KEYS
from mcphost.hosting.process.sandbox_plan import denial_hint
from mcphost.hosting.report import PluginReport
from mcphost.manage.lint import advice_on
from mcphost.manage.offline_fleet import adjusted, inspecting, report_named


class Finding(msgspec.Struct):
    report: PluginReport
    changes: list[Change]  # from its pin
    advice: list[str]
    traceback: str | None


def finding_on(name: str, fleet: Fleet) -> Finding:
    report, supervisor = report_named(name, fleet), fleet.supervisors.get(name)
    manifest = supervisor and supervisor.release.manifest
    advice = [note for item in manifest.items for note in advice_on(item)] if manifest else []
    trace = supervisor.failure.traceback if supervisor and supervisor.failure else None
    return Finding(report, fleet.catalog.unpinned.get(name, []), advice, trace)


def _checked(name: str, fleet: Fleet) -> Finding:
    """A plugin that waits for its settings serves nothing, but its author is shown what it declares."""
    finding, supervisor = finding_on(name, fleet), fleet.supervisors.get(name)
    if supervisor and isinstance(supervisor.failure, NeedsSettings) and (manifest := supervisor.release.manifest):
        finding.report.warnings = list(manifest.warnings)
        for item in manifest.items:
            finding.report.add(item.kind.group, item.reported_name)
    return finding


async def check_named(config: Config, name: str) -> list[Finding]:
    enabled = adjusted(config, name, enabled=True) if name in config.plugins else config
    return await _inspect(enabled, [name], only=None, candidate=None)


async def _inspect(
    config: Config, names: Collection[str], *, only: Collection[str] | None, candidate: Installation | None
) -> list[Finding]:
    restored: list[str] = []
    async with inspecting(config, candidate=candidate, only=only, warn=restored.append) as fleet:
        findings = [_checked(name, fleet) for name in names]
    for finding in findings:
        finding.report.warnings += restored
    return findings


async def check_file(config: Config, file: Path) -> list[Finding]:
    """Check `file` alone, under the name that the configuration gives it, or else under the file's name."""
    configured = (
        name for name, table in config.plugins.items() if table.path and table.path.resolve() == file.resolve()
    )
    name = next(configured, name_for_file(file))
    config = adjusted(config, name, enabled=True, **NO_KIND_KEYS | {"path": file.absolute()})
    return await _try_out(config, [name], None)


async def check_candidate(config: Config, candidate: Installation) -> list[Finding]:
    """Check a built package and its mounts beside the other plugins, even if the configuration disables or replaces it.

    A command that is turned off is not tried: it may be only a library, or only its mounts may have its arguments.
    """
    names = [name for name in mounts_of(candidate.plugins, config) if config.plugins[name].enabled]
    for name in candidate.plugins:
        if not re.fullmatch(PLUGIN_NAME, name):
            raise PluginFailure(f"the entry point {name} must be 1 to 64 letters, digits, dots, dashes or underscores")
        table = config_of(name, config)
        may_be_left_off = candidate.scripts is not None and (bool(names) or not (table.enabled or table.object))
        if not may_be_left_off or (table.enabled and provided_name(name, table) == name):
            config = adjusted(config, name, enabled=True, plugin=None, **NO_KIND_KEYS)
            names.append(name)
    return await _try_out(config, sorted(names), candidate)


async def _try_out(config: Config, names: Collection[str], candidate: Installation | None) -> list[Finding]:
    unread = {name: cause for name in names if (cause := _unreadable_secret(config, name))}
    for name in unread:
        config = adjusted(config, name, settings={}, env={}, args=[])
    with contextlib.ExitStack() as afterwards:
        for name in names:
            if not (data_dir := config.state_dir / "data" / name).exists():
                afterwards.callback(_remove_if_empty, data_dir)
        findings = await _inspect(config, names, only=None if candidate else names, candidate=candidate)
    is_command = bool(candidate and candidate.scripts)  # It may well not start without its secrets.
    for report in (finding.report for finding in findings):
        if report.name in unread and (report.status != "failed" or is_command):
            report.status, report.error = "ok", None
            report.warnings.append(f"its settings were not checked here: {unread[report.name]}")
        elif is_command and report.error and " while " in report.error:
            report.error += (
                f"; its script did not answer as an MCP server: {_remedy(report.name, config, report.error)}"
            )
    return findings


def _remedy(name: str, config: Config, cause: str) -> str:
    if denial := denial_hint(config_of(name, config), cause):
        return denial["hint"]
    if re.search("ImportError|ModuleNotFoundError|AttributeError|TypeError", cause):
        return "if a library is too new for it, install it with a limit such as --with 'mcp<2'"
    return f"if it needs arguments or variables, set args or env under [plugins.{name}] and install again"


def _unreadable_secret(config: Config, name: str) -> str | None:
    """A service is often given secrets that the operator's shell is not."""
    try:
        for secret in config_of(name, config).secret_references():
            secret.read()
    except ConfigError as error:
        return str(error)
    return None


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
