"""How a host and its plugins are doing."""

import asyncio
import contextlib
import os
from typing import Literal

import msgspec
from msgspec import Struct

from mcphost.hosting.report import PluginReport, RuleWarning
from mcphost.operations.base import Operation, OperationContext
from mcphost.version import VERSION


class PluginStatus(PluginReport, kw_only=True):
    memory_bytes: int  # of its processes and their children


class ServiceFiles(Struct):
    config: str | None
    pins: str


class HostStatus(Struct, kw_only=True):
    pid: int
    version: str
    state: Literal["starting", "ready", "unavailable", "draining"]
    url: str | None
    files: ServiceFiles
    started: float
    memory_bytes: int
    connections: int
    store_is_up: bool
    missing_protections: list[str]
    plugins: list[PluginStatus]
    rule_warnings: list[RuleWarning] = []


class Status(Operation[HostStatus], tag="status"):
    answer_type = HostStatus
    waits_for_start = False

    async def run(self, context: OperationContext) -> HostStatus:
        from mcphost.hosting.process.sandbox_plan import missing_protections

        host, runner = context.host, context.runner
        has_started = runner.has_started
        store_is_up = has_started and host.gate.authenticator.store_is_up
        plugins = await with_memory(host.fleet.reports() if has_started else [])
        running: Literal["ready", "unavailable"] = "ready" if store_is_up else "unavailable"
        return HostStatus(
            pid=os.getpid(),
            version=VERSION,
            state="draining" if runner.is_stopping else running if has_started else "starting",
            url=runner.url or None,
            files=ServiceFiles(str(host.config.file) if host.config.file else None, str(host.config.pin_file)),
            started=runner.began,
            memory_bytes=_resident_bytes(os.getpid()),
            connections=runner.connections,
            store_is_up=store_is_up,
            missing_protections=missing_protections(),
            plugins=plugins,
            rule_warnings=await host.rule_warnings() if has_started else [],
        )


async def with_memory(reports: list[PluginReport]) -> list[PluginStatus]:
    sizes = await asyncio.to_thread(_family_sizes, [each.pids for each in reports])
    return [
        PluginStatus(**msgspec.structs.asdict(report), memory_bytes=size)
        for report, size in zip(reports, sizes, strict=True)
    ]


def _family_sizes(groups: list[list[int]]) -> list[int]:
    """The memory of each group's processes and their descendants. The machine's processes are read once for all."""
    import psutil

    children: dict[int, list[int]] = {}
    for pid in psutil.pids() if any(groups) else ():
        with contextlib.suppress(psutil.Error):
            children.setdefault(psutil.Process(pid).ppid(), []).append(pid)
    sizes = []
    for family in map(list, groups):
        for pid in family:
            family += children.pop(pid, ())
        sizes.append(sum(map(_resident_bytes, family)))
    return sizes


def _resident_bytes(pid: int) -> int:
    import psutil

    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0
