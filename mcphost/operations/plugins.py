"""Reloading plugins, and their pins."""

import asyncio
from pathlib import Path
from typing import Any

from msgspec import Struct

from mcphost.hosting.catalog.pins import Offer
from mcphost.hosting.reload_scope import EVERY_PLUGIN, ReloadScope
from mcphost.operations.base import Operation, OperationContext


class FailedPlugin(Struct):
    plugin: str
    cause: str
    old_version_serves: bool

    def describe(self) -> str:
        outcome = "the old version goes on serving" if self.old_version_serves else "it is not served"
        return f"{self.plugin} failed to load, and {outcome}: {' '.join(self.cause.splitlines())}"


class Reloaded(Struct):
    failed: list[FailedPlugin]
    restarted: list[str] = []  # or started, or stopped
    outdated: list[str] = []  # changed, but left as they were


class Reload(Operation[Reloaded], tag="reload"):
    answer_type = Reloaded
    answer_seconds = 240  # less than the shipped nginx waits
    scope: ReloadScope = EVERY_PLUGIN

    async def run(self, context: OperationContext) -> Reloaded:
        outcome = await asyncio.shield(context.runner.reload_now(self.scope, context.actor))
        serving = {name for name, supervisor in context.host.fleet.supervisors.items() if supervisor.is_listed}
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

    async def run(self, context: OperationContext) -> dict[str, Offer]:
        return context.host.fleet.offers()


class ReadPins(Operation[None], tag="repin"):
    answer_type = Any

    async def run(self, context: OperationContext) -> None:
        await context.host.fleet.read_pins()
