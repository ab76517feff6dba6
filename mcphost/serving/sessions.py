"""Sessions: what a client said at `initialize`, kept for its later requests. A session grants nothing."""

import re
import secrets
from typing import Any

from mcphost.access.addresses import limit_group
from mcphost.config import Config
from mcphost.config.roles import NAME_PATTERN
from mcphost.protocol import params as shapes
from mcphost.protocol.errors import Fault, invalid_session
from mcphost.protocol.questions import usable_capabilities
from mcphost.protocol.revisions import DEFAULT_REVISION, SERVER_INFO, SESSION_REVISIONS
from mcphost.protocol.translate import server_capabilities
from mcphost.serving.exchange import Exchange
from mcphost.store import Session, Store

_ID = re.compile(rf"[0-9a-f]{{32}}(?:\.({NAME_PATTERN}))?")  # It ends with the name of its tool set, if it has one.


class Sessions:
    def __init__(self, store: Store, config: Config) -> None:
        self.config = config
        self._store = store

    async def initialize(self, exchange: Exchange, params: shapes.Initialize) -> dict[str, Any]:
        revision = params.protocol_version if params.protocol_version in SESSION_REVISIONS else DEFAULT_REVISION
        principal_id = exchange.principal.id if exchange.principal else None
        session = Session(
            id=secrets.token_hex(16) + (f".{exchange.tool_set}" if exchange.tool_set else ""),
            revision=revision,
            capabilities=usable_capabilities(params.capabilities, revision),
            holder=principal_id or limit_group(exchange.address),
            principal_id=principal_id,
        )
        await self._store.add_session(session, self.config.sessions.idle_seconds, self.config.sessions.max)
        exchange.session = session
        capabilities = server_capabilities(revision, self.config.server.streaming)
        return {"protocolVersion": revision, "capabilities": capabilities, "serverInfo": SERVER_INFO}

    async def set_log_level(self, exchange: Exchange, params: shapes.SetLevel) -> dict[str, Any]:
        if exchange.session:
            await self._store.set_log_level(exchange.session.id, params.level)
        return {}

    async def join(self, exchange: Exchange, session_id: str | None) -> None:
        """The first credential used on a session binds it. To any other, or at another URL, it does not exist."""
        if session_id is None:
            if self.config.sessions.required:
                raise invalid_session(Fault.MISSING_SESSION)
            return
        form = _ID.fullmatch(session_id)
        session = await self._store.session(session_id) if form and form[1] == exchange.tool_set else None
        principal = exchange.principal
        if session is None or (
            principal is not None
            and session.principal_id != principal.id
            and not await self._store.bind_session(session_id, principal.id)
        ):
            raise invalid_session(Fault.UNKNOWN_SESSION)
        await self._store.touch_session(session_id, self.config.sessions.idle_seconds)
        exchange.session = session

    @property
    def keep_alive_seconds(self) -> float:
        return min(self.config.sessions.idle_seconds / 3, 30)

    async def keep_alive(self, session_id: str) -> bool:
        """A session with an open stream is not idle. Returns whether it still exists."""
        await self._store.touch_session(session_id, self.config.sessions.idle_seconds)
        return await self._store.session(session_id) is not None
