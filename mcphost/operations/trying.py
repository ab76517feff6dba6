"""Finding the tools that somebody at a browser may use, and calling one as them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import Struct

from mcphost.access.identity import Identity
from mcphost.access.limits import Traffic
from mcphost.access.policy import Rights, may_use
from mcphost.access.roles import tool_set_rules
from mcphost.audit import Actor
from mcphost.protocol.errors import Refusal, shorten, too_large
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.messages import parse_message
from mcphost.protocol.revisions import CAPABILITIES_KEY, LOG_LEVEL_KEY, STATELESS_REVISION, VERSION_KEY
from mcphost.store import StoreError

if TYPE_CHECKING:
    from mcphost.config import Config
    from mcphost.host import Host
    from mcphost.hosting.catalog.catalog import Catalog
    from mcphost.hosting.catalog.items import Item
    from mcphost.serving.exchange import Exchange, Outlet

_MOST_WORDS = 10
_META = {
    VERSION_KEY: STATELESS_REVISION,
    CAPABILITIES_KEY: {"elicitation": {"form": {}}},
    LOG_LEVEL_KEY: "info",
    "progressToken": 1,
}


class ToolTexts(Struct):
    title: str | None = None
    description: str | None = None

    @property
    def summary(self) -> str:
        return shorten((self.description or "").strip().partition("\n")[0], 160)


_read_texts = msgspec.json.Decoder(ToolTexts).decode


class FoundTool(NamedTuple):
    item: "Item"
    texts: ToolTexts


async def find_tools(catalog: "Catalog", rights: Rights, text: str = "") -> list[FoundTool]:
    """Those that hold a part of each word, since people type half a name. A match in the name comes first."""
    words = text.casefold().split()[:_MOST_WORDS]

    def search() -> list[FoundTool]:
        ranked = []
        for tool in catalog.tools.values():
            if may_use(rights, tool.facts):
                texts, path = _read_texts(tool.listing_json), tool.facts.path.casefold()
                others = [word for word in words if word not in path]
                prose = f"{texts.title or ''} {texts.description or ''}".casefold() if others else ""
                if all(word in prose for word in others):
                    ranked.append(((words != [tool.key.casefold()], len(others), path), FoundTool(tool, texts)))
        return [found for _, found in sorted(ranked, key=lambda each: each[0])]

    return await asyncio.to_thread(search)


async def usable_tool_sets(config: "Config", catalog: "Catalog", rights: Rights) -> dict[str | None, int]:
    """Each set in which `rights` open any item, with how many tools they open there. None is the whole endpoint."""

    def count() -> dict[str | None, int]:
        usable = [item for items in catalog.items.values() for item in items.values() if may_use(rights, item.facts)]
        sets: dict[str | None, list[Item]] = {None: usable}
        sets |= {
            name: [each for each in usable if rule.picks(each.facts)] for name, rule in tool_set_rules(config).items()
        }
        return {name: sum(each.kind is ItemKind.TOOL for each in items) for name, items in sets.items() if items}

    return await asyncio.to_thread(count)


def needs_approval(host: "Host", tool: "Item") -> bool:
    from mcphost.serving.approvals.rules import paths_of

    return any(rule.paths.match(path) for rule in host.dispatcher.holds.rules for path in paths_of(tool))


class BrowserCaller(NamedTuple):
    identity: Identity
    address: str
    endpoint_url: str
    identify_again: Callable[[], Awaitable[Identity | None]]  # None once they are no longer signed in


async def call_from_browser(
    host: "Host", caller: BrowserCaller, params: dict[str, Any], outlet: "Outlet"
) -> tuple["Exchange", Any]:
    """A stateless client's `tools/call`, which meets every guard but the token's.

    The exchange holds any refusal; without one, there is a result.
    """
    from mcphost.transport.local import local_exchange

    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params | {"_meta": _META}}
    body, identity = msgspec.json.encode(request), caller.identity
    exchange = local_exchange(parse_message(body), identity.principal)
    exchange.identity, exchange.rights, exchange.outlet = identity, identity.rights, outlet
    exchange.address, exchange.resource, exchange.client = caller.address, caller.endpoint_url, "console"
    exchange.identify_again = caller.identify_again
    try:
        if len(body) > (limit := host.config.server.max_body_bytes):
            raise too_large(limit)
        await host.gate.limits.count(identity, caller.address, Traffic.CLIENT_TOOL_CALL, len(body))
    except (Refusal, StoreError) as error:
        host.outcomes.refuse(exchange, error)
        return exchange, None
    try:
        _, reply = await host.dispatcher.serve(exchange)
    except asyncio.CancelledError:
        if exchange.approval_id:  # A client may only have timed out, and be back. Somebody who leaves a page will not.
            await asyncio.shield(_withdraw(host, caller, exchange.approval_id))
        raise
    return exchange, (reply or {}).get("result")


async def _withdraw(host: "Host", caller: BrowserCaller, request_id: str) -> None:
    from mcphost.serving.approvals.ledger import Ledger

    principal = caller.identity.principal
    who = Actor(principal.id, principal.name, caller.address, "console")
    with suppress(StoreError):
        await Ledger(host.store, host.audit).withdraw(principal.id, request_id, who, "Cancelled in the console")
