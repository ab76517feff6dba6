"""Sessions: what a client said at `initialize`, kept for its later requests. A session grants nothing."""

import re
import secrets
from typing import Any

from mcphost.access.addresses import limit_group
from mcphost.config.model import SessionsConfig
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.questions import usable_capabilities
from mcphost.serving.exchange import Exchange
from mcphost.store import Session, Store

_REMEDY = "Send initialize, then send the MCP-Session-Id header of its reply with each request"
_ID = re.compile(r"[0-9a-f]{32}")


def invalid_session(fault: Fault) -> Refusal:
    return Refusal(fault, "Invalid or missing session", _REMEDY)


class Sessions:
    def __init__(self, store: Store, config: SessionsConfig) -> None:
        self.config = config
        self._store = store

    async def open(self, exchange: Exchange, revision: str, declared: dict[str, Any]) -> None:
        principal_id = exchange.principal.id if exchange.principal else None
        session = Session(
            id=secrets.token_hex(16),
            revision=revision,
            capabilities=usable_capabilities(declared, revision),
            holder=principal_id or limit_group(exchange.address),
            principal_id=principal_id,
        )
        await self._store.add_session(session, self.config.idle_seconds, self.config.max)
        exchange.session = session

    async def join(self, exchange: Exchange, session_id: str | None) -> None:
        """The first credential used on a session binds it. To any other it then does not exist."""
        if session_id is None:
            if self.config.required:
                raise invalid_session(Fault.MISSING_SESSION)
            return
        session = await self._store.session(session_id) if _ID.fullmatch(session_id) else None
        principal = exchange.principal
        if session is None or (
            principal is not None
            and session.principal_id != principal.id
            and not await self._store.bind_session(session_id, principal.id)
        ):
            raise invalid_session(Fault.UNKNOWN_SESSION)
        await self._store.touch_session(session_id, self.config.idle_seconds)
        exchange.session = session

    async def keep_alive(self, session_id: str) -> bool:
        """For an open stream, which is not idle. Whether the session still exists."""
        await self._store.touch_session(session_id, self.config.idle_seconds)
        return await self._store.session(session_id) is not None
