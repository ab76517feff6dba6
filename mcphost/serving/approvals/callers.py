"""Whether a request's caller could still take up an approval, as far as the store can tell."""

import time

from mcphost.access.oauth.sign_in.people import is_signed_in
from mcphost.store import Store


async def has_access(store: Store, caller: str) -> bool:
    """This only spares approvers a useless decision: the host checks the caller itself before the call runs."""
    kind, _, identifier = caller.partition(":")
    if kind == "person":
        return await is_signed_in(store, caller)
    credential = await store.credential(identifier) if kind in ("token", "client") else None
    return credential is None or credential.is_live(time.time())
