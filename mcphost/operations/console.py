"""One-time links into the console."""

from msgspec.structs import replace

from mcphost.access.console_sessions import ConsoleSessions
from mcphost.config import ConfigError
from mcphost.operations.base import OperationContext
from mcphost.operations.stored import StoreContext, StoreOperation


class MakeConsoleLink(StoreOperation[str], tag="console_link"):
    answer_type = str
    url: str | None = None  # where browsers reach the host; by default its public URL, or else its own

    async def run(self, context: OperationContext) -> str:
        server = context.host.config.server
        url = self.url or server.public_url or context.runner.url.removesuffix(server.endpoint)
        return await StoreOperation.run(replace(self, url=url), context)

    async def run_on(self, context: StoreContext) -> str:
        if not context.config.console.enabled:
            raise ConfigError("there is no console, since console.enabled is false")
        base = (self.url or context.config.server.public_url or "").rstrip("/")
        path = await ConsoleSessions(context.store).make_link(context.actor.name)
        context.record("console_link.created", base)
        return base + path


class EndConsoleLinks(StoreOperation[int], tag="end_console_links"):
    answer_type = int

    async def run_on(self, context: StoreContext) -> int:
        ended = await ConsoleSessions(context.store).end_links()
        context.record("console_link.revoked", "all", sign_ins=ended)
        return ended
