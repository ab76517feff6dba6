"""Asking again who a caller is and what they may use, since a held call may have waited for an hour."""

import time
from typing import Protocol

from mcphost.access.gate import Gate
from mcphost.access.policy import Rights, require_use
from mcphost.protocol.errors import unauthorized
from mcphost.serving.exchange import Exchange
from mcphost.serving.item_call import ItemCall
from mcphost.store import Store
from mcphost.store.records import deadline


class PresentAccess(Protocol):
    """The dispatcher, which knows the latest roles and tool sets."""

    def rights_now(self, exchange: Exchange) -> Rights: ...

    async def is_still_allowed(self, exchange: Exchange) -> bool: ...


async def readmit(call: ItemCall, gate: Gate, store: Store, access: PresentAccess) -> None:
    """An access token may have expired meanwhile, but not the credential behind it. Raises Refusal or StoreError."""
    exchange = call.exchange
    if exchange.headers is not None:
        if identity := await gate.identify(exchange.headers, exchange.address, exchange.resource):
            exchange.identity, call.origin.principal = identity, identity.principal
        elif exchange.identity and (credential_id := exchange.identity.credential_id):
            credential = await store.credential(credential_id)
            if credential and deadline(credential.expires) <= time.time():
                raise unauthorized()
    call.rights = access.rights_now(exchange)
    require_use(call.rights, call.item.facts)
    if not await access.is_still_allowed(exchange):
        raise unauthorized()
