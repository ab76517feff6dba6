"""What needs an operator's attention: on one host, and in what all hosts share."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterator
from typing import TYPE_CHECKING, Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from mcphost.audit import AuditFilter
from mcphost.hosting.report import PluginReport
from mcphost.operations.approvals import COMMAND_LINE, ListApprovals
from mcphost.operations.audit import SearchAudit
from mcphost.operations.base import HostAnswer, Operation, OperationContext
from mcphost.protocol.errors import shorten
from mcphost.store import StoreError
from mcphost.version import VERSION

if TYPE_CHECKING:
    from mcphost.host import Host

_MOST_NAMED = 3
_MOST_DETAIL = 300  # characters; the plugin's page has the rest
_GAP_DAYS = 7
_GAP_CAUSES = {
    "unclean_stop": "A host ended without writing its last records.",
    "store_outage": "The store was down for longer than records could wait.",
    "store_lost_writes": "The store lost records that it had accepted.",
    "overflow": "Records came faster than they could be written.",
}

Severity = Literal["fault", "warning", "notice"]
Topic = Literal["host", "plugin", "incidents", "approvals", "gaps"]


class Concern(Struct, frozen=True):
    severity: Severity
    topic: Topic
    summary: str
    detail: str = ""
    plugin: str = ""
    hosts: tuple[str, ...] = ()  # if only some have it


class HostHealth(Struct, kw_only=True):
    version: str
    is_stopping: bool
    seconds_up: float
    memory_bytes: int
    connections: int
    plugins_up: int
    plugins: int  # that are not disabled
    tools: int
    concerns: list[Concern]


class CheckHost(Operation[HostHealth], tag="host_health"):
    """Unlike Status, it measures no plugin's memory and lists no items, so it stays quick and small."""

    answer_type = HostHealth

    async def run(self, context: OperationContext) -> HostHealth:
        import psutil

        from mcphost.hosting.process.sandbox_plan import missing_protections

        host, runner = context.host, context.runner
        reports = [each for each in host.fleet.reports() if each.status != "disabled"]
        concerns = [concern for report in reports for concern in _plugin_concerns(host, report)]
        if not host.gate.authenticator.store_is_up:
            concerns.append(Concern("fault", "host", "The store does not answer", "Calls are refused until it does."))
        concerns += [Concern("warning", "host", "The store may lose data", each) for each in host.store.warnings]
        for rule in await host.rule_warnings():
            concerns.append(Concern("warning", "host", f"A rule in [{rule.table}] has no effect", rule.message))
        if missing := missing_protections():
            concerns.append(Concern("notice", "host", "The sandbox is incomplete", f"Missing: {'; '.join(missing)}."))
        return HostHealth(
            version=VERSION,
            is_stopping=runner.is_stopping,
            seconds_up=time.time() - runner.began,
            memory_bytes=psutil.Process().memory_info().rss,
            connections=runner.connections,
            plugins_up=sum(each.status == "ok" for each in reports),
            plugins=len(reports),
            tools=len(host.fleet.catalog.tools),
            concerns=concerns,
        )


def _plugin_concerns(host: "Host", report: PluginReport) -> Iterator[Concern]:
    name = report.name
    if report.status == "failed":
        yield Concern(
            "fault", "plugin", f"The plugin {name} has failed", shorten(report.error or "", _MOST_DETAIL), name
        )
    elif failure := host.fleet.supervisors[name].reload_failure:
        summary = f"The plugin {name} failed to reload, and its old version serves"
        yield Concern("warning", "plugin", summary, shorten(failure.cause, _MOST_DETAIL), name)
    if changes := host.fleet.catalog.unpinned.get(name):
        detail = _some_of([f"{shorten(each.item)} ({each.kind})" for each in changes])
        yield Concern("warning", "plugin", f"The plugin {name} differs from its pin", detail, name)


def _some_of(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


class Health(Struct):
    hosts: list[HostAnswer[HostHealth]]  # the one that was asked comes first
    concerns: list[Concern]  # the worst first


class CheckHealth(Operation[Health], tag="health"):
    """Of every host on the store, and of what they share."""

    answer_type = Health

    async def run(self, context: OperationContext) -> Health:
        checks = (_unless_unreadable(each(context)) for each in (_waiting_approvals, _audit_gaps, _recent_incidents))
        hosts, shared = await asyncio.gather(CheckHost().run_on_every_host(context), asyncio.gather(*checks))
        concerns = [*_of_hosts(hosts), *dict.fromkeys(filter(None, shared))]
        return Health(hosts, sorted(concerns, key=lambda each: get_args(Severity).index(each.severity)))


def _of_hosts(hosts: list[HostAnswer[HostHealth]]) -> list[Concern]:
    """Each once, with the hosts that have it unless all do."""
    found: defaultdict[Concern, list[str]] = defaultdict(list)
    for name, health, error in hosts:
        silence = Concern("fault", "host", "A host's health is unknown", f"{name}: {error}")
        for concern in health.concerns if health else [silence]:
            found[concern] += [name] if health else []
    answered = sum(each.answer is not None for each in hosts)
    return [replace(each, hosts=tuple(names)) if len(names) < answered else each for each, names in found.items()]


async def _unless_unreadable(check: Awaitable[Concern | None]) -> Concern | None:
    try:
        return await check
    except StoreError as error:
        return Concern("fault", "host", "The store cannot be read", str(error))


async def _waiting_approvals(context: OperationContext) -> Concern | None:
    waiting = await ListApprovals(COMMAND_LINE, limit=1).run(context)
    if not waiting.calls:
        return None
    oldest, calls = waiting.calls[0], "A call waits" if waiting.total == 1 else f"{waiting.total:,} calls wait"
    detail = f"The oldest: {oldest.tool}, called by {oldest.caller_name}."
    return Concern("notice", "approvals", f"{calls} for approval", detail)


async def _audit_gaps(context: OperationContext) -> Concern | None:
    wanted = AuditFilter(action="gap", since=time.time() - _GAP_DAYS * 86400)
    if not (gaps := (await SearchAudit(wanted, 20).run(context)).records):
        return None
    causes = " ".join(dict.fromkeys(_GAP_CAUSES.get(each.outcome, each.outcome) for each in gaps))
    return Concern("warning", "gaps", f"The audit trail has a gap in the last {_GAP_DAYS} days", causes)


async def _recent_incidents(context: OperationContext) -> Concern | None:
    since = time.time() - 3600
    sources = Counter(each.plugin for each in await context.host.history.incidents.entries() if each.time > since)
    if not sources:
        return None
    detail = _some_of([f"{count:,} in {plugin or 'the host'}" for plugin, count in sources.most_common()])
    return Concern("notice", "incidents", "Incidents in the last hour", detail)
