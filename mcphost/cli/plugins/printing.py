"""How the plugins commands show what they found."""

from collections.abc import Iterable
from typing import Any

import click

from mcphost.cli.output import printable
from mcphost.hosting.catalog.pins import Change
from mcphost.manage.checks import Finding

_LISTED = ("name", "distribution", "version", "status", "error", "tools", "resources", "prompts", "warnings")


def say(line: str) -> None:
    click.echo(printable(line))


def show_progress(line: str) -> None:
    click.echo(printable(line), err=True)


def summary(finding: Finding) -> dict[str, Any]:
    return {name: getattr(finding.report, name) for name in _LISTED} | {"changes": finding.changes}


def print_heading(finding: Finding) -> None:
    report = finding.report
    say(" ".join(filter(None, [report.name, report.distribution, report.version, f"({report.status})"])))


def print_notes(finding: Finding) -> None:
    for note in filter(None, [finding.report.error, *finding.report.warnings]):
        say(f"{finding.report.name}: {note}")
    print_diffs(finding.changes)


def print_diffs(changes: Iterable[Change]) -> None:
    for change in changes:
        say(change.diff)
