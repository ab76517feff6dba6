"""Requests from a caller that is already trusted: a command, or a test. They meet every check but the token's."""

from typing import Any

import msgspec

from mcphost.access.identity import LOCAL_PRINCIPAL
from mcphost.access.policy import rights_from_scopes
from mcphost.host import Host
from mcphost.protocol.messages import Incoming, parse_message
from mcphost.protocol.principal import Principal
from mcphost.protocol.revisions import choose_dialect
from mcphost.serving.exchange import Exchange, Outlet


def local_exchange(message: Incoming, principal: Principal = LOCAL_PRINCIPAL, *, in_session: bool = False) -> Exchange:
    dialect = choose_dialect(message.method, message.has_version_meta, None, in_session)
    rights = rights_from_scopes(principal.scopes)
    return Exchange(message, dialect, address="local", method=message.method, principal=principal, rights=rights)


async def ask(
    host: Host,
    method: str,
    params: dict[str, Any],
    principal: Principal = LOCAL_PRINCIPAL,
    outlet: Outlet | None = None,
    tool_set: str | None = None,
    client: str | None = None,
) -> tuple[dict[str, Any], Exchange]:
    """The JSON-RPC reply, and the exchange, which holds the real cause of a masked failure."""
    body = msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    exchange = local_exchange(parse_message(body), principal)
    exchange.outlet, exchange.tool_set, exchange.client = outlet, tool_set, client
    _, reply = await host.dispatcher.serve(exchange)
    return msgspec.json.decode(msgspec.json.encode(reply)), exchange
