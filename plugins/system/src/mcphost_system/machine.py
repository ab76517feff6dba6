"""CPU, memory, disks and processes. Importing this loads psutil."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from operator import attrgetter

import psutil

from mcphost_system.models import Cpu, Disk, Memory, Process, Processes, ProcessOrder

_SAMPLE_SECONDS = 0.25
_KERNEL_NAME_LENGTH = 15  # psutil completes a name this long from the command line


def cpu() -> Cpu:
    each = psutil.cpu_percent(_SAMPLE_SECONDS, percpu=True)
    return Cpu(
        percent=round(sum(each) / len(each), 1),
        percent_each=each,
        load_average=[round(load, 2) for load in psutil.getloadavg()],
        uptime_seconds=int(time.time() - psutil.boot_time()),
    )


def memory() -> Memory:
    main, swap = psutil.virtual_memory(), psutil.swap_memory()
    return Memory(
        total_bytes=main.total,
        available_bytes=main.available,
        percent_used=main.percent,
        swap_total_bytes=swap.total,
        swap_used_bytes=swap.used,
    )


def disks() -> list[Disk]:
    """Local ones only, since asking a network mount can hang. A device that is mounted twice is shown once."""
    local = {partition.device for partition in psutil.disk_partitions()}
    found: dict[str, Disk] = {}
    for mount in sorted(psutil.disk_partitions(all=True), key=lambda mount: len(mount.mountpoint)):
        if mount.device not in found and (mount.device in local or mount.mountpoint == "/"):
            with suppress(OSError):
                usage = psutil.disk_usage(mount.mountpoint)
                found[mount.device] = Disk(
                    mount_point=mount.mountpoint,
                    device=mount.device,
                    file_system=mount.fstype,
                    total_bytes=usage.total,
                    free_bytes=usage.free,
                    percent_used=usage.percent,
                )
    return list(found.values())


def processes(order: ProcessOrder, name: str, limit: int) -> Processes:
    sampled, found = [], []
    for pid in psutil.pids():  # not process_iter, whose cached samples overlapping calls would share
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            process.cpu_percent()
            sampled.append(process)
    time.sleep(_SAMPLE_SECONDS)
    for process in sampled:
        with suppress(psutil.Error), process.oneshot():
            found.append(_describe(process))
    wanted = [process for process in found if name[:_KERNEL_NAME_LENGTH].casefold() in process.name.casefold()]
    wanted.sort(key=attrgetter("cpu_percent" if order == "cpu" else "memory_bytes"), reverse=True)
    return Processes(
        processes=wanted[:limit], matching=len(wanted), others_hidden=all(process.pid != 1 for process in found)
    )


def _describe(process: psutil.Process) -> Process:
    return Process(
        pid=process.pid,
        parent=process.ppid(),
        name=process.name().encode(errors="replace")[:_KERNEL_NAME_LENGTH].decode(errors="replace"),
        user=process.username(),
        status=process.status(),
        cpu_percent=process.cpu_percent(),
        memory_bytes=process.memory_info().rss,
        started=datetime.fromtimestamp(int(process.create_time()), UTC),
    )
