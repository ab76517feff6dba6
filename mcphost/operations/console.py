"""One-time links into the console."""

from typing import TYPE_CHECKING

from mcphost.access.console_sessions import ConsoleSessions
from mcphost.config import ConfigError
from mcphost.operations.base import Actor, Operation, OperationContext

if TYPE_CHECKING:
    from mcphost.config import Config
    from mcphost.store import Store


class MakeConsoleLink(Operation[str], tag="console_link"):
    answer_type = str
    url: str | None = None  # where browsers reach the host, if that is not its own or its public one

    async def run(self, context: OperationContext) -> str:
        host = context.host
        own_url = context.runner.url.removesuffix(host.config.server.endpoint)
        return await self.run_on(host.config, host.store, context.actor, own_url)

    async def run_on(self, config: "Config", store: "Store", actor: Actor, own_url: str = "") -> str:
        if not config.console.enabled:
            raise ConfigError("there is no console, since console.enabled is false")
        base = self.url or config.server.public_url or own_url
        return base.rstrip("/") + await ConsoleSessions(store).make_link(actor.name)


class EndConsoleLinks(Operation[int], tag="end_console_links"):
    answer_type = int

    async def run(self, context: OperationContext) -> int:
        return await self.run_on(context.host.store, context.actor)

    async def run_on(self, store: "Store", actor: Actor) -> int:
        return await ConsoleSessions(store).end_links()
