"""What the tools take and return."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

ProcessOrder = Literal["cpu", "memory"]
Priority = Literal["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"]


class Cpu(BaseModel):
    percent: float
    percent_each: list[float] = Field(description="For each logical CPU")
    load_average: list[float] = Field(description="Over 1, 5 and 15 minutes")
    uptime_seconds: int


class Memory(BaseModel):
    total_bytes: int
    available_bytes: int
    percent_used: float
    swap_total_bytes: int
    swap_used_bytes: int


class Disk(BaseModel):
    mount_point: str
    device: str
    file_system: str
    total_bytes: int
    free_bytes: int
    percent_used: float


class Disks(BaseModel):
    disks: list[Disk]


class Process(BaseModel):
    pid: int
    parent: int
    name: str
    user: str
    status: str
    cpu_percent: float = Field(description="100 is one whole CPU")
    memory_bytes: int = Field(description="Resident")
    started: datetime


class Processes(BaseModel):
    processes: list[Process]
    matching: int = Field(description="How many there are before limit")
    others_hidden: bool = Field(description="The system hides other users' processes from this server")


class Unit(BaseModel):
    """Each alias is a property of systemd's. None of them holds a command line or an environment."""

    name: str
    description: str | None = Field(None, validation_alias="Description")
    load_state: str = Field(validation_alias="LoadState")
    active_state: str = Field(validation_alias="ActiveState")
    sub_state: str = Field(validation_alias="SubState")
    since: str | None = Field(None, validation_alias="StateChangeTimestamp")
    enablement: str | None = Field(None, validation_alias="UnitFileState")
    result: str | None = Field(None, validation_alias="Result")
    main_pid: int | None = Field(None, validation_alias="MainPID")
    exit_status: int | None = Field(None, validation_alias="ExecMainStatus")
    restarts: int | None = Field(None, validation_alias="NRestarts")
    memory_bytes: int | None = Field(None, validation_alias="MemoryCurrent")


class Units(BaseModel):
    units: list[Unit]


class JournalEntry(BaseModel):
    time: datetime
    priority: Priority | None
    message: str


class Journal(BaseModel):
    entries: list[JournalEntry]
    truncated: bool = Field(description="Older entries were left out to bound the size")
