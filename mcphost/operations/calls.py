"""Calling a tool as the operator."""

from typing import TYPE_CHECKING, Any

from mcphost.audit import Actor
from mcphost.operations.base import Operation, OperationContext

if TYPE_CHECKING:
    from mcphost.host import Host


class RunTool(Operation[dict[str, Any]], tag="call"):
    """The answer is the JSON-RPC reply. Unlike a client, the operator is told the cause of a failure."""

    answer_type = dict[str, Any]
    params: dict[str, Any]
    tool_set: str | None = None

    async def run(self, context: OperationContext) -> dict[str, Any]:
        return await self.run_on(context.host, context.actor)

    async def run_on(self, host: "Host", actor: Actor) -> dict[str, Any]:
        from mcphost.transport.local import ask

        client = f"{actor.client} ({actor.name})"  # The caller is `local`, so only this says who it was.
        reply, exchange = await ask(host, "tools/call", self.params, tool_set=self.tool_set, client=client)
        if exchange.failure:
            return {"error": {"message": exchange.failure.cause}}
        failed = [] if exchange.item else [each.name for each in host.fleet.reports() if each.status == "failed"]
        if failed and "error" in reply:
            reply["error"]["message"] += f" (failed to load: {', '.join(failed)}; see `mcphost plugins list`)"
        return reply
