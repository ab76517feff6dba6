"""Clients that wait for notices: `subscriptions/listen`, and a session's stream."""

import asyncio
import secrets
from dataclasses import dataclass, field
from typing import Any

from mcphost.access.policy import may_use, rights_of
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.messages import notification
from mcphost.protocol.principal import Principal
from mcphost.protocol.uris import canonical, parents
from mcphost.serving.exchange import Outlet
from mcphost.store import Notice, notices


@dataclass(eq=False)
class Listener:
    principal: Principal
    outlet: Outlet
    lists: set[str]
    uris: dict[str, str]  # each canonical URI, and the client's spelling of it
    session_id: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def tell(self, method: str, **params: Any) -> None:
        self.outlet.send(notification(method, params | self.meta))

    def hear(self, notice: Notice) -> None:
        """Nobody hears of an item that they may not use."""
        rights = rights_of(self.principal)
        match notice:
            case notices.ListsChanged(changes):
                for group in sorted(self.lists.intersection(changes)):
                    if any(may_use(rights, ItemFacts(scopes)) for scopes in changes[group]):
                        self.tell(f"notifications/{group}/list_changed")
            case notices.ResourceUpdated(uri) if uri in self.uris or not self.uris.keys().isdisjoint(parents(uri)):
                if notice.principal in (None, self.principal.id) and may_use(rights, ItemFacts(notice.scopes)):
                    self.tell("notifications/resources/updated", uri=self.uris.get(uri, uri))
            case notices.SubscriptionChanged(uri=uri, subscribed=True):
                self.uris[canonical(uri)] = uri
            case notices.SubscriptionChanged(uri=uri):
                self.uris.pop(canonical(uri), None)
            case notices.SessionEnded():
                self.ended.set()
            case notices.StreamOpened(stream=stream) if stream != self.id:
                self.ended.set()  # a message goes out on one stream only: the newest


class Listeners:
    def __init__(self) -> None:
        self._by_session: dict[str | None, set[Listener]] = {}
        self._are_ending = False

    def add(self, listener: Listener) -> None:
        self._by_session.setdefault(listener.session_id, set()).add(listener)
        if self._are_ending:
            listener.ended.set()

    def remove(self, listener: Listener) -> None:
        group = self._by_session[listener.session_id]
        group.remove(listener)
        if not group:
            del self._by_session[listener.session_id]

    def hear(self, notice: Notice) -> None:
        sessions = [notice.session] if isinstance(notice, notices.SessionNotice) else list(self._by_session)
        for listener in [listener for session in sessions for listener in self._by_session.get(session, ())]:
            listener.hear(notice)

    def end_all(self) -> None:
        self._are_ending = True
        for group in self._by_session.values():
            for listener in group:
                listener.ended.set()
