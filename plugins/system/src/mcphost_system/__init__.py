"""A read-only view of the machine: CPU, memory, disks, processes, and allow-listed systemd units."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from mcphost import Context, Plugin, ToolError
from mcphost_system import models, systemd

_UNIT_KINDS = "service|socket|timer|target|mount|automount|swap|path|slice|scope|device"


def _full_name(unit: str) -> str:
    return unit if re.search(rf"\.({_UNIT_KINDS})$", unit) else f"{unit}.service"


# systemd's own alphabet for names, which has no wildcard, slash or space.
UnitName = Annotated[str, Field(pattern=r"^[A-Za-z0-9:_.@\\-]{1,247}$"), AfterValidator(_full_name)]


class Settings(BaseModel):
    units: list[UnitName] = Field([], description="The systemd units whose status and journal may be read")


plugin = Plugin(settings=Settings)

READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}
machine_tool = plugin.tool(scopes=["system:machine"], annotations=READ_ONLY)


@machine_tool
def get_cpu() -> models.Cpu:
    """Get the machine's CPU use over a quarter of a second, its load average and its uptime."""
    from mcphost_system import machine

    return machine.cpu()


@machine_tool
def get_memory() -> models.Memory:
    """Get the machine's memory and swap use."""
    from mcphost_system import machine

    return machine.memory()


@machine_tool
def list_disks() -> models.Disks:
    """List the machine's local file systems, with their size and free space."""
    from mcphost_system import machine

    return models.Disks(disks=machine.disks())


@machine_tool
def list_processes(
    order: models.ProcessOrder = "cpu",
    name: Annotated[str, Field(description="Only those whose name contains this")] = "",
    limit: Annotated[int, Field(ge=1, le=200)] = 20,
) -> models.Processes:
    """List the processes that use most CPU or memory. Command lines and environments are never shown."""
    from mcphost_system import machine

    return machine.processes(order, name, limit)


def _allowed(ctx: Context, unit: str | None) -> list[str]:
    """The one unit that was asked for, or else all."""
    units: list[str] = ctx.settings.units
    if not units:
        raise ToolError("No systemd unit is exposed. The operator can set units under [plugins.system.settings].")
    if unit is None:
        return units
    if _full_name(unit) not in units:
        raise ToolError(f"That unit is not exposed. Use one of: {', '.join(units)}.")
    return [_full_name(unit)]


@plugin.tool(scopes=["system:units"], annotations=READ_ONLY)
async def get_unit_status(ctx: Context, unit: str | None = None) -> models.Units:
    """Get the state of one systemd unit, such as nginx.service. Without `unit`, list all that are exposed."""
    return models.Units(units=[await systemd.status(name) for name in _allowed(ctx, unit)])


@plugin.tool(scopes=["system:journal"], annotations=READ_ONLY)
async def read_journal(
    unit: str,
    ctx: Context,
    lines: Annotated[int, Field(ge=1, le=1000)] = 100,
    priority: Annotated[models.Priority | None, Field(description="Only this priority and worse")] = None,
    minutes: Annotated[int | None, Field(ge=1, le=5_000_000, description="Only the last so many minutes")] = None,
) -> models.Journal:
    """Read the latest log entries of an exposed systemd unit, oldest first."""
    (name,) = _allowed(ctx, unit)
    return await systemd.journal(name, lines, priority, minutes)
