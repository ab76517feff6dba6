"""What an operator can ask of a running service. Each subclass of Operation is one: its fields, answer and work.

A command sends one over the control socket with `ask`; code inside the service awaits its `run`. This module imports
no host code at the top, so that commands start quickly.
"""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from mcphost.access.credentials import CredentialError
from mcphost.access.explanation import Explanation, explain_access
from mcphost.hosting.catalog.pins import Offer
from mcphost.hosting.reload_scope import EVERY_PLUGIN, ReloadScope
from mcphost.hosting.report import PluginReport, RuleWarning
from mcphost.service.control import ControlError, ask_service
from mcphost.version import VERSION

if TYPE_CHECKING:
    from mcphost.config import Config
    from mcphost.host import Host
    from mcphost.hosting.fleet import Fleet
    from mcphost.service.service import Service
    from mcphost.store import Store

A = TypeVar("A")


class Operation(Struct, Generic[A], tag_field="command", omit_defaults=True):
    answer_type: ClassVar[Any]
    waits_for_start: ClassVar[bool] = True

    async def run(self, service: "Service") -> A:
        """May raise ConfigError, StoreError or ControlError."""
        raise NotImplementedError

    async def ask(self, state_dir: Path, *, every_host: bool = True) -> list[A]:
        """The answer of each host on `state_dir`, or of one. Raises as `ask_service` does."""
        answers = await ask_service(state_dir, every_host=every_host, **msgspec.to_builtins(self))
        return [msgspec.convert(answer, self.answer_type) for answer in answers]


async def run_operation(service: "Service", request: dict[str, Any]) -> Any:
    """Answer a request from the control socket."""
    kinds = {kind.__struct_config__.tag: kind for kind in Operation.__subclasses__()}
    if request["command"] not in kinds:
        raise ControlError(f"the running service has no command {request['command']}; restart it")
    operation = msgspec.convert(request, kinds[request["command"]])
    if operation.waits_for_start:
        await service.started.wait()
        if service.stopping.is_set():
            raise ControlError("the service is stopping")
    return await operation.run(service)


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

    async def run(self, service: "Service") -> HostStatus:
        from mcphost.hosting.process.sandbox_plan import missing_protections

        host, has_started = service.host, service.started.is_set()
        store_is_up = has_started and host.gate.authenticator.store_is_up
        reports = host.fleet.reports() if has_started else []
        sizes = await asyncio.to_thread(lambda: [_resident_bytes(each.pids, with_children=True) for each in reports])
        running: Literal["ready", "unavailable"] = "ready" if store_is_up else "unavailable"
        return HostStatus(
            pid=os.getpid(),
            version=VERSION,
            state="draining" if service.stopping.is_set() else running if has_started else "starting",
            url=service.url or None,
            files=ServiceFiles(str(host.config.file) if host.config.file else None, str(host.config.pin_file)),
            started=service.began,
            memory_bytes=_resident_bytes([os.getpid()]),
            connections=len(service.server.connections),
            store_is_up=store_is_up,
            missing_protections=missing_protections(),
            plugins=[
                PluginStatus(**msgspec.structs.asdict(report), memory_bytes=size)
                for report, size in zip(reports, sizes, strict=True)
            ],
            rule_warnings=await host.rule_warnings() if has_started else [],
        )


def _resident_bytes(pids: list[int], *, with_children: bool = False) -> int:
    import psutil

    total = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            for member in [process, *(process.children(recursive=True) if with_children else [])]:
                total += member.memory_info().rss
    return total


class FailedPlugin(Struct):
    plugin: str
    cause: str
    old_version_serves: bool


class Reloaded(Struct):
    failed: list[FailedPlugin]
    restarted: list[str] = []  # or started, or stopped
    outdated: list[str] = []  # changed, but left as they were


class Reload(Operation[Reloaded], tag="reload"):
    answer_type = Reloaded
    scope: ReloadScope = EVERY_PLUGIN

    async def run(self, service: "Service") -> Reloaded:
        if isinstance(outcome := await asyncio.shield(service.reload(self.scope)), Exception):
            raise outcome
        serving = {name for name, supervisor in service.host.fleet.supervisors.items() if supervisor.is_listed}
        failed = [FailedPlugin(name, each.cause, name in serving) for name, each in sorted(outcome.failures.items())]
        return Reloaded(failed, outcome.restarted, outcome.outdated)

    async def on_every_host(self, state_dir: Path) -> Reloaded:
        """The hosts' answers as one, with each plugin once."""
        hosts = await self.ask(state_dir)
        return Reloaded(
            list({each.plugin: each for host in hosts for each in host.failed}.values()),
            sorted({name for host in hosts for name in host.restarted}),
            sorted({name for host in hosts for name in host.outdated}),
        )


class ListOffers(Operation[dict[str, Offer]], tag="offers"):
    answer_type = dict[str, Offer]

    async def run(self, service: "Service") -> dict[str, Offer]:
        return service.host.fleet.offers()


class ReadPins(Operation[None], tag="repin"):
    answer_type = Any

    async def run(self, service: "Service") -> None:
        await service.host.fleet.read_pins()


class RunTool(Operation[dict[str, Any]], tag="call"):
    """The answer is the JSON-RPC reply. Unlike a client, the operator is told the cause of a failure."""

    answer_type = dict[str, Any]
    params: dict[str, Any]
    tool_set: str | None = None

    async def run(self, service: "Service") -> dict[str, Any]:
        return await self.run_on(service.host)

    async def run_on(self, host: "Host") -> dict[str, Any]:
        from mcphost.transport.local import ask

        reply, exchange = await ask(host, "tools/call", self.params, tool_set=self.tool_set)
        if exchange.failure:
            return {"error": {"message": exchange.failure.cause}}
        failed = [] if exchange.item else [each.name for each in host.fleet.reports() if each.status == "failed"]
        if failed and "error" in reply:
            reply["error"]["message"] += f" (failed to load: {', '.join(failed)}; see `mcphost plugins list`)"
        return reply


class ExplainAccess(Operation[Explanation], tag="explain"):
    answer_type = Explanation
    who: str
    item: str | None = None

    async def run(self, service: "Service") -> Explanation:
        try:
            return await self.run_on(service.host.config, service.host.store, service.host.fleet)
        except CredentialError as error:
            raise ControlError(str(error)) from None

    async def run_on(self, config: "Config", store: "Store", fleet: "Fleet") -> Explanation:
        items = [(kind.noun, each.facts) for kind, of_kind in fleet.catalog.items.items() for each in of_kind.values()]
        found = await explain_access(config, store, items, self.who, self.item)
        found.notes += [f"the plugin {each.name} failed to load" for each in fleet.reports() if each.status == "failed"]
        return found
