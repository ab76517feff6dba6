"""What operators are told about plugins and rules. Commands decode it, so this imports nothing else of the host."""

from typing import Literal

from msgspec import Struct


class LastIncident(Struct):
    id: str
    time: float


class RuleWarning(Struct, frozen=True):
    table: str  # such as roles.support
    message: str


class PluginReport(Struct, kw_only=True):
    name: str
    distribution: str | None
    version: str | None
    status: Literal["ok", "failed", "disabled"]
    asleep: bool = False  # Its status is then "ok", although it has no process.
    error: str | None = None
    tools: list[str] = []
    resources: list[str] = []
    prompts: list[str] = []
    warnings: list[str] = []
    pids: list[int] = []
    calls: int = 0
    restarts: int = 0
    last_incident: LastIncident | None = None

    def add(self, group: str, name: str) -> None:
        getattr(self, group).append(name)
