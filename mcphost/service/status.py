"""What `mcphost status` is told."""

import asyncio
import contextlib
from typing import Any

import msgspec

from mcphost.host import Host


async def plugin_states(host: Host) -> list[dict[str, Any]]:
    """Each plugin's report, with the memory of its processes and their children."""
    reports = host.fleet.reports()
    sizes = await asyncio.to_thread(lambda: [resident_bytes(report.pids, with_children=True) for report in reports])
    return [msgspec.to_builtins(report) | {"memory_bytes": size} for report, size in zip(reports, sizes, strict=True)]


def resident_bytes(pids: list[int], *, with_children: bool = False) -> int:
    import psutil

    total = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            for member in [process, *(process.children(recursive=True) if with_children else [])]:
                total += member.memory_info().rss
    return total
