"""`mcphost plugins install`, `upgrade` and `uninstall`."""

from pathlib import Path

import click

from mcphost.audit import actor_at_shell, open_trail
from mcphost.cli.common import asynchronous, config_option, read_config
from mcphost.cli.plugins.printing import print_notes, say, show_progress
from mcphost.cli.plugins.running import interruptible, reload_if_running
from mcphost.config import Config
from mcphost.hosting.discovery import config_of, mounts_of, provided_name
from mcphost.hosting.environments.installations import Installation
from mcphost.hosting.errors import PluginFailure
from mcphost.manage.checks import Finding
from mcphost.manage.installer import Installer
from mcphost.manage.sources import added_requirement, to_remember


def installer_for(config: Config) -> Installer:
    return Installer(config, show_progress, lambda scope: reload_if_running(config, scope))


@click.command()
@click.argument("spec")
@click.option("--with", "added", multiple=True, metavar="REQUIREMENT", help="Also install this, such as 'mcp<2'.")
@config_option
@asynchronous
async def install(spec: str, added: tuple[str, ...], config_file: Path | None) -> None:
    """Install SPEC (a folder, wheel, git URL or requirement) in an environment of its own."""
    config = read_config(config_file)
    with interruptible():
        source, requirements = to_remember(spec), list(map(added_requirement, added))
        installation, findings = await installer_for(config).install(source, requirements)
        await _record("plugin.installed", config, installation)
        _report("Installed", config, installation, findings)


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@config_option
@asynchronous
async def upgrade(names: tuple[str, ...], config_file: Path | None) -> None:
    """Install the named plugins, or all, anew from where they came from."""
    config = read_config(config_file)
    installer, failures = installer_for(config), []
    if not (installations := installer.installations(names)):
        say("Nothing has been installed with `mcphost plugins install`.")
    with interruptible():
        for each in installations:
            try:
                installation, findings = await installer.install(each.source, each.added, each.distribution)
                await _record("plugin.upgraded", config, installation)
                _report("Upgraded to", config, installation, findings)
            except PluginFailure as failure:
                failures.append(failure.cause)
    if failures:
        raise PluginFailure("; ".join(failures))


@click.command()
@click.argument("name")
@config_option
@asynchronous
async def uninstall(name: str, config_file: Path | None) -> None:
    """Remove a plugin's package and environment. Its data stays."""
    config = read_config(config_file)
    installer = installer_for(config)
    [found] = installer.installations([name])
    with interruptible():
        await installer.uninstall(found.distribution)
        await _record("plugin.uninstalled", config, found)
    say(f"Uninstalled {_described(found)}. Data stays in {config.state_dir / 'data'}.")
    for mount in mounts_of(found.plugins, config):
        say(f"[plugins.{mount}] still names it; remove that table.")


async def _record(action: str, config: Config, installation: Installation) -> None:
    """Its source is left out, since a URL may hold a password."""
    details = {"distribution": installation.distribution, "version": installation.version}
    async with open_trail(config) as trail:
        for name in installation.plugins:
            trail.record(action, actor_at_shell(), name, details=details, plugin=name)


def _described(installation: Installation) -> str:
    return f"{installation.distribution} {installation.version} ({', '.join(installation.plugins)})"


def _report(verb: str, config: Config, installation: Installation, findings: list[Finding]) -> None:
    say(f"{verb} {_described(installation)}.")
    if not findings:
        say(f'It is turned off, so it was not started. A table with plugin = "{installation.plugins[0]}" can use it.')
    for finding in findings:
        print_notes(finding)
        table = config_of(name := finding.report.name, config)
        if not (table.enabled and provided_name(name, table) in installation.plugins):
            say(f"{name}: it is not served, since [plugins.{name}] disables or replaces it")
