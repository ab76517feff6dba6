"""`mcphost plugins new` and `check`."""

import shlex
from pathlib import Path

import click

from mcphost.cli.common import asynchronous, config_option, json_option, read_config
from mcphost.cli.output import print_json
from mcphost.cli.plugins.installing import installer_for
from mcphost.cli.plugins.printing import print_heading, print_notes, say, summary
from mcphost.cli.plugins.running import interruptible
from mcphost.config import Config
from mcphost.manage.checks import Finding, check_file, check_named
from mcphost.manage.scaffold import write_package
from mcphost.manage.sources import is_package_path, to_remember


@click.command()
@click.argument("name", type=click.Path(path_type=Path))
@config_option
@asynchronous
async def new(name: Path, config_file: Path | None) -> None:
    """Write the folder NAME: a plugin package with a tool, a resource and their tests."""
    write_package(name)
    steps = [f"cd {shlex.quote(str(name))}", "pytest", "mcphost plugins check .", "mcphost plugins install ."]
    say("\n  ".join([f"Wrote {name}. Next:", *steps]))


@click.command()
@click.argument("target", metavar="PATH|NAME")
@config_option
@json_option
@asynchronous
async def check(target: str, config_file: Path | None, as_json: bool) -> None:
    """Run the host's load checks on a package's folder, a wheel, a .py file or an installed plugin, and give advice."""
    with interruptible():
        findings = await _check(read_config(config_file), target)
    if as_json:
        print_json([summary(each) | {"advice": each.advice, "traceback": each.traceback} for each in findings])
    else:
        for finding in findings:
            _print(finding)
    if any(finding.report.status == "failed" for finding in findings):
        raise click.exceptions.Exit(1)


async def _check(config: Config, target: str) -> list[Finding]:
    if target.endswith(".py"):
        return await check_file(config, Path(target))
    if is_package_path(target):
        return await installer_for(config).try_out(to_remember(target))
    return await check_named(config, target)


def _print(finding: Finding) -> None:
    print_heading(finding)
    for group in ("tools", "resources", "prompts"):
        if names := getattr(finding.report, group):
            say(f"  {group}: {', '.join(names)}")
    print_notes(finding)
    for note in finding.advice:
        say(f"advice: {note}")
    if finding.traceback:
        say(finding.traceback)
