"""A tool call by the operator, who unlike a client is told the cause of a failure."""

from typing import Any

from mcphost.host import Host
from mcphost.transport.local import ask


async def call_as_operator(host: Host, params: dict[str, Any]) -> dict[str, Any]:
    """The JSON-RPC reply."""
    reply, exchange = await ask(host, "tools/call", params)
    if exchange.failure:
        return {"error": {"message": exchange.failure.cause}}
    if exchange.item is None and (failed := [each.name for each in host.fleet.reports() if each.status == "failed"]):
        reply["error"]["message"] += f" (failed to load: {', '.join(failed)}; see `mcphost plugins list`)"
    return reply
